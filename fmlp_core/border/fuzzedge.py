"""FuzzEdge, the fuzzy edge filter of Ali et al. (2020), section 8, as specified in docs/measures.md."""

import cv2
import numpy as np

_LEVEL_COUNT = 256
_GRAY_LEVELS = np.arange(_LEVEL_COUNT, dtype=np.float64)
_DARK_MAX_LEVEL = 85  # the boundary between the concepts Dark and Median
_BRIGHT_MIN_LEVEL = 170  # the boundary between the concepts Median and Bright
_WINDOW_SIDE = 3
_WINDOW = np.ones((_WINDOW_SIDE, _WINDOW_SIDE), np.uint8)
# Rounding error must neither break a tie between concepts nor give a constant window a non-zero deviation.
_TIE_TOLERANCE = 1e-6
_VARIANCE_TOLERANCE = 1e-9


def fuzzedge(grey: np.ndarray) -> np.ndarray:
    """Compute the fuzzy edge strength of each pixel.

    Args:
        grey: A 2-D uint8 image.

    Returns:
        A float32 array of the same shape, from 0 to 127.

    Raises:
        ValueError: `grey` is empty, or has another dtype or number of dimensions.

    >>> fuzzedge(np.array([[0, 0, 255, 255]], np.uint8)).round().tolist()
    [[0.0, 120.0, 120.0, 0.0]]
    """
    if grey.ndim != 2 or grey.dtype != np.uint8 or not grey.size:
        raise ValueError(f"`grey` must be a non-empty 2-D uint8 array, but is {grey.dtype} of shape {grey.shape}.")
    estimator = _compute_window_deviation(grey, _GRAY_LEVELS)
    edge_strengths, min_distance = np.zeros(grey.shape), np.full(grey.shape, np.inf)
    for membership in _build_membership_tables(np.bincount(grey.ravel(), minlength=_LEVEL_COUNT)):
        deviation = _compute_window_deviation(grey, membership * _GRAY_LEVELS)
        distance = np.abs(deviation - estimator)
        is_closer = distance < min_distance - _TIE_TOLERANCE
        np.copyto(edge_strengths, deviation, where=is_closer)
        np.copyto(min_distance, distance, where=is_closer)
    return edge_strengths.astype(np.float32)


def find_edge_pixels(mask: np.ndarray) -> np.ndarray:
    """Return a 0/255 image of the pixels where `fuzzedge(mask)` is not zero, for a 0/255 `mask`.

    The deviation in a window is positive exactly if the window contains both levels, so it need not be computed.
    """
    return cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _WINDOW)


def extract_border(mask: np.ndarray) -> np.ndarray:
    """Return the FuzzEdge pixels inside a 0/255 `mask` as a 0/255 image: a closed line that is one pixel wide."""
    return find_edge_pixels(mask) & mask


def _build_membership_tables(histogram: np.ndarray) -> list[np.ndarray]:
    """Return the triangular membership of each gray level in Dark, Median and Bright, omitting empty concepts."""
    min_level, max_level = np.flatnonzero(histogram)[[0, -1]]
    level_ranges = ((min_level, _DARK_MAX_LEVEL), (_DARK_MAX_LEVEL, _BRIGHT_MIN_LEVEL), (_BRIGHT_MIN_LEVEL, max_level))
    tables = []
    for start_level, end_level in level_ranges:
        level_counts = histogram[start_level : end_level + 1]
        if level_counts.any():
            peak_level = start_level + level_counts.argmax()
            table = np.zeros(_LEVEL_COUNT)
            table[start_level : peak_level + 1] = np.linspace(1, 0, peak_level - start_level + 1)[::-1]
            table[peak_level : end_level + 1] = np.linspace(1, 0, end_level - peak_level + 1)
            tables.append(table)
    return tables


def _compute_window_deviation(image: np.ndarray, lookup_table: np.ndarray) -> np.ndarray:
    """Return the standard deviation of `lookup_table[image]` in the window around each pixel."""
    values = cv2.LUT(image, lookup_table)
    # A separable filter, because the running sums of a box filter accumulate rounding error along each row.
    kernel = np.full(_WINDOW_SIDE, 1 / _WINDOW_SIDE)
    mean = cv2.sepFilter2D(values, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE)
    mean_square = cv2.sepFilter2D(values**2, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE)
    variance = mean_square - mean**2
    return np.sqrt(np.where(variance > _VARIANCE_TOLERANCE, variance, 0))
