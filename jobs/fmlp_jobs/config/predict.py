"""The options of `fmlp predict`."""

from fmlp_jobs.config.base import TargetOptions
from fmlp_jobs.config.fields import PathString, declare_option


class PredictConfig(TargetOptions):
    """Score every lesion with OUT's current model, or else the shipped one."""

    command = "predict"
    entry_point = "predict:predict"

    model: PathString | None = declare_option(
        None, "A model's directory or version, to use it, frozen, instead of the current one."
    )
