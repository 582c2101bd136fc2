"""The options of `fmlp remove-source`."""

from fmlp_jobs.config.base import Config
from fmlp_jobs.config.fields import PathString, declare_option


class RemoveSourceConfig(Config):
    """Delete the rows of a SOURCE that is no longer used."""

    command = "remove-source"
    entry_point = "remove_source:remove_source"
    positional_keys = ("out", "source")

    source: PathString = declare_option(..., "The SOURCE whose rows are deleted.")
