"""Detection of a photograph inside a uniform margin, such as a border, letterboxing or the rest of a screenshot."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

_MAX_MARGIN_COUNT = 5  # nested margins, such as a title bar, a background and a border

_SAMPLE_GRID_SIDE = 64  # the grid includes the outermost rows and columns, so that it samples a thin margin
_MIN_SAMPLE_COUNT = 32  # samples that equal both a margin's color and an adjacent sample
_MAX_CANDIDATE_COLOR_COUNT = 4
_COLOR_TOLERANCE = 6  # 8-bit levels in each channel, for JPEG artifacts
_UNIFORM_TOLERANCE = 1
_MIN_UNIFORM_FRACTION = 0.6  # of a margin; smooth skin is within `_COLOR_TOLERANCE`, but less uniform than this
_MAX_BLANK_LINE_CONTRAST = 3  # the mean difference from the margin's color
_MIN_EDGE_STEP = 4  # the increase in contrast to the margin's color within two lines
_MAX_BLACK_LEVEL = 40

# Lengths are in pixels of the square thumbnail.
_THUMBNAIL_SIDE = 256
_TEXT_KERNEL = np.ones((5, 5), np.uint8)  # a morphological opening with it removes text and lines
_MIN_PHOTOGRAPH_SIDE = 20
_EDGE_SEARCH_DISTANCE = 3
_CAPTION_SEARCH_DISTANCE = 8  # inwards, for the gap after a caption that merged with the photograph in the thumbnail

_MIN_RECTANGLE_JACCARD = 0.95
# A dermatoscope's vignette merges with a black margin, which leaves a field that is convex but not rectangular.
_MIN_FIELD_EXTENT = 0.72  # the hull's area / the bounding box's area, which is π / 4 for a disc
_MIN_FIELD_SOLIDITY = 0.9
# A photograph that is not rectangular must cover this fraction of the foreground: a black lesion may split the skin.
_MIN_FOREGROUND_FRACTION = 0.9


class Region(NamedTuple):
    """A rectangle in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def aspect_ratio(self) -> float:
        return self.width / self.height

    def crop_array(self, array: np.ndarray) -> np.ndarray:
        """Return the view of an image or mask that this region covers."""
        return array[self.top : self.bottom, self.left : self.right]

    def rescale(self, size: Sequence[int], new_size: Sequence[int]) -> "Region":
        """Return this region after its image is resized from (width, height) `size` to `new_size`. Never empty."""
        x_scale, y_scale = new_size[0] / size[0], new_size[1] / size[1]
        left, top = min(round(self.left * x_scale), new_size[0] - 1), min(round(self.top * y_scale), new_size[1] - 1)
        return Region(left, top, max(round(self.right * x_scale), left + 1), max(round(self.bottom * y_scale), top + 1))


def find_photograph_region(pixels: np.ndarray) -> Region:
    """Return the region of the uint8 RGB `pixels` that remains after removing all margins; usually the whole image.

    >>> photograph = np.random.default_rng(0).integers(100, 200, (90, 120, 3), np.uint8)
    >>> find_photograph_region(np.pad(photograph, ((10, 20), (30, 0), (0, 0))))
    Region(left=30, top=10, right=150, bottom=100)
    """
    region = Region(0, 0, pixels.shape[1], pixels.shape[0])
    for _ in range(_MAX_MARGIN_COUNT):
        inner_region = _remove_margin(region.crop_array(pixels))
        if inner_region is None:
            break
        left, top = region.left + inner_region.left, region.top + inner_region.top
        region = Region(left, top, left + inner_region.width, top + inner_region.height)
    return region


