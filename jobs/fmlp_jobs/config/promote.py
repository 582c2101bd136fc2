"""The options of `fmlp promote`."""

from fmlp_jobs.config.base import TargetOptions
from fmlp_jobs.config.fields import declare_option


class PromoteConfig(TargetOptions):
    """Make a model current until a better one is trained."""

    command = "promote"
    entry_point = "promote:promote"
    positional_keys = ("out", "version")

    version: str = declare_option(..., "The version of a model in OUT, or shipped.")
