"""The agreement of a mask with a reference mask, as the ISIC challenges score it."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

MIN_ACCEPTABLE_JACCARD = 0.65


@dataclass(frozen=True)
class MaskScores:
    """The scores of one mask.

    Attributes:
        jaccard: Intersection over union; 1 for two empty masks.
        thresholded_jaccard: `jaccard`, or 0 if that is below `MIN_ACCEPTABLE_JACCARD`.
        dice: The Dice coefficient.
        boundary_distance: The mean distance from the points of each outline to the other outline, in percent of the
            image's diagonal. None if either mask is empty.
    """

    jaccard: float
    thresholded_jaccard: float
    dice: float
    boundary_distance: float | None


@dataclass(frozen=True)
class MeanInterval:
    """A mean with the bounds of its 95% confidence interval."""

    mean: float
    low: float
    high: float


def _find_outline_points(mask: np.ndarray) -> np.ndarray:
    return np.concatenate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])[:, 0]


def _compute_boundary_distance(predicted: np.ndarray, reference: np.ndarray) -> float:
    first, second = _find_outline_points(predicted), _find_outline_points(reference)
    distances = np.concatenate([KDTree(second).query(first)[0], KDTree(first).query(second)[0]])
    return float(100 * distances.mean() / np.hypot(*predicted.shape))


def score_mask(predicted: np.ndarray, reference: np.ndarray) -> MaskScores:
    """Compare `predicted` with `reference`, two uint8 0/1 masks of the same shape."""
    areas = cv2.countNonZero(predicted), cv2.countNonZero(reference)
    intersection = cv2.countNonZero(predicted & reference)
    jaccard = intersection / (sum(areas) - intersection) if any(areas) else 1.0
    return MaskScores(
        jaccard=jaccard,
        thresholded_jaccard=jaccard if jaccard >= MIN_ACCEPTABLE_JACCARD else 0.0,
        dice=2 * jaccard / (1 + jaccard),
        boundary_distance=_compute_boundary_distance(predicted, reference) if all(areas) else None,
    )


def bootstrap_mean(values: np.ndarray, resample_count: int = 2000) -> MeanInterval:
    """Return the mean of `values` with its percentile bootstrap interval. The seed is fixed."""
    rng = np.random.default_rng(0)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(resample_count)], [2.5, 97.5])
    return MeanInterval(float(values.mean()), float(low), float(high))
