"""The unclipped shape measures against closed forms and other libraries."""

import numpy as np
import pytest
from pytest import approx
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.special import ellipe
from skimage.measure import regionprops

from fmlp_core import measure_border
from tests.core.border.shapes import (
    ANGLES,
    LOBED_CURVE,
    create_koch_snowflake,
    create_wavy_curve,
    draw_disc,
    draw_mask,
)
from tests.core.border.unclipped import compute_unclipped_measures

HARMONIC_BY_BAND = {"fourier_2": 2, "fourier_3_4": 4, "fourier_5_8": 6, "fourier_9_16": 11}


@pytest.mark.parametrize("radius", [30, 31, 47, 100, 333, 1000])
def test_disc_has_ideal_values_at_any_radius(radius):
    mask = draw_disc(radius)
    measures = compute_unclipped_measures(mask)
    assert measures["fractal_dimension"] == approx(1, abs=0.03)
    for name in ("convexity", "solidity", "solidity_coarse", "compactness", "compactness_coarse"):
        assert measures[name] == approx(1, abs=0.01), name
    for name in (*HARMONIC_BY_BAND, "indentation_index", "protrusion_index"):
        assert measures[name] == approx(0, abs=0.01), name
    assert not measure_border(mask).touches_frame


@pytest.mark.parametrize(("depth", "radius", "angle_degrees"), [(4, 120, 0), (4, 230, 0), (5, 230, 17), (6, 900, 40)])
def test_koch_snowflake_has_theoretical_dimension(depth, radius, angle_degrees):
    measures = compute_unclipped_measures(draw_mask(create_koch_snowflake(depth), radius, angle_degrees))
    assert measures["fractal_dimension"] == approx(1.26, abs=0.06)


@pytest.mark.parametrize("curve", [LOBED_CURVE, create_wavy_curve(12, 0.2)], ids=["5 lobes", "12 lobes"])
def test_measures_are_invariant_to_scale_rotation_translation_and_frame(curve):
    masks = [
        draw_mask(curve, 40),
        draw_mask(curve, 55, angle_degrees=45, offset=13 + 7j),
        draw_mask(curve, 110, angle_degrees=20, offset=-60j),
        draw_mask(curve, 110, angle_degrees=73, offset=200, frame_size=(900, 300)),
        draw_mask(curve, 600, angle_degrees=131, offset=0.5),
    ]
    measures_per_mask = [compute_unclipped_measures(mask) for mask in masks]
    tolerances = dict.fromkeys(["convexity", "solidity", "compactness_medium", "protrusion_index"], 0.02)
    tolerances |= {"fractal_dimension": 0.04, "indentation_index": 0.01, "fourier_5_8": 0.005}
    for name, tolerance in tolerances.items():
        assert np.ptp([measures[name] for measures in measures_per_mask]) <= tolerance, name


def test_ratios_match_scipy_skimage_and_closed_form():
    amplitude = 0.2
    curve = create_wavy_curve(5, amplitude)
    mask = draw_mask(curve, 300)
    area = np.pi * (1 + amplitude**2 / 2)
    perimeter = np.abs(curve - np.roll(curve, 1)).sum()
    hull_perimeter = ConvexHull(np.column_stack((curve.real, curve.imag))).area  # in 2-D, `area` is the perimeter
    measures = compute_unclipped_measures(mask)
    assert measures["convexity"] == approx(hull_perimeter / perimeter, abs=0.01)
    assert measures["solidity"] == approx(regionprops(mask)[0].solidity, abs=0.01)
    assert measures["compactness"] == approx(4 * np.pi * area / perimeter**2, abs=0.02)
    assert measures["area_fraction"] == approx(mask.mean())


