"""The box-counting dimension of the FuzzEdge border: a scale-invariant version, and the paper's plain one."""

from collections.abc import Sequence

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.border.fuzzedge import extract_border, find_edge_pixels
from fmlp_core.border.outline import Outline

_NORMALIZED_RADIUS = 80  # pixels; every lesion is rasterized at this radius
_MAX_EXTENT = 600  # pixels
_MARGIN = 2  # pixels around a rasterized lesion, for FuzzEdge's window
_MIN_ARC_POINT_COUNT = 17  # of the dense curve; about as long as the smallest box
_ARC_EXTENSION = 2  # pixels by which the border of a visible arc is longer than the arc, at both ends together
_BOX_SIDES = (8, 16, 32, 64)  # pixels; smaller boxes would measure the pixel grid instead of the shape


def compute_fractal_dimension(outline: Outline) -> float:
    """Return the slope of log N(e) on log 1/e, where N(e) is the number of boxes of side e that intersect the border.

    The result is independent of the lesion's size and position: the lesion is rasterized at a fixed radius, and N(e)
    is averaged over all e² offsets of the grid.
    """
    curve = outline.compute_dense_curve()
    grid = curves.fit_raster_grid(curve, _NORMALIZED_RADIUS / outline.radius, _MAX_EXTENT, _MARGIN)
    border = extract_border(curves.rasterize_curve(grid.to_grid(curve), grid.shape))
    if not outline.is_truncated:
        return _fit_slope(_compute_mean_box_counts(border))
    points, is_visible = grid.to_grid(curve), _remove_short_arcs(outline.is_in_field(curve.real, curve.imag))
    x, y = np.rint(curves.to_xy(points[is_visible])).astype(int).T
    visible_pixels = np.zeros_like(border)
    visible_pixels[y, x] = 255
    border &= cv2.dilate(visible_pixels, None)
    end_box_counts = _count_end_boxes(points, is_visible)
    return _fit_slope(np.maximum(_compute_mean_box_counts(border) - end_box_counts, 1))


def compute_plain_fractal_dimension(contour: np.ndarray, mask_shape: tuple[int, int]) -> float:
    """Return the paper's dimension: FuzzEdge at the mask's size, one grid, and boxes of 2, 4, 8, … pixels.

    Args:
        contour: The lesion's OpenCV contour.
        mask_shape: The mask's (rows, columns), which determine the largest box.
    """
    x, y, width, height = cv2.boundingRect(contour)
    left, top = max(x - _MARGIN, 0), max(y - _MARGIN, 0)
    right, bottom = min(x + width + _MARGIN, mask_shape[1]), min(y + height + _MARGIN, mask_shape[0])
    cropped_mask = cv2.fillPoly(np.zeros((bottom - top, right - left), np.uint8), [contour], 255, offset=(-left, -top))
    occupied_boxes = find_edge_pixels(cropped_mask)
    box_size_count = max(min(mask_shape).bit_length() - 2, 2)  # at least 2; boxes up to half of the shorter side
    box_counts = []
    for _ in range(box_size_count):
        # Padding to even bounds keeps the crop aligned with the grid of the whole mask.
        row_count, column_count = occupied_boxes.shape
        padding = (top % 2, (top + row_count) % 2, left % 2, (left + column_count) % 2)
        padded_boxes = cv2.copyMakeBorder(occupied_boxes, *padding, cv2.BORDER_CONSTANT)
        downsampled_boxes = cv2.resize(padded_boxes, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        occupied_boxes = cv2.compare(downsampled_boxes, 0, cv2.CMP_GT)
        top, left = top // 2, left // 2
        box_counts.append(max(cv2.countNonZero(occupied_boxes), 1))
    return _fit_slope(box_counts)


def _compute_mean_box_counts(border: np.ndarray) -> list[float]:
    """Return N(e) averaged over all grid offsets, for each e in `_BOX_SIDES`.

    That mean equals the area of `border` dilated by an e × e square, divided by e².
    """
    max_side = _BOX_SIDES[-1]
    dilated_border = cv2.copyMakeBorder(border, 0, max_side, 0, max_side, cv2.BORDER_CONSTANT)
    flat_view = dilated_border.ravel()  # the padding prevents a horizontal shift from wrapping into the next row
    box_side, box_counts = 1, []
    while box_side < max_side:
        for shift in (box_side, box_side * dilated_border.shape[1]):
            flat_view[shift:] = flat_view[shift:] | flat_view[:-shift]
        box_side *= 2
        if box_side in _BOX_SIDES:
            box_counts.append(cv2.countNonZero(dilated_border) / box_side**2)
    return box_counts


def _remove_short_arcs(is_visible: np.ndarray) -> np.ndarray:
    """Return `is_visible` without runs shorter than `_MIN_ARC_POINT_COUNT`, as at a tangent to a vignette."""
    padded_visibility = np.pad(is_visible.view(np.uint8), _MIN_ARC_POINT_COUNT, mode="wrap")[None]
    opened_visibility = cv2.morphologyEx(
        padded_visibility, cv2.MORPH_OPEN, np.ones((1, _MIN_ARC_POINT_COUNT), np.uint8)
    )
    return opened_visibility[0, _MIN_ARC_POINT_COUNT:-_MIN_ARC_POINT_COUNT] > 0


def _count_end_boxes(curve: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Return, for each e in `_BOX_SIDES`, how many boxes the gaps in `curve` add to N(e) of its visible arcs.

    An open arc intersects one box more than an equally long part of a closed curve, unless that box also contains the
    start of the next arc. The probability of that is the overlap of the boxes centered on both ends of the gap.
    """
    visible_indices = np.flatnonzero(is_visible)
    precedes_gap = ~np.roll(is_visible, -1)[visible_indices]
    gap_sizes = np.abs(curves.to_xy(curves.compute_segments(curve[visible_indices])[precedes_gap]))
    extended_sides = np.add(_BOX_SIDES, _ARC_EXTENSION)
    overlap_fractions = np.maximum(1 - gap_sizes / extended_sides[:, None, None], 0).prod(axis=2)
    return (1 - overlap_fractions).sum(axis=1) * extended_sides / _BOX_SIDES


def _fit_slope(box_counts: Sequence[float] | np.ndarray) -> float:
    """Return the least-squares slope of log N(e) on log 1/e, given N(e) for box sides that double."""
    centered_log_sides = np.arange(len(box_counts)) - (len(box_counts) - 1) / 2
    return float(-(centered_log_sides @ np.log2(box_counts)) / (centered_log_sides @ centered_log_sides))
