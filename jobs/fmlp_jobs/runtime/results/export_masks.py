"""The result of `fmlp export-masks`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel, optional_field


class ExportMasksResult(ResultModel):
    """The number of mask files that were written, and of rows that have none."""

    masks: int = Field(description="Mask files written.")
    in_subfolders: int = Field(description="Masks written to subdirectories, because their images share a name.")
    without_mask: int = Field(description="Rows that get no file.")
    failed: int | None = optional_field("With `--include-failed`: the empty masks of `error` and `excluded` rows.")
    unavailable: int | None = optional_field("With `--corrected`: pairs omitted because the image cannot be read.")
