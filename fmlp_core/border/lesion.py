"""The input of every measure: one lesion, with the intermediate results that the measures share."""

from functools import cached_property

import cv2
import numpy as np

from fmlp_core.border import asymmetry, curves
from fmlp_core.border.color import ColorSamples
from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.field_of_view import detect_field_of_view
from fmlp_core.border.outline import MIN_CONTOUR_AREA, MIN_VISIBLE_FRACTION, Outline, find_largest_contour
from fmlp_core.border.patch import LesionPatch
from fmlp_core.border.pigment import PigmentMap
from fmlp_core.border.polar import PolarGrid
from fmlp_core.border.shape import LeeIndices, compute_lee_indices
from fmlp_core.border.truncation import Truncation, measure_truncation

_EMPTY_MASK_REASON = "the mask is empty"


class Lesion:
    """The largest component of a mask, with its holes filled.

    A property that is undefined for this lesion raises `UnmeasurableError`.

    Args:
        mask: A uint8 0/1 mask of the photograph, in its aspect ratio.
        image: The uint8 RGB photograph at network size, or None.
        pixel_size: The side of a pixel of `mask`, in pixels of the original image.
        frame_fraction: The photograph's area divided by that of the image with its margin.

    Attributes:
        mask_shape: The mask's (rows, columns).
        touches_frame: True if part of the contour lies on the edge of the frame or of a vignette.
    """

    def __init__(
        self, mask: np.ndarray, image: np.ndarray | None, pixel_size: float = 1, frame_fraction: float = 1
    ) -> None:
        self.mask_shape = (mask.shape[0], mask.shape[1])
        self.pixel_size = pixel_size
        self.frame_fraction = frame_fraction
        self.touches_frame = False
        self._image = image
        self._contour = find_largest_contour(mask)
        self._outline: Outline | None = None
        if self._contour is None:
            return
        field_of_view = detect_field_of_view(self.mask_shape, self._image)
        if cv2.contourArea(self._contour) >= MIN_CONTOUR_AREA:
            self._outline = Outline(self._contour, field_of_view.contains)
            self.touches_frame = not self._outline.is_visible.all()
        else:
            self.touches_frame = not field_of_view.contains(*self._contour.reshape(-1, 2).T).all()

    @property
    def area(self) -> float:
        """The pixel count, by Pick's theorem: the contour passes through the centers of the boundary pixels."""
        if self._contour is None:
            raise UnmeasurableError(_EMPTY_MASK_REASON)
        segments = curves.compute_segments(curves.from_xy(self._contour))
        boundary_pixel_count = np.maximum(np.abs(segments.real), np.abs(segments.imag)).sum()
        return cv2.contourArea(self._contour) + boundary_pixel_count / 2 + 1

    @property
    def outline(self) -> Outline:
        """The smoothed contour."""
        if self._outline is None:
            raise UnmeasurableError(_EMPTY_MASK_REASON if self._contour is None else "the lesion is only a few pixels")
        if self._outline.visible_fraction < MIN_VISIBLE_FRACTION:
            raise UnmeasurableError("the outline is mostly frame or vignette")
        return self._outline

    @cached_property
    def truncation(self) -> Truncation:
        """The truncation of the outline by the frame or a vignette."""
        return measure_truncation(self.outline)

    @cached_property
    def patch(self) -> LesionPatch:
        """The image around the outline."""
        if self._image is None:
            raise UnmeasurableError("the pigment measures need the image")
        return LesionPatch(self._image, self.mask_shape, self.outline)

    @cached_property
    def pigment(self) -> PigmentMap:
        """The pigment density around the outline."""
        return PigmentMap(self.patch, self.outline)

    @cached_property
    def polar_grid(self) -> PolarGrid:
        """The points at which asymmetry and color are sampled."""
        return PolarGrid(self.outline)

    @cached_property
    def colors(self) -> ColorSamples:
        """The colors inside the outline."""
        return ColorSamples(self.polar_grid, self.patch)

    @cached_property
    def shape_asymmetry(self) -> np.ndarray:
        """The asymmetry of the shape about each axis."""
        return asymmetry.compute_shape_profile(self.polar_grid)

    @cached_property
    def color_asymmetry(self) -> np.ndarray:
        """The asymmetry of the colors about each axis."""
        return asymmetry.compute_color_profile(self.colors)

    @cached_property
    def lee_indices(self) -> LeeIndices:
        """The indentation and protrusion indices of the outline."""
        return compute_lee_indices(self.outline)
