"""Pigment density, and two properties that a mask lacks: the pigment's level outlines and its edge steepness."""

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.outline import (
    COARSE_SCALE,
    MEDIUM_SCALE,
    MIN_CONTOUR_AREA,
    MIN_VISIBLE_FRACTION,
    Outline,
    find_largest_contour,
)
from fmlp_core.border.patch import PATCH_RADIUS, SKIN_RING_INNER_DISTANCE, LesionPatch

_FIELD_DILATION = 2  # pixels of the patch
_MIN_CONTRAST = 0.25  # 8-bit levels between skin and lesion, in the channel that differs most
# The ridge term excludes color directions in which the skin varies only by quantization.
_RIDGE_TRACE_FRACTION = 0.1
_RIDGE_CONSTANT = 0.3

_DENSITY_LEVELS = (0.45, 0.7, 0.95)
_LEVEL_OUTLINE_POINT_COUNT = 64
_LEVEL_MIN_VISIBLE_FRACTION = MIN_VISIBLE_FRACTION / 2
_GEOMETRIC_MEAN_OFFSET = 0.005  # prevents one value of zero from making the mean zero

_RAY_OFFSETS = np.linspace(-0.375, 0.375, 13) * PATCH_RADIUS  # along the outward normal, radius / 16 apart
_CUTOFF_SAMPLE_SPAN = 2  # steps of `_RAY_OFFSETS`, which is radius / 8
SECTOR_COUNT = 8
_MIN_RAYS_PER_SECTOR = 4


class PigmentMap:
    """The pigment density in the patch around a lesion.

    Density is the projection of color on Fisher's discriminant between this lesion and its skin. It is therefore
    independent of the lesion's hue, and insensitive to shading.

    Attributes:
        density: A 2-D float32 array that is 0 for the skin's median color and 1 for the lesion's mean color.
        variation: The standard deviation of `density` inside the mask.
    """

    def __init__(self, patch: LesionPatch, outline: Outline) -> None:
        """Raise `UnmeasurableError` if the lesion has the color of the skin."""
        self._patch = patch
        self._outline = outline
        self.density = _compute_density(patch)
        self.variation = cv2.meanStdDev(self.density, mask=patch.is_lesion.view(np.uint8))[1].item()

    @cached_property
    def level_outlines(self) -> list[Outline]:
        """The outline of the largest region above each of `_DENSITY_LEVELS`, unless small or mostly hidden."""
        # The search extends past the field of view, so that a contour along the field's edge is marked as not visible.
        dilated_field = cv2.dilate(self._patch.is_visible.view(np.uint8), None, iterations=_FIELD_DILATION).view(bool)
        search_mask = (self._patch.distance <= SKIN_RING_INNER_DISTANCE) & dilated_field
        outlines = []
        for level in _DENSITY_LEVELS:
            contour = find_largest_contour(((self.density > level) & search_mask).view(np.uint8))
            if contour is not None and cv2.contourArea(contour) >= MIN_CONTOUR_AREA:
                outline = Outline(contour, self._patch.is_in_field, _LEVEL_OUTLINE_POINT_COUNT)
                if outline.visible_fraction >= _LEVEL_MIN_VISIBLE_FRACTION:
                    outlines.append(outline)
        if not outlines:
            raise UnmeasurableError("the pigment has no outline in view")
        return outlines

    def average_over_levels(self, compute_irregularity: Callable[[Outline], float]) -> float:
        """Return the geometric mean of `compute_irregularity` over `level_outlines`.

        Unlike the arithmetic mean, it is not dominated by one level whose region is fragmented.
        """
        irregularities = [
            max(compute_irregularity(outline), 0) + _GEOMETRIC_MEAN_OFFSET for outline in self.level_outlines
        ]
        return math.prod(irregularities) ** (1 / len(irregularities)) - _GEOMETRIC_MEAN_OFFSET

    @cached_property
    def sector_cutoffs(self) -> np.ndarray:
        """For each visible sector, the mean over its rays of the largest decrease in density within radius / 8."""
        outline, is_visible = self._outline, self._outline.is_visible[::2]
        border_points = outline.compute_curve(MEDIUM_SCALE)[::2]
        normals = curves.compute_outward_normals(outline.compute_curve(COARSE_SCALE)[::2])
        ray_points = (
            self._patch.grid.to_grid(border_points[is_visible, None]) + normals[is_visible, None] * _RAY_OFFSETS
        )
        density_profiles = curves.sample_image(self.density, ray_points)
        density_decreases = density_profiles[:, :-_CUTOFF_SAMPLE_SPAN] - density_profiles[:, _CUTOFF_SAMPLE_SPAN:]
        ray_cutoffs = np.maximum(density_decreases.max(axis=1), 0)

        # Sectors start at the major axis, for rotation invariance.
        ray_angles = np.angle(border_points[is_visible] - outline.center) - outline.major_axis_angle
        sector_indices = (ray_angles // (2 * np.pi / SECTOR_COUNT)).astype(int) % SECTOR_COUNT
        ray_counts = np.bincount(sector_indices)
        has_enough_rays = ray_counts >= _MIN_RAYS_PER_SECTOR
        return np.bincount(sector_indices, ray_cutoffs)[has_enough_rays] / ray_counts[has_enough_rays]


def _compute_density(patch: LesionPatch) -> np.ndarray:
    """Project the patch on Fisher's discriminant, scaled to 0 at the skin's median and 1 at the lesion's mean."""
    contrast = patch.skin_color - cv2.mean(patch.blurred_pixels, patch.is_lesion.view(np.uint8))[:3]
    if np.abs(contrast).max() < _MIN_CONTRAST:
        raise UnmeasurableError("the lesion has the colour of the surrounding skin")
    covariance = cv2.calcCovarMatrix(patch.skin_samples, None, cv2.COVAR_NORMAL | cv2.COVAR_ROWS | cv2.COVAR_SCALE)[0]
    ridge = _RIDGE_TRACE_FRACTION * covariance.trace() + _RIDGE_CONSTANT
    discriminant = cv2.solve(covariance + np.eye(3) * ridge, contrast[:, None])[1].ravel()
    affine_map = np.append(-discriminant, discriminant @ patch.skin_color)[None] / (discriminant @ contrast)
    return cv2.transform(patch.blurred_pixels, affine_map)
