"""Detection of distribution shift between new lesions' measures and a model's training data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fmlp_core.model.card import ModelCard

QUANTILE_LEVELS = tuple(index / 20 for index in range(21))  # part of the model card's stored format
_MIN_DISTANCE = 0.25  # the Kolmogorov-Smirnov distance of a shift by about 2/3 of a standard deviation
_KOLMOGOROV_CRITICAL_VALUE = 2.0  # p < 0.001, because many measures are tested


@dataclass(frozen=True)
class MeasureDrift:
    """A measure whose distribution differs from the training data's by the Kolmogorov-Smirnov `distance`."""

    measure: str
    distance: float
    trained_median: float
    median: float


def compute_quantiles(values: ArrayLike, levels: Sequence[float] = QUANTILE_LEVELS) -> list[float]:
    """Return the quantiles of the non-null `values` at `levels`, or zeros if all values are null.

    >>> compute_quantiles([1.0, None, 3.0], levels=(0, 0.5, 1))
    [1.0, 2.0, 3.0]
    """
    sorted_values = _sort_non_null(values)
    return np.quantile(sorted_values, levels).tolist() if len(sorted_values) else [0.0] * len(levels)


def detect_drift(card: ModelCard, columns: Mapping[str, ArrayLike]) -> list[MeasureDrift]:
    """Compare each of a model's features with its training quantiles.

    Args:
        card: The model's card.
        columns: New lesions' values by measure name. Nulls and absent measures are ignored.

    Returns:
        The measures whose shift is both large and statistically significant, by descending distance.
    """
    training_count = card.labels.total_count
    levels = np.array(QUANTILE_LEVELS)
    drifts = []
    for name, training_quantiles in card.quantiles.items():
        values = _sort_non_null(columns.get(name, ()))
        if not len(values):
            continue
        # With tied values, the empirical CDF at a quantile is any level between its left and right limit.
        cdf_left = values.searchsorted(training_quantiles, "left") / len(values)
        cdf_right = values.searchsorted(training_quantiles, "right") / len(values)
        distance = float(np.maximum(cdf_left - levels, levels - cdf_right).max())
        critical_distance = _KOLMOGOROV_CRITICAL_VALUE * math.sqrt(1 / len(values) + 1 / training_count)
        if distance > max(_MIN_DISTANCE, critical_distance):
            trained_median = training_quantiles[QUANTILE_LEVELS.index(0.5)]
            drifts.append(MeasureDrift(name, distance, trained_median, float(np.median(values))))
    return sorted(drifts, key=lambda drift: -drift.distance)


def _sort_non_null(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    return np.sort(array[~np.isnan(array)])
