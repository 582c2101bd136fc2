"""The options of `fmlp extract`."""

from fmlp_jobs.config.alerts import AlertOptions
from fmlp_jobs.config.base import GpuOptions, SegmenterOptions
from fmlp_jobs.config.fields import Conditions, PathString, declare_option
from fmlp_jobs.config.masks import MaskOptions
from fmlp_jobs.config.metadata import MetadataOptions
from fmlp_jobs.config.source import SourceOptions


class ExtractConfig(AlertOptions, MetadataOptions, MaskOptions, GpuOptions, SegmenterOptions, SourceOptions):
    """Segment and measure the new and changed images of SOURCE, into OUT/features."""

    command = "extract"
    entry_point = "extract.command:extract"
    positional_keys = ("source", "out")
    creates_output_directory = True

    source: PathString = declare_option(
        ..., "The images: a directory, s3:// prefix, .zip, .tar, CSV or Parquet manifest, or one image."
    )
    masks: PathString | None = declare_option(
        None, "Measure these masks instead of segmenting; in any form that SOURCE takes."
    )
    corrections: PathString | None = declare_option(
        None, "Corrected masks, which OUT keeps for all later runs.", metavar="DIRECTORY"
    )
    exclude: PathString | None = declare_option(
        None, "A list of images to exclude, which OUT keeps for all later runs.", metavar="FILE"
    )
    where: Conditions = declare_option(
        (), "Select only images whose metadata has COLUMN=VALUE. May be repeated.", metavar="COLUMN=VALUE"
    )
    limit: int | None = declare_option(None, "Select only the first N images, sorted by path.", ge=1)
    prune: bool = declare_option(False, "Delete the rows of files that are missing from SOURCE.")
    confirm_prune: int | None = declare_option(
        None, "Permit --prune to delete up to this many rows, when it refuses.", metavar="COUNT", ge=1
    )
    dry_run: bool = declare_option(False, "Print what would be processed and why, and write nothing.")

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run
