"""The sub-pixel outline of a region at any smoothing scale.

A scale is the σ of a Gaussian along the outline, in units of the region's radius, so it is independent of size.
"""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.imaging.masks import find_outer_contours

FINE_SCALE = 0.035
MEDIUM_SCALE = 0.1
COARSE_SCALE = 0.2
MIN_CONTOUR_AREA = 50  # square pixels
MIN_VISIBLE_FRACTION = 1 / 3  # of an outline's length

_OVERSAMPLING_FACTOR = 4
_MIN_SIGMA_PIXELS = 1.1  # the smoothing that removes the pixel staircase
_MAX_CENTER_OFFSET = 1.5  # radii between the centroid and the center of a truncated outline
_MAX_RADIUS_FACTOR = 2  # between the radius of a truncated outline and that of its visible area
_OFFSET_EPSILON = 1e-9  # prevents division by zero

# Maps arrays of x and y to a boolean array that is True inside the field of view.
type VisibilityPredicate = Callable[[np.ndarray, np.ndarray], np.ndarray]


def find_largest_contour(mask: np.ndarray) -> np.ndarray | None:
    """Return the OpenCV outer contour of the largest component of a uint8 `mask`, or None if the mask is empty."""
    return max(find_outer_contours(mask), key=cv2.contourArea, default=None)


class Outline:
    """A smoothed contour. Smoothed curves and their hulls are cached by scale, because several measures use each.

    Attributes:
        contour: The OpenCV contour, which encloses at least `MIN_CONTOUR_AREA`.
        is_in_field: The field of view, in the contour's coordinates.
        radius: The radius of the disc with the same area; extrapolated from the visible part, if it is truncated.
        points: `point_count` equally spaced complex points of the outline at `FINE_SCALE`, positively oriented.
        is_visible: One boolean for each point: False where the outline lies on the edge of the field of view.
        visible_fraction: The mean of `is_visible`.
    """

    def __init__(self, contour: np.ndarray, is_in_field: VisibilityPredicate, point_count: int = 256) -> None:
        boundary = curves.from_xy(contour)[::-1]  # OpenCV's outer contours are negatively oriented
        self.contour = contour
        self.is_in_field = is_in_field
        self.radius = (cv2.contourArea(contour) / np.pi) ** 0.5
        self._contour_spectrum = curves.compute_spectrum(
            curves.resample_curve(boundary, _OVERSAMPLING_FACTOR * point_count)
        )
        self._contour_perimeter = cv2.arcLength(contour, True)
        self._sample_points(point_count)
        if self.is_truncated and self.visible_fraction >= MIN_VISIBLE_FRACTION:
            self.radius = self._extrapolate_radius()
            self._sample_points(point_count)
        self._curve_by_scale = {FINE_SCALE: self.points}
        self._hull_by_scale: dict[float, np.ndarray] = {}

    def _sample_points(self, point_count: int) -> None:
        self.points = curves.resample_curve(self.compute_dense_curve(FINE_SCALE), point_count)
        self.is_visible = self.is_in_field(self.points.real, self.points.imag)
        self.visible_fraction = np.count_nonzero(self.is_visible) / point_count

    def _extrapolate_radius(self) -> float:
        angle, area = self.measure_visible_sectors(self.points)
        radius_factor = (2 * area / angle) ** 0.5 / self.radius if angle > 0 and area > 0 else 1
        return self.radius * min(max(radius_factor, 1), _MAX_RADIUS_FACTOR)

    def measure_visible_sectors(self, curve: np.ndarray) -> tuple[float, float]:
        """Return the total angle and area of the sectors from `center` to the visible part of a smoothed `curve`."""
        radius_vectors, segments = curve[self.is_visible] - self.center, curves.compute_segments(curve)[self.is_visible]
        # For each segment, the argument is the angle that it subtends, and the imaginary part twice its sector's area.
        conjugate_products = radius_vectors.conj() * (radius_vectors + segments)
        return np.angle(conjugate_products).sum(), conjugate_products.imag.sum() / 2

    @property
    def is_truncated(self) -> bool:
        """True if part of the outline lies on the edge of the field of view."""
        return bool(self.visible_fraction < 1)

    def compute_dense_curve(self, scale: float = 0) -> np.ndarray:
        """Return the oversampled contour, smoothed at `scale` but at least enough to remove the pixel staircase."""
        sigma_pixels = max(_MIN_SIGMA_PIXELS, scale * self.radius)
        return curves.smooth_curve(self._contour_spectrum, sigma_pixels / self._contour_perimeter)

    def compute_curve(self, scale: float) -> np.ndarray:
        """Return `points`, smoothed further to a total of `scale`, which must be at least `FINE_SCALE`."""
        if scale not in self._curve_by_scale:
            sigma = (scale**2 - FINE_SCALE**2) ** 0.5 * self.radius / curves.compute_perimeter(self.points)
            self._curve_by_scale[scale] = curves.smooth_curve(curves.compute_spectrum(self.points), sigma)
        return self._curve_by_scale[scale]

    def compute_convex_hull(self, scale: float) -> np.ndarray:
        """Return the convex hull of `compute_curve(scale)`."""
        if scale not in self._hull_by_scale:
            self._hull_by_scale[scale] = curves.compute_convex_hull(self.compute_curve(scale))
        return self._hull_by_scale[scale]

    @cached_property
    def center(self) -> complex:
        """The centroid; for a truncated outline, the center of the least-squares circle of the visible points."""
        moments = cv2.moments(curves.to_xy(self.points))
        centroid = complex(moments["m10"], moments["m01"]) / moments["m00"] if moments["m00"] else self.points.mean()
        if not self.is_truncated:
            return centroid
        visible_points = self.points[self.is_visible] - centroid
        design_matrix = np.column_stack(
            (2 * visible_points.real, 2 * visible_points.imag, np.ones(len(visible_points)))
        )
        offset = complex(*np.linalg.lstsq(design_matrix, np.abs(visible_points) ** 2)[0][:2])
        # The fit is ill-conditioned for a nearly straight border, so the offset is limited.
        return centroid + offset * min(1, _MAX_CENTER_OFFSET * self.radius / (abs(offset) + _OFFSET_EPSILON))

    @cached_property
    def major_axis_angle(self) -> float:
        """The direction in radians of the maximum variance of `points` around `center`."""
        radius_vectors = self.points - self.center
        return float(np.angle(radius_vectors @ radius_vectors)) / 2

    @cached_property
    def radial_power_spectrum(self) -> np.ndarray:
        """The variance of the relative distance from `center`, indexed by harmonic (cycles per outline)."""
        distances = np.abs(self.points - self.center)
        if self.is_truncated:
            indices = np.arange(len(distances))
            distances = np.interp(indices, indices[self.is_visible], distances[self.is_visible], period=len(distances))
        amplitudes = np.abs(curves.compute_spectrum(distances)[: len(distances) // 2])
        return (amplitudes / amplitudes[0]) ** 2 * (2 / self.visible_fraction)
