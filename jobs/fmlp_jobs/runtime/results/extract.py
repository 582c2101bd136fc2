"""The result of `fmlp extract`."""

from enum import StrEnum

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel, optional_field
from fmlp_jobs.tables.row_status import RowStatus


class WorkReason(StrEnum):
    """Why a run processes an image. If several reasons apply, the first in this order is recorded."""

    NEW = "new"
    PREVIOUSLY_MISSING = "returned"
    CHANGED = "changed"
    SEGMENTER_CHANGED = "segmenter"
    CORRECTION = "correction"
    RETRY = "retry"
    MEASURES_OUTDATED = "measures"

    @property
    def description(self) -> str:
        """A phrase that follows an image count, as in "3 changed"."""
        return _REASON_DESCRIPTIONS[self]


_REASON_DESCRIPTIONS = {
    WorkReason.NEW: "new",
    WorkReason.PREVIOUSLY_MISSING: "previously missing",
    WorkReason.CHANGED: "changed",
    WorkReason.SEGMENTER_CHANGED: "segmented by another segmenter",
    WorkReason.CORRECTION: "with a new or reverted correction",
    WorkReason.RETRY: "failed with a transient error",
    WorkReason.MEASURES_OUTDATED: "to measure again from the stored mask",
}


class WorkerSummary(ResultModel):
    """The number of images that one worker process handled in one stage."""

    stage: str = Field(description="`decode`, `segment` or `measure`.")
    node: str = Field(description="The Ray node ID.")
    pid: str = Field(description="The worker's process ID.")
    device: str = Field(description="`cpu` or `cuda`.")
    images: int = Field(description="Images that passed through this worker, including errors.")


class ExtractResult(ResultModel):
    """What an extraction listed, planned and processed."""

    source: str = Field(description="The SOURCE, preceded by `--source-endpoint` if that is set.")
    segmenter: str = Field(description="Hash of the segmenter file, or `masks`.")
    measure_version: int = Field(description="Version of the measures' definitions.")
    listed: int = Field(description="Images in SOURCE, after `--where` and `--limit`.")
    skipped: dict[str, int] = Field(
        description="Skipped files by kind: `hidden`, `mask`, `superpixel`, `other`, `output` or `unselected`."
    )
    skipped_extensions: dict[str, int] = Field(default_factory=dict, description="The `other` files, by extension.")
    unchanged: int = Field(description="Images whose row was up to date.")
    reasons: dict[WorkReason, int] = Field(description="Images to process, by [reason](tables.md#reruns).")
    missing: int = Field(description="Rows that this run marks as `missing`.")
    pruned: int = Field(description="Rows that `--prune` deletes.")
    moved_row_count: int = Field(
        default=0, description="Rows whose `uri` is updated because [their file moved](tables.md#moving-a-source)."
    )
    verified_image_count: int = Field(
        default=0, description="Images whose content was checked against their rows, and is unchanged."
    )
    restored_row_count: int = Field(default=0, description="`missing` rows whose unchanged files are listed again.")
    retained_mask_count: int = Field(
        default=0, description="Images that have no file in `--masks`, and keep their rows."
    )
    excluded_image_count: int = Field(default=0, description="Distinct images that are excluded in OUT.")
    corrected_image_count: int = Field(default=0, description="Distinct images that have a corrected mask in OUT.")
    deleted_parts: list[str] = Field(default_factory=list, description="Part files that no longer existed.")
    processed: int = Field(default=0, description="Images processed; fewer than planned if the run stopped early.")
    statuses: dict[RowStatus, int] = Field(default_factory=dict, description="Processed images by `status`.")
    failed_reprocessing_count: int = Field(
        default=0, description="Errors that leave the image's stored results unchanged."
    )
    reprocessing_errors: dict[str, str] = Field(
        default_factory=dict, description="The `error` of the first 20, by `uri`."
    )
    # The remaining fields are set only if the run processed images.
    worker_seconds: dict[str, float] | None = optional_field("Time in each stage, summed over all workers.")
    workers: list[WorkerSummary] | None = optional_field("One entry per stage and worker process.")
    operators: list[str] | None = optional_field("The Ray Data operators that were used, in order of first use.")
    gpus: int | None = optional_field("GPUs that the pipeline was sized for; 0 after a fallback to CPUs.")
