"""The results of `fmlp segmenter train` and `fmlp segmenter evaluate`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel, optional_field


class SkippedFiles(ResultModel):
    """The files that a segmenter command excluded for one reason."""

    count: int = Field(description="The number of excluded files or pairs.")
    first: list[str] = Field(description="The names of the first 100.")


class EpochResult(ResultModel):
    """One completed training epoch."""

    epoch: int = Field(description="The epoch's number, from 1.")
    loss: float = Field(description="The mean training loss on the first worker.")
    jaccard: float = Field(description="The mean Jaccard index on the validation images.")
    threshold: float = Field(description="The logit threshold that gave `jaccard`.")


class CalibrationResult(ResultModel):
    """The quantization of a trained segmenter."""

    float_jaccard: float = Field(description="The mean validation Jaccard in float32.")
    int8_jaccard: float = Field(description="The mean validation Jaccard in int8.")
    int8: bool = Field(description="True if the file has the int8 graph, which is omitted if it loses over 0.003.")


class SegmenterTrainResult(ResultModel):
    """The result of `fmlp segmenter train`."""

    workers: int | None = optional_field("The number of data-parallel workers. Absent if no epoch remained.")
    device: str | None = optional_field("`cpu` or `gpu`. Absent if no epoch remained.")
    images: int | None = optional_field("The number of training images. Absent if no epoch remained.")
    best: EpochResult | None = optional_field("The epoch whose weights were stored.")
    calibration: CalibrationResult | None = optional_field("Absent unless the architecture is `mobile`.")


class ScoreSummary(ResultModel):
    """The mean of one score over the images."""

    mean: float = Field(description="The mean.")
    low: float = Field(description="The lower bound of its 95% bootstrap interval.")
    high: float = Field(description="The upper bound of that interval.")


class BaselineComparison(ResultModel):
    """The paired comparison with `--baseline`."""

    segmenter: str = Field(description="The hash of the baseline's file.")
    jaccard: ScoreSummary = Field(description="The baseline's Jaccard index.")
    jaccard_difference: ScoreSummary = Field(description="The Jaccard index minus the baseline's on the same image.")
    better_count: int = Field(description="The number of images whose Jaccard is over 0.05 above the baseline's.")
    worse_count: int = Field(description="The number of images whose Jaccard is over 0.05 below the baseline's.")


class SegmenterEvaluateResult(ResultModel):
    """The result of `fmlp segmenter evaluate`."""

    segmenter: str = Field(description="The hash of the segmenter file, or `masks` with `--predicted-masks`.")
    images: int = Field(description="The number of scored images.")
    jaccard: ScoreSummary | None = optional_field("Intersection over union.")
    thresholded_jaccard: ScoreSummary | None = optional_field("Jaccard, with values below 0.65 counted as 0.")
    dice: ScoreSummary | None = optional_field("The Dice coefficient.")
    boundary_distance: ScoreSummary | None = optional_field(
        "The mean distance between the outlines, in percent of the diagonal. Absent if no lesion was found."
    )
    no_lesion_count: int | None = optional_field("The number of images whose predicted mask is empty or missing.")
    mask_quality_auc: float | None = optional_field(
        "The AUC with which `mask_quality` finds the masks whose Jaccard is under 0.65, among the non-empty masks."
    )
    baseline: BaselineComparison | None = optional_field("Absent without `--baseline`.")
