"""Shape descriptors of an outline. Except in `compute_plain_convexity`, truncated arcs are excluded."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from fmlp_core.border import curves
from fmlp_core.border.outline import Outline

_LEE_SIGMAS = np.geomspace(0.002, 0.25, 16)  # the smoothing scales to search, as fractions of the perimeter
# The curvature of a straight segment fluctuates around zero, so this fraction of a circle's curvature is tolerated.
_CONCAVITY_TOLERANCE = 0.05
_PIXEL_EXTENT = 0.5  # added to the distance between the outermost pixel centers


class LeeIndices(NamedTuple):
    """The areas that smoothing adds to and removes from a region, as fractions of the smoothed area."""

    indentation: float
    protrusion: float


def compute_convexity(outline: Outline, scale: float) -> float:
    """Return the convex hull's perimeter divided by the outline's perimeter, at the smoothing `scale`.

    The edge of the field of view is convex, so it belongs to both perimeters and is subtracted from both.
    """
    segment_lengths = np.abs(curves.compute_segments(outline.compute_curve(scale)))
    hull_perimeter = curves.compute_perimeter(outline.compute_convex_hull(scale))
    return 1 - (segment_lengths.sum() - hull_perimeter) / segment_lengths[outline.is_visible].sum()


def compute_plain_convexity(contour: np.ndarray) -> float:
    """Return the convexity of an unsmoothed OpenCV `contour`, including its pixel staircase and any frame edge."""
    boundary = curves.from_xy(contour)
    return curves.compute_perimeter(curves.compute_convex_hull(boundary)) / curves.compute_perimeter(boundary)


def compute_solidity(outline: Outline, scale: float) -> float:
    """Return the area divided by the convex hull's area, at the smoothing `scale`.

    The area of the concavities is extrapolated from the visible part to the whole outline.
    """
    area = curves.compute_area(outline.compute_curve(scale))
    concavity_area = curves.compute_area(outline.compute_convex_hull(scale)) - area
    return area / (area + concavity_area / outline.visible_fraction)


def compute_compactness(outline: Outline, scale: float) -> float:
    """Return 2θA / P² at the smoothing `scale`, which is 4πA / P² for an outline that is not truncated.

    θ, A and P are the angle, area and perimeter of the visible sectors around the center.
    """
    curve = outline.compute_curve(scale)
    if not outline.is_truncated:
        return 4 * np.pi * curves.compute_area(curve) / curves.compute_perimeter(curve) ** 2
    angle, area = outline.measure_visible_sectors(curve)
    return 2 * angle * area / np.abs(curves.compute_segments(curve)[outline.is_visible]).sum() ** 2


def compute_feret_diameter(contour: np.ndarray) -> float:
    """Return the largest distance across the region of an OpenCV `contour`, which passes through pixel centers."""
    hull = curves.from_xy(cv2.convexHull(contour))
    return np.abs(hull[:, None] - hull).max() + _PIXEL_EXTENT


def compute_waviness(outline: Outline, min_harmonic: int, max_harmonic: int) -> float:
    """Return the RMS of the relative radius in the band from `min_harmonic` to `max_harmonic`, inclusive."""
    return outline.radial_power_spectrum[min_harmonic : max_harmonic + 1].sum() ** 0.5


def compute_lee_indices(outline: Outline) -> LeeIndices:
    """Compare the outline with its least smoothed convex version, after Lee, McLean and Atkins (2003)."""
    points, is_visible = outline.points[::2], outline.is_visible[::2]
    smoothed_points = _smooth_until_convex(points, is_visible)
    midpoints = (points + smoothed_points) / 2
    # The signed area between the two curves at each segment: positive where `points` is outside `smoothed_points`.
    signed_areas = ((points - smoothed_points).conj() * curves.compute_segments(midpoints)).imag[is_visible]
    visible_area = curves.compute_area(smoothed_points) * outline.visible_fraction
    return LeeIndices(
        indentation=-signed_areas[signed_areas < 0].sum() / visible_area,
        protrusion=signed_areas[signed_areas > 0].sum() / visible_area,
    )


def _smooth_until_convex(points: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Return `points` smoothed with the smallest σ that leaves no visible concavity, interpolated in `_LEE_SIGMAS`."""
    spectrum = curves.compute_spectrum(points)
    segments = curves.compute_segments(curves.filter_curve(spectrum, _compute_lee_gains(len(points))))
    turning_angles = np.angle((segments.conj() * np.roll(segments, -1, axis=1))[:, is_visible].astype(np.complex64))
    concavity = -turning_angles.min(axis=1) - _CONCAVITY_TOLERANCE * 2 * np.pi / len(points)
    convex_index = int(np.argmax(concavity <= 0)) if concavity[-1] <= 0 else len(_LEE_SIGMAS) - 1
    bracket_indices = [convex_index, max(convex_index - 1, 0)]
    return curves.smooth_curve(spectrum, float(np.interp(0, concavity[bracket_indices], _LEE_SIGMAS[bracket_indices])))


@cache
def _compute_lee_gains(point_count: int) -> np.ndarray:
    return curves.compute_gaussian_gain(point_count, _LEE_SIGMAS[:, None])
