"""The options of `fmlp report`."""

from fmlp_jobs.config.base import Config, TargetOptions
from fmlp_jobs.config.fields import PathString, declare_option


class FigureOptions(Config):
    """Options of the commands that can write the report's charts as files."""

    figures: PathString | None = declare_option(
        None, "Also write the charts to this directory, as PDF and PNG.", metavar="DIRECTORY"
    )


class ReportConfig(FigureOptions, TargetOptions):
    """Write OUT/reports/index.html."""

    command = "report"
    entry_point = "report:report"
    requires_lock = False

    no_images: bool = declare_option(False, "Omit patients' images from the report.")
