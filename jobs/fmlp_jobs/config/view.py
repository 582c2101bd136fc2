"""The options of `fmlp view`."""

from fmlp_jobs.config.fields import declare_option
from fmlp_jobs.config.source import SourceOptions


class ViewConfig(SourceOptions):
    """Browse, correct and label the lesions of OUT in a local web app."""

    command = "view"
    entry_point = "view:view"
    requires_lock = False

    port: int = declare_option(0, "The TCP port on the loopback interface; 0 selects a free one.", ge=0, le=65535)