def _remove_margin(pixels: np.ndarray) -> Region | None:
    """Return the region inside a margin of one color, or None if there is no such margin."""
    height, width = pixels.shape[:2]
    if min(width, height) < _MIN_PHOTOGRAPH_SIDE or not (colors := _list_uniform_colors(pixels)):
        return None
    thumbnail = cv2.resize(pixels, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    # The smaller tolerance separates a margin from skin of almost its color.
    for tolerance, color in product((_COLOR_TOLERANCE, _UNIFORM_TOLERANCE), colors):
        if box := _find_foreground_box(thumbnail, color, tolerance):
            region = _refine_edges(pixels, box.rescale(thumbnail.shape, (width, height)), color)
            if region and region != (0, 0, width, height) and min(region.width, region.height) >= _MIN_PHOTOGRAPH_SIDE:
                return region
    return None


def _list_uniform_colors(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the RGB colors of exactly uniform areas or lines, most frequent first. Sensor noise leaves none."""
    rows, columns = (np.arange(_SAMPLE_GRID_SIDE) * (side - 1) // (_SAMPLE_GRID_SIDE - 1) for side in pixels.shape[:2])
    samples = cv2.cvtColor(pixels[rows].take(columns, axis=1), cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0]
    is_repeated = np.zeros(samples.shape, bool)
    is_repeated[1:] = samples[1:] == samples[:-1]
    is_repeated[:, 1:] |= samples[:, 1:] == samples[:, :-1]
    if np.count_nonzero(is_repeated) < _MIN_SAMPLE_COUNT:
        return []
    packed_colors, color_counts = np.unique(samples[is_repeated], return_counts=True)
    top_indices = np.argsort(-color_counts, kind="stable")[:_MAX_CANDIDATE_COLOR_COUNT]
    top_indices = top_indices[color_counts[top_indices] >= _MIN_SAMPLE_COUNT]
    colors: list[np.ndarray] = []
    for color in packed_colors[top_indices].view(np.uint8).reshape(-1, 4)[:, :3].astype(int):
        # A more frequent color within `_UNIFORM_TOLERANCE` also matches a margin of this color.
        if all(np.abs(color - other_color).max() > _UNIFORM_TOLERANCE for other_color in colors):
            colors.append(color)
    return colors


def _match_color(image: np.ndarray, color: np.ndarray, tolerance: int) -> np.ndarray:
    """Return a 0/255 image of the pixels within `tolerance` of `color` in every channel."""
    return cv2.inRange(image, tuple((color - tolerance).tolist()), tuple((color + tolerance).tolist()))


def _find_foreground_box(thumbnail: np.ndarray, color: np.ndarray, tolerance: int) -> Region | None:
    """Return the box of the photograph on a background of `color`, or None if the foreground is not a photograph."""
    background_mask = _match_color(thumbnail, color, tolerance)
    foreground_mask = cv2.morphologyEx(~background_mask, cv2.MORPH_OPEN, _TEXT_KERNEL)
    contours, _ = cv2.findContours(foreground_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        if min(cv2.boundingRect(contour)[2:]) < _MIN_PHOTOGRAPH_SIDE:
            continue
        component_mask = cv2.drawContours(np.zeros_like(foreground_mask), [contour], 0, 1, cv2.FILLED)
        if _is_uniform_component(thumbnail, component_mask):
            continue
        is_dominant = cv2.countNonZero(component_mask) >= _MIN_FOREGROUND_FRACTION * cv2.countNonZero(foreground_mask)
        if is_dominant and color.max() <= _MAX_BLACK_LEVEL and (box := _fit_lens_field(contour)):
            return box
        box = _fit_rectangle(component_mask)
        if box is None and is_dominant:
            # The hull restores the parts of a photograph that have the margin's color, such as overexposed skin.
            box = _fit_rectangle(cv2.fillConvexPoly(component_mask, cv2.convexHull(contour), 1))
        return box if box and _is_margin_uniform(thumbnail, box, color) else None
    return None


def _is_uniform_component(thumbnail: np.ndarray, component: np.ndarray) -> bool:
    """Return True if the interior of the 0/1 `component` has one color, as a toolbar or a drawn shape does."""
    return bool(cv2.meanStdDev(thumbnail, mask=cv2.erode(component, _TEXT_KERNEL))[1].max() < _UNIFORM_TOLERANCE)


def _fit_rectangle(component: np.ndarray) -> Region | None:
    """Return the rectangle that nearly equals the 0/1 `component`, or None if it has another shape."""
    column_sums, row_sums = (cv2.reduce(component, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (0, 1))
    columns, rows = (np.flatnonzero(2 * sums > sums.max()).tolist() for sums in (column_sums, row_sums))
    box = Region(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
    intersection = np.count_nonzero(box.crop_array(component))
    union = box.width * box.height + row_sums.sum() - intersection
    return box if intersection >= _MIN_RECTANGLE_JACCARD * union else None


def _fit_lens_field(contour: np.ndarray) -> Region | None:
    """Return the bounding box of `contour` if it has the shape of a lens's field, possibly truncated by a frame."""
    left, top, width, height = cv2.boundingRect(contour)
    area, hull_area = cv2.contourArea(contour), cv2.contourArea(cv2.convexHull(contour))
    is_field = hull_area >= _MIN_FIELD_EXTENT * width * height and area >= _MIN_FIELD_SOLIDITY * hull_area
    return Region(left, top, left + width, top + height) if is_field else None


def _is_margin_uniform(thumbnail: np.ndarray, box: Region, color: np.ndarray) -> bool:
    """Return True if most pixels outside `box` that are near `color` have almost exactly that color."""
    uniform_count, similar_count = (
        cv2.countNonZero(match_mask) - cv2.countNonZero(box.crop_array(match_mask))
        for match_mask in (
            _match_color(thumbnail, color, tolerance) for tolerance in (_UNIFORM_TOLERANCE, _COLOR_TOLERANCE)
        )
    )
    return uniform_count >= _MIN_UNIFORM_FRACTION * similar_count


def _refine_edges(pixels: np.ndarray, box: Region, color: np.ndarray) -> Region | None:
    """Move each side of `box`, found in the thumbnail, to the exact edge in `pixels`. None if a side has no edge."""
    height, width = pixels.shape[:2]
    sampled_rows = pixels[:, box.left : box.right : max(box.width // _SAMPLE_GRID_SIDE, 1)]
    sampled_columns = pixels[box.top : box.bottom : max(box.height // _SAMPLE_GRID_SIDE, 1)].swapaxes(0, 1)
    lines_and_estimates = (
        (sampled_columns, box.left),
        (sampled_rows, box.top),
        (sampled_columns[::-1], width - box.right),
        (sampled_rows[::-1], height - box.bottom),
    )
    left, top, right, bottom = (_find_edge(lines, estimate, color) for lines, estimate in lines_and_estimates)
    if left is None or top is None or right is None or bottom is None:
        return None
    return Region(left, top, width - right, height - bottom)


def _find_edge(lines: np.ndarray, estimate: int, color: np.ndarray) -> int | None:
    """Return the index of the first of `lines` near `estimate` that has half the photograph's contrast to `color`.

    Return None if the contrast increases gradually, as on smooth skin, unless `color` is black.
    """
    thumbnail_pixel_size = -(-len(lines) // _THUMBNAIL_SIDE)
    search_distance = _EDGE_SEARCH_DISTANCE * thumbnail_pixel_size
    start, stop = max(estimate - search_distance, 0), estimate + _CAPTION_SEARCH_DISTANCE * thumbnail_pixel_size
    differences = np.abs(np.subtract(lines[start:stop], color, dtype=np.int16, order="C"))
    contrasts = differences.sum(axis=(1, 2)) / lines[0].size
    blank_indices = np.flatnonzero(contrasts <= _MAX_BLANK_LINE_CONTRAST)
    if estimate == 0 and contrasts[0] > _COLOR_TOLERANCE:  # the photograph extends to this side of the image
        return 0
    offset = int(blank_indices[-1]) if len(blank_indices) else 0
    contrasts = contrasts[offset : max(offset, estimate - start) + search_distance + 1]
    if color.max() > _MAX_BLACK_LEVEL and (contrasts[2:] - contrasts[:-2]).max(initial=0) < _MIN_EDGE_STEP:
        return None if estimate else 0
    return start + offset + int(np.argmax(contrasts >= contrasts[-1] / 2))
