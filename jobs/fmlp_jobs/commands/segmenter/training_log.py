"""`training.json`: the settings and the epochs of a training run, and the selection of the epoch to keep."""

from pydantic import BaseModel

from fmlp_jobs.runtime.results.base import optional_field
from fmlp_jobs.runtime.results.segmenter import CalibrationResult, EpochResult

TRAINING_LOG_FILE_NAME = "training.json"
_JACCARD_TOLERANCE = 0.002  # a validation set cannot resolve a smaller difference


class TrainingSettings(BaseModel):
    """The settings that must be unchanged for a run to resume."""

    arch: str
    init: str | None  # the hash of the initial segmenter file
    epochs: int
    batch_size: int
    learning_rate: float
    validation_fraction: float
    seed: int
    images: str  # a hash of the image ids and file sizes


class TrainingLog(BaseModel):
    """The content of `training.json`."""

    settings: TrainingSettings
    epochs: list[EpochResult] = []
    validation_images: list[str] | None = optional_field("The ids of the validation images.")
    calibration: CalibrationResult | None = optional_field("Set once the stored segmenter is calibrated.")


def select_best_epoch(history: list[EpochResult]) -> EpochResult:
    """Return the last epoch within tolerance of the best Jaccard, since it has seen the most augmented variants."""
    best_jaccard = max(epoch.jaccard for epoch in history)
    return [epoch for epoch in history if epoch.jaccard >= best_jaccard - _JACCARD_TOLERANCE][-1]
