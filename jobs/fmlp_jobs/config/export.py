"""The options of `fmlp export`."""

from fmlp_jobs.config.fields import PathString, declare_option
from fmlp_jobs.config.metadata import MetadataOptions


class ExportConfig(MetadataOptions):
    """Write measures, scores, labels and metadata as one table."""

    command = "export"
    entry_point = "export.command:export"
    positional_keys = ("out", "file")
    requires_lock = False

    file: PathString = declare_option(..., "The destination: a .csv, .parquet or .xlsx file.")
    overwrite: bool = declare_option(False, "Replace FILE even if it is not an unmodified export of OUT.")
