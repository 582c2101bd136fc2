"""The parts of an outline that lie on the frame or a vignette are excluded from the measures."""

import numpy as np
import pytest
from pytest import approx

from fmlp_core import measure_border
from fmlp_core.border.geometry import compute_border_geometry
from tests.core.border.shapes import (
    ANGLES,
    CIRCLE,
    FRAME_SIZE,
    LOBED_CURVE,
    create_koch_snowflake,
    create_wavy_curve,
    draw_mask,
    render_image,
)
from tests.core.border.unclipped import compute_unclipped_measures
from tests.support.archive import get_generated_lesion
from tests.support.margins import add_border

# Name prefixes of the shape measures, except the measures that depend on the framing by definition.
SHAPE_PREFIXES = (
    "fractal",
    "convexity",
    "solidity",
    "compactness",
    "fourier",
    "indentation",
    "protrusion",
    "asymmetry_shape",
)
CURVES = {
    "disc": CIRCLE,
    "ellipse": 1.2 * np.cos(ANGLES) + 0.85j * np.sin(ANGLES),
    "5 and 11 lobes": LOBED_CURVE,
    "4 lobes": create_wavy_curve(4, 0.2),
    "8 lobes": create_wavy_curve(8, 0.2),
    "20 lobes": create_wavy_curve(20, 0.1),
    "Koch snowflake": 1.2 * create_koch_snowflake(4),
}


def apply_vignette(mask, field_radius=215):
    """Return `mask` and its rendered image, both set to zero outside a centered circle of `field_radius`."""
    field_mask = draw_mask(CIRCLE, field_radius, frame_size=FRAME_SIZE)
    return mask & field_mask, render_image(mask) * field_mask[..., None]


@pytest.mark.parametrize(("radius", "offset"), [(150, 180), (150, 256), (215, 0), (130, 170 + 110j)])
def test_disc_truncated_by_frame_measures_as_disc(radius, offset):
    mask = draw_mask(CIRCLE, radius, offset=offset, frame_size=FRAME_SIZE)
    measures = compute_unclipped_measures(mask)
    assert measure_border(mask).touches_frame
    assert measures["fractal_dimension"] == approx(1, abs=0.03)
    for name in ("convexity", "solidity", "compactness"):
        assert measures[name] == approx(1, abs=0.01), name
    for name in ("fourier_2", "fourier_3_4", "indentation_index"):
        assert measures[name] == approx(0, abs=0.01), name


@pytest.mark.parametrize("radius", [256, 257, 260, 270, 280])
def test_disc_that_touches_all_frame_edges_has_dimension_one(radius):
    measures = measure_border(draw_mask(CIRCLE, radius, frame_size=(512, 512)))
    assert measures.touches_frame
    assert measures["fractal_dimension"] == approx(1, abs=0.02)


@pytest.mark.parametrize("has_vignette", [False, True], ids=["frame", "vignette"])
@pytest.mark.parametrize("name", CURVES)
def test_shape_measures_are_within_tolerance_or_null_after_random_truncation(name, has_vignette):
    rng = np.random.default_rng(1)
    complete_measures = measure_border(draw_mask(CURVES[name], 150))
    shape_measure_names = [
        key for key in complete_measures if key.startswith(SHAPE_PREFIXES) and not key.endswith("_plain")
    ]
    measured_truncation_count = 0
    for _ in range(30):
        radius = rng.uniform(110, 230)
        offset = rng.uniform(0, 1.8) * (235 - radius) * np.exp(2j * np.pi * rng.random())
        mask = draw_mask(CURVES[name], radius, rng.uniform(0, 360), offset, FRAME_SIZE)
        truncated_measures = measure_border(*apply_vignette(mask)) if has_vignette else measure_border(mask)
        measured_truncation_count += (
            truncated_measures.touches_frame and truncated_measures["fractal_dimension"] is not None
        )
        for key in shape_measure_names:
            assert truncated_measures[key] is None or truncated_measures[key] == approx(
                complete_measures[key], abs=0.03
            ), key
    assert measured_truncation_count > 0


def test_half_truncated_lobed_shape_has_nulls_and_a_reason():
    mask = draw_mask(create_wavy_curve(8, 0.2), 140, offset=250, frame_size=FRAME_SIZE)
    measures = measure_border(mask, render_image(mask))
    assert measures["fractal_dimension"] is measures["asymmetry_score"] is measures["diameter_px"] is None
    assert measures.reason == "the frame or vignette hides too much of the outline"
    assert measures["b_score"] == 8