def test_ellipse_is_convex_but_not_compact():
    measures = compute_unclipped_measures(draw_mask(2 * np.cos(ANGLES) + 1j * np.sin(ANGLES), 90, angle_degrees=30))
    area, perimeter = 2 * np.pi, 8 * ellipe(0.75)
    assert measures["compactness"] == approx(4 * np.pi * area / perimeter**2, abs=0.005)
    assert measures["convexity"] == approx(1, abs=0.001)
    assert abs(measures["indentation_index"]) + abs(measures["protrusion_index"]) < 0.005


def test_coarse_scale_removes_high_harmonics_and_keeps_low_ones():
    high_harmonic_measures = compute_unclipped_measures(draw_mask(create_wavy_curve(24, 0.05), 200))
    low_harmonic_measures = compute_unclipped_measures(draw_mask(create_wavy_curve(3, 0.35), 200))
    assert high_harmonic_measures["solidity"] < 0.97
    assert high_harmonic_measures["solidity_coarse"] == approx(1, abs=0.005)
    assert (
        high_harmonic_measures["compactness"]
        < high_harmonic_measures["compactness_medium"]
        < high_harmonic_measures["compactness_coarse"]
    )
    assert low_harmonic_measures["solidity_coarse"] < 0.92


@pytest.mark.parametrize("band", HARMONIC_BY_BAND)
def test_harmonic_appears_only_in_its_fourier_band(band):
    amplitude = 0.03
    measures = compute_unclipped_measures(draw_mask(create_wavy_curve(HARMONIC_BY_BAND[band], amplitude), 300))
    for name in HARMONIC_BY_BAND:
        assert measures[name] == approx(amplitude / np.sqrt(2) if name == band else 0, abs=0.002), name


@pytest.mark.parametrize(
    "curve",
    [LOBED_CURVE, create_wavy_curve(9, 0.1), create_wavy_curve(3, 0.3)],
    ids=["5 lobes", "9 lobes", "3 lobes"],
)
def test_lee_indices_match_pixel_counts_after_iterative_smoothing(curve):
    arc_lengths = np.abs(curve - np.roll(curve, 1)).cumsum()
    perimeter = arc_lengths[-1]
    smoothed_curve = np.interp(np.linspace(0, perimeter, 400, endpoint=False), arc_lengths, curve, period=perimeter)
    while (
        np.angle((np.roll(smoothed_curve, -1) - smoothed_curve) / (smoothed_curve - np.roll(smoothed_curve, 1))).min()
        < 0
    ):
        smoothed_curve = ndimage.gaussian_filter1d(smoothed_curve, 2, mode="wrap")
    mask, smoothed_mask = (draw_mask(points, 200, frame_size=(600, 600)) > 0 for points in (curve, smoothed_curve))
    added_fraction = (smoothed_mask & ~mask).sum() / smoothed_mask.sum()
    removed_fraction = (mask & ~smoothed_mask).sum() / smoothed_mask.sum()
    measures = compute_unclipped_measures(mask)
    assert measures["indentation_index"] == approx(added_fraction, rel=0.15, abs=0.002)
    assert measures["protrusion_index"] == approx(removed_fraction, rel=0.15)


@pytest.mark.parametrize("offset", [0, 33 - 17j, 150])
def test_plain_dimension_matches_reference_box_count(offset):
    mask = draw_mask(LOBED_CURVE, 80, offset=offset, frame_size=(400, 300))
    rows, columns = np.nonzero(ndimage.maximum_filter(mask, 3) != ndimage.minimum_filter(mask, 3))
    box_sides = 2 ** np.arange(1, 8)
    box_counts = [len(set(zip(rows // side, columns // side, strict=True))) for side in box_sides]
    expected = np.polyfit(-np.log(box_sides), np.log(box_counts), 1)[0]
    assert compute_unclipped_measures(mask)["fractal_dimension_plain"] == approx(expected)


def test_plain_convexity_includes_pixel_staircase():
    # An 8-connected digital circle is as long as its circumscribed regular octagon.
    expected = np.pi / (8 * np.tan(np.pi / 8))
    assert compute_unclipped_measures(draw_disc(300))["convexity_plain"] == approx(expected, abs=0.003)
