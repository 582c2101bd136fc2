"""Samples of a lesion on a polar grid, in which a reflection about an axis through the center permutes the rays."""

from functools import cached_property

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.border.outline import Outline

RAY_COUNT = 64

_RING_COUNT = 16
_RAY_DIRECTIONS = np.exp(2j * np.pi * np.arange(RAY_COUNT) / RAY_COUNT)[:, None]
_RING_RADII = (np.arange(_RING_COUNT) + 0.5) / _RING_COUNT  # as fractions of the grid's radius
_GRID_RADIUS_FACTOR = 1.1  # times the outline's largest distance from its center, so that the grid covers the edge
_MASK_PIXELS_PER_RING = 4
_MASK_BLUR_SIZE = (5, 5)  # about the ring spacing, so that the samples vary continuously with the outline


class PolarGrid:
    """Rays from the lesion's center. Ray 0 lies on the major axis, which makes the grid invariant to rotation.

    Attributes:
        points: The complex sample positions in mask coordinates, of shape (`RAY_COUNT`, ring count).
        areas: The area that each sample represents, in arbitrary units, as float32; 0 outside the field of view.
    """

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._radius = _GRID_RADIUS_FACTOR * np.abs(outline.points - outline.center).max()
        first_ray_offsets = self._radius * np.exp(1j * outline.major_axis_angle) * _RING_RADII
        self.points = outline.center + _RAY_DIRECTIONS * first_ray_offsets
        self.areas = (outline.is_in_field(self.points.real, self.points.imag) * _RING_RADII).astype(np.float32)

    @cached_property
    def coverage(self) -> np.ndarray:
        """The float32 fraction of each sample's neighborhood that is inside the outline."""
        radius_pixels = _RING_COUNT * _MASK_PIXELS_PER_RING
        origin = self._outline.center - self._radius * (1 + 1j)
        grid = curves.RasterGrid(origin, radius_pixels / self._radius, (2 * radius_pixels + 1,) * 2)
        mask = cv2.blur(curves.rasterize_curve(grid.to_grid(self._outline.points), grid.shape), _MASK_BLUR_SIZE)
        return curves.sample_image(mask, grid.to_grid(self.points)) * np.float32(1 / 255)