def test_margin_is_treated_as_frame():
    image, mask = (array[:, :190] for array in get_generated_lesion(2))
    padded_image, padded_mask = add_border(image, (255, 255, 255))[0], add_border(mask, 0)[0]
    measures, expected = measure_border(padded_mask, padded_image), measure_border(mask, image)
    assert measures.touches_frame
    assert measures == approx({**expected, "area_fraction": padded_mask.mean()})
    np.testing.assert_allclose(
        compute_border_geometry(padded_mask, padded_image).outline,
        compute_border_geometry(mask, image).outline + np.array([80, 50]),
        atol=1e-3,
    )


def test_truncation_preserves_measures_of_irregular_border():
    complete_measures, truncated_measures = (
        compute_unclipped_measures(draw_mask(create_wavy_curve(16, 0.12), 140, offset=offset, frame_size=FRAME_SIZE))
        for offset in (0, 150)
    )
    assert complete_measures["convexity"] < 0.72
    for name in ("convexity", "fractal_dimension", "solidity", "compactness"):
        assert truncated_measures[name] == approx(complete_measures[name], abs=0.025), name


def test_vignette_is_detected_only_with_image():
    mask, image = apply_vignette(draw_mask(CIRCLE, 110, offset=190, frame_size=FRAME_SIZE))
    assert not measure_border(mask).touches_frame
    assert measure_border(mask, image).touches_frame
    assert compute_unclipped_measures(mask)["compactness"] < 0.9
    measures = compute_unclipped_measures(mask, image)
    assert measures["compactness"] == approx(1, abs=0.01)
    assert measures["pigment_solidity"] == approx(1, abs=0.01)
    assert measures["pigment_waviness"] == approx(0, abs=0.01)


def test_vignette_outside_lesion_does_not_change_measures():
    mask = draw_mask(LOBED_CURVE, 70, frame_size=FRAME_SIZE)
    measures = measure_border(*apply_vignette(mask))
    assert not measures.touches_frame
    expected = measure_border(mask, render_image(mask))
    del expected["fractal_dimension_plain"]  # its box-counting grid starts at the edge of the field of view
    for name, value in expected.items():
        is_color_distance = name.startswith(("asymmetry_color", "color_variation"))  # a ΔE of 2 is barely perceptible
        assert measures[name] == approx(value, abs=0.2 if is_color_distance else 0.005), name


def test_black_lesion_in_one_corner_is_not_a_vignette():
    mask = draw_mask(CIRCLE, 200, offset=-180 - 120j, frame_size=FRAME_SIZE)
    black_lesion_image = render_image(mask, lesion_color=(5, 5, 5))
    geometry_with_image, geometry_without_image = (
        compute_border_geometry(mask, black_lesion_image),
        compute_border_geometry(mask),
    )
    np.testing.assert_array_equal(geometry_with_image.is_visible, geometry_without_image.is_visible)


@pytest.mark.parametrize(
    ("mask", "image"),
    [
        (np.ones((384, 512)), None),
        (draw_mask(CIRCLE, 305, frame_size=FRAME_SIZE), None),
        apply_vignette(np.ones((384, 512), np.uint8), field_radius=180),
    ],
    ids=["whole frame", "all but the corners", "whole field of view"],
)
def test_outline_that_is_mostly_frame_has_only_area_fraction(mask, image):
    measures = measure_border(mask, image)
    assert {name for name, value in measures.items() if value is not None} == {"area_fraction"}
    assert measures.reason == "the outline is mostly frame or vignette"
    assert measures.touches_frame
    assert compute_border_geometry(mask, image) is None


def test_geometry_is_in_mask_coordinates():
    geometry = compute_border_geometry(draw_mask(CIRCLE, 100, offset=200, frame_size=FRAME_SIZE))
    center = (455.5, 191.5)
    assert np.linalg.norm(geometry.outline[geometry.is_visible] - center, axis=1) == approx(100, abs=1.5)
    assert not geometry.is_visible.all()
    assert geometry.outline[~geometry.is_visible, 0] == approx(511, abs=3)
    assert np.linalg.norm(np.argwhere(geometry.border_mask)[:, ::-1] - center, axis=1) == approx(100, abs=2)
    assert geometry.convex_hull.min(axis=0) == approx((355.5, 91.5), abs=1)
