"""The options of `fmlp export-masks`."""

from fmlp_jobs.config.fields import PathString, declare_option
from fmlp_jobs.config.source import SourceOptions


class ExportMasksConfig(SourceOptions):
    """Write each image's mask as DIRECTORY/<image_id>_segmentation.png, at the image's original size."""

    command = "export-masks"
    entry_point = "export_masks:export_masks"
    positional_keys = ("out", "directory")
    requires_lock = False

    directory: PathString = declare_option(..., "The destination directory of the masks.")
    include_failed: bool = declare_option(
        False, "Also write an empty mask for each error or excluded row, as ISIC's scorer requires."
    )
    corrected: bool = declare_option(
        False, "Write only the corrected masks, with their images, to DIRECTORY/masks and DIRECTORY/images."
    )
