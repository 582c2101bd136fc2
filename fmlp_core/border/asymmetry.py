"""The A of the ABCD rule: how a lesion differs from its mirror image about each of two perpendicular axes.

A profile has one value for each of `RAY_COUNT` axes through the center, at equal angles over 180°.
"""

import numpy as np

from fmlp_core.border.color import ColorSamples
from fmlp_core.border.polar import RAY_COUNT, PolarGrid

SHAPE_THRESHOLD = 0.08  # fraction of the area
COLOR_THRESHOLD = 12  # ΔE

_RAY_INDICES = np.arange(RAY_COUNT)
_MIRRORED_RAY_INDICES = (_RAY_INDICES[:, None] - _RAY_INDICES) % RAY_COUNT  # indexed by axis and ray
_MIRRORED_PAIR_INDICES = _RAY_INDICES * RAY_COUNT + _MIRRORED_RAY_INDICES  # flat indices of (ray, mirrored ray)
_WEIGHT_EPSILON = 1e-6  # prevents division by zero


def compute_shape_profile(grid: PolarGrid) -> np.ndarray:
    """Return, for each axis, the fraction of the lesion's area whose mirror image is outside the lesion."""
    covered_areas = grid.coverage * grid.areas
    # The overlap of two mirrored samples is their minimum area. A pair with a sample outside the field is excluded.
    mirrored_areas = covered_areas.take(_MIRRORED_RAY_INDICES, axis=0).reshape(RAY_COUNT, -1)
    total_areas = mirrored_areas @ np.sign(grid.areas).ravel()
    overlap_areas = np.minimum(mirrored_areas, covered_areas.ravel(), out=mirrored_areas).sum(axis=1)
    return 1 - overlap_areas / (total_areas + _WEIGHT_EPSILON)


def compute_color_profile(samples: ColorSamples) -> np.ndarray:
    """Return, for each axis, the RMS of ΔE between the points of the lesion whose mirror images are inside it too."""
    sqrt_areas = np.sqrt(samples.areas)
    weighted_deviations = (samples.deviations * sqrt_areas[..., None]).reshape(RAY_COUNT, -1)
    # |a − b|² = |a|² + |b|² − 2 a·b, and the sums of |a|² and |b|² are equal.
    half_squared_errors = (
        samples.squared_distances * sqrt_areas
    ) @ sqrt_areas.T - weighted_deviations @ weighted_deviations.T
    mean_squared_errors = (
        2
        * _sum_mirrored_pairs(half_squared_errors)
        / (_sum_mirrored_pairs(sqrt_areas @ sqrt_areas.T) + _WEIGHT_EPSILON)
    )
    return np.sqrt(np.maximum(mean_squared_errors, 0))


def select_axis_pair(profile: np.ndarray) -> list[float]:
    """Return the values of `profile`, in ascending order, for the two perpendicular axes with the smallest sum."""
    axis_pairs = profile.reshape(2, -1)
    return sorted(axis_pairs[:, axis_pairs.sum(axis=0).argmin()].tolist())


def count_asymmetric_axes(shape_profile: np.ndarray, color_profile: np.ndarray) -> int:
    """Return how many of two perpendicular axes exceed a threshold, for the pair with the lowest such count."""
    is_asymmetric = (shape_profile > SHAPE_THRESHOLD) | (color_profile > COLOR_THRESHOLD)
    return int(is_asymmetric.reshape(2, -1).sum(axis=0).min())


def _sum_mirrored_pairs(values: np.ndarray) -> np.ndarray:
    """Return, for each axis, the sum of `values` (rays × rays) over all pairs of a ray and its mirrored ray."""
    return values.take(_MIRRORED_PAIR_INDICES).sum(axis=1)
