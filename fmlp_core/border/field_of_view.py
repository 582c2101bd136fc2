"""The field of view: the image frame minus any dark vignette. An outline along its edge is not a lesion border."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.imaging.masks import find_outer_contours

_FRAME_MARGIN_FRACTION = 0.003  # of the longer side, because hand-drawn masks often end a pixel before the frame
_FIELD_MASK_SIDE = 128  # pixels
_CORNER_INSET = 2  # pixels of the field mask between the frame and each sampled corner
_CORNER_INDICES = slice(_CORNER_INSET, None, _FIELD_MASK_SIDE - 2 * _CORNER_INSET - 1)
_DARK_FRACTION = 0.35  # of the skin's brightness; a darker pixel may be vignette
_SKIN_PERCENTILE = 90  # of the image's brightness, taken as the skin's brightness
_SKIN_SAMPLE_STRIDE = 4
_MIN_SKIN_REGION_FRACTION = 0.1  # of the largest bright region's area
# Erosion by this kernel also excludes the transition between the skin and the vignette.
_TRANSITION_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))


@dataclass(frozen=True)
class FieldOfView:
    """The part of an image in which a lesion border can be observed.

    Attributes:
        width: The frame's width in mask pixels.
        height: The frame's height in mask pixels.
        field_mask: A square 0/255 image of the frame that is 0 on the vignette, or None if there is no vignette.
    """

    width: int
    height: int
    field_mask: np.ndarray | None

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return True for each point that is inside the frame margin and not on the vignette.

        `x` and `y` are in mask pixels, and are broadcast against each other.
        """
        x, y = x + 0.5, y + 0.5
        margin = 1 + _FRAME_MARGIN_FRACTION * max(self.width, self.height)
        is_inside = ((x > margin) & (x < self.width - margin)) & ((y > margin) & (y < self.height - margin))
        if self.field_mask is not None:
            rows = (y * (_FIELD_MASK_SIDE / self.height)).astype(int)
            columns = (x * (_FIELD_MASK_SIDE / self.width)).astype(int)
            is_inside &= self.field_mask.take(rows * _FIELD_MASK_SIDE + columns, mode="clip") > 0
        return is_inside


def detect_field_of_view(mask_shape: tuple[int, int], image: np.ndarray | None) -> FieldOfView:
    """Return the field of view in the coordinates of a mask of `mask_shape`. Without `image` it is the whole frame."""
    height, width = mask_shape
    return FieldOfView(width, height, None if image is None else _detect_field_mask(image))


def _detect_field_mask(image: np.ndarray) -> np.ndarray | None:
    """Return the convex hull of the bright regions as a 0/255 image, or None if fewer than two corners are dark.

    The field of a lens is convex, so the hull includes a dark lesion. Brightness is the maximum over the channels.
    """
    thumbnail = cv2.resize(image, (_FIELD_MASK_SIDE, _FIELD_MASK_SIDE), interpolation=cv2.INTER_AREA)
    # Use the second darkest corner, because the lesion itself may cover one corner.
    corner_brightness = sorted(thumbnail[_CORNER_INDICES, _CORNER_INDICES].max(axis=2).flat)[1]
    if corner_brightness >= _DARK_FRACTION * 255:  # above any possible threshold, so skip computing it
        return None
    red, green, blue = cv2.split(thumbnail)
    brightness = cv2.max(cv2.max(red, green), blue)
    sorted_brightness = np.sort(brightness[::_SKIN_SAMPLE_STRIDE, ::_SKIN_SAMPLE_STRIDE], axis=None)
    dark_threshold = _DARK_FRACTION * float(sorted_brightness[len(sorted_brightness) * _SKIN_PERCENTILE // 100])
    if corner_brightness >= dark_threshold:
        return None
    bright_mask = cv2.compare(brightness, dark_threshold, cv2.CMP_GE)
    contours = find_outer_contours(bright_mask)
    contour_areas = [cv2.contourArea(contour) for contour in contours]
    # Small regions are captions or light leaks. A lesion may split the skin into several large regions.
    min_area = _MIN_SKIN_REGION_FRACTION * max(contour_areas)
    skin_contours = [contour for contour, area in zip(contours, contour_areas, strict=True) if area >= min_area]
    eroded_field = cv2.erode(_fill_convex_hull(skin_contours), _TRANSITION_KERNEL)
    # Erosion stops at the frame, which leaves a concavity where the field's edge intersects the frame at a small angle.
    eroded_contours = find_outer_contours(eroded_field)
    return _fill_convex_hull(eroded_contours) if eroded_contours else eroded_field


def _fill_convex_hull(contours: Sequence[np.ndarray]) -> np.ndarray:
    hull = curves.compute_convex_hull(curves.from_xy(np.concatenate(contours)))
    return curves.rasterize_curve(hull, (_FIELD_MASK_SIDE, _FIELD_MASK_SIDE))
