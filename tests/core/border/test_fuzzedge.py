"""FuzzEdge against a per-pixel reference implementation of the paper's algorithm."""

import statistics
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from fmlp_core.border.fuzzedge import extract_border, find_edge_pixels, fuzzedge
from fmlp_core.synthetic import generate_lesion
from tests.core.border.shapes import LOBED_CURVE, draw_mask

BINARY_IMAGE = draw_mask(LOBED_CURVE, 12, offset=9, frame_size=(40, 34)) * 255  # truncated by the frame
SOFT_IMAGE = cv2.GaussianBlur(BINARY_IMAGE, (0, 0), 1.5)
GRAY_IMAGE = cv2.cvtColor(generate_lesion(1, True, (40, 30))[0], cv2.COLOR_RGB2GRAY)
GRAY_LEVEL_STRATEGIES = [st.integers(0, 255), st.sampled_from([0, 255]), st.sampled_from([0, 84, 85, 170, 171])]


def create_triangular_membership(start, peak, end):
    def compute_membership(level):
        if level == peak:
            return 1
        if start <= level < peak:
            return (level - start) / (peak - start)
        return (end - level) / (end - peak) if peak < level <= end else 0

    return compute_membership


def compute_reference_edges(image):
    """Apply the paper's Algorithm 1 and its decision step to one pixel at a time."""
    rows = image.tolist()
    histogram = Counter(level for row in rows for level in row)
    memberships = []
    for start, end in ((min(histogram), 85), (85, 170), (170, max(histogram))):
        if levels := [level for level in range(start, end + 1) if histogram[level]]:
            memberships.append(create_triangular_membership(start, max(levels, key=histogram.get), end))
    height, width = image.shape
    edges = np.zeros(image.shape)
    for y, x in np.ndindex(image.shape):
        window = [
            rows[min(max(y + dy, 0), height - 1)][min(max(x + dx, 0), width - 1)]
            for dy in (-1, 0, 1)
            for dx in (-1, 0, 1)
        ]
        window_std = statistics.pstdev(window)
        standard_deviations = [
            statistics.pstdev([membership(level) * level for level in window]) for membership in memberships
        ]
        edges[y, x] = min(standard_deviations, key=lambda deviation: round(abs(deviation - window_std), 7))
    return edges


def assert_matches_reference(image):
    actual, expected = fuzzedge(image), compute_reference_edges(image)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_array_equal(actual > 0, expected > 1e-9)


@pytest.mark.parametrize(
    "image", [BINARY_IMAGE, SOFT_IMAGE, GRAY_IMAGE, GRAY_IMAGE.T[::2]], ids=["binary", "soft", "gray", "strided"]
)
def test_fuzzedge_matches_reference(image):
    assert fuzzedge(image).any()
    assert_matches_reference(image)


@given(
    st.sampled_from(GRAY_LEVEL_STRATEGIES).flatmap(
        lambda levels: arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=levels)
    )
)
def test_fuzzedge_matches_reference_on_random_images(image):
    assert_matches_reference(image)


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.sampled_from([0, 255])))
def test_edge_pixels_of_binary_mask_are_those_of_reference(mask):
    np.testing.assert_array_equal(find_edge_pixels(mask) > 0, compute_reference_edges(mask) > 1e-9)


def test_extract_border_returns_boundary_pixels():
    mask = draw_mask(LOBED_CURVE, 60) > 0
    expected = mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)))
    np.testing.assert_array_equal(extract_border(mask.astype(np.uint8) * 255) > 0, expected)


def test_edges_of_soft_mask_enclose_the_lesion():
    soft_mask = cv2.GaussianBlur(draw_mask(LOBED_CURVE, 40) * 255, (0, 0), 2)
    assert ndimage.binary_fill_holes(fuzzedge(soft_mask) > 0)[soft_mask > 127].all()


@pytest.mark.parametrize("image", [np.zeros((4, 4)), np.zeros((4, 4, 3), np.uint8), np.zeros((0, 4), np.uint8)])
def test_fuzzedge_rejects_invalid_dtype_or_shape(image):
    with pytest.raises(ValueError, match="2-D uint8"):
        fuzzedge(image)
