"""Asymmetry, color and diameter on shapes with known answers."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import pdist
from skimage.color import deltaE_cie76, rgb2lab

from fmlp_core import measure_border
from tests.core.border.shapes import ANGLES, CIRCLE, FRAME_SIZE, LOBED_CURVE, create_wavy_curve, draw_mask, render_image

ELLIPSE = 1.4 * np.cos(ANGLES) + 0.8j * np.sin(ANGLES)
HALF_DISC = CIRCLE[: len(CIRCLE) // 2 + 1] - 0.4j
PARALLELOGRAM = np.array([-1.4 - 0.6j, 0.5 - 0.6j, 1.4 + 0.6j, -0.5 + 0.6j])
DISC_MASK = draw_mask(CIRCLE, 120, frame_size=FRAME_SIZE)
# Typical of each clinical color, and none of them a reference color.
COLORS = {
    "white": (250, 250, 250),
    "red": (190, 40, 40),
    "light_brown": (190, 135, 90),
    "dark_brown": (95, 55, 30),
    "blue_gray": (95, 115, 140),
    "black": (20, 18, 18),
}


def render_sectors(colors, fractions=None):
    """Return an image of `DISC_MASK` whose sectors have `colors`, and the given fractions of the area."""
    y, x = np.indices(DISC_MASK.shape)
    angle_fractions = np.angle(x - 255.5 + 1j * (y - 191.5)) / (2 * np.pi) % 1
    sector_boundaries = np.cumsum(fractions or [1 / len(colors)] * len(colors))[:-1]
    sector_colors = np.uint8(colors)[np.searchsorted(sector_boundaries, angle_fractions)]
    return np.where(DISC_MASK[..., None], sector_colors, render_image(0 * DISC_MASK))


def compute_color_distance(first_color, second_color):
    return deltaE_cie76(rgb2lab(np.uint8(first_color)), rgb2lab(np.uint8(second_color)))


@pytest.mark.parametrize("angle_degrees", [0, 27, 110])
@pytest.mark.parametrize(
    ("curve", "expected_score"),
    [
        (CIRCLE, 0),
        (ELLIPSE, 0),
        (create_wavy_curve(4, 0.3), 0),
        (HALF_DISC, 1),
        (create_wavy_curve(3, 0.3), 1),
        (PARALLELOGRAM, 2),
    ],
    ids=["disc", "ellipse", "4 lobes", "half disc", "3 lobes", "parallelogram"],
)
def test_asymmetry_score_counts_axes_without_mirror_symmetry(curve, expected_score, angle_degrees):
    mask = draw_mask(curve, 100, angle_degrees, frame_size=FRAME_SIZE)
    assert measure_border(mask, render_image(mask))["asymmetry_score"] == expected_score


def test_shape_asymmetry_matches_pixel_count_of_mirrored_mask():
    mask = draw_mask(HALF_DISC, 200) > 0
    centroid_row = np.nonzero(mask)[0].mean()
    mirrored_mask = np.roll(mask[::-1], round(2 * centroid_row - len(mask) + 1), axis=0)
    measures = measure_border(mask)
    assert measures["asymmetry_shape_min"] == approx(0, abs=0.01)
    assert measures["asymmetry_shape_max"] == approx((mask & ~mirrored_mask).sum() / mask.sum(), abs=0.015)


def test_disc_with_two_colored_halves_is_asymmetric_about_one_axis():
    colors = [COLORS["light_brown"], COLORS["black"]]
    distance = compute_color_distance(*colors)
    measures = measure_border(DISC_MASK, render_sectors(colors))
    assert measures["asymmetry_score"] == 1
    assert measures["asymmetry_color_min"] < 0.15 * distance
    assert measures["asymmetry_color_max"] == approx(distance, rel=0.06)
    assert measures["color_variation"] == approx(distance / 2, rel=0.06)


def test_disc_with_three_colored_sectors_is_asymmetric_about_both_axes():
    image = render_sectors([COLORS[name] for name in ("red", "black", "light_brown")])
    assert measure_border(DISC_MASK, image)["asymmetry_score"] == 2


@pytest.mark.parametrize("name", COLORS)
def test_uniform_lesion_has_only_its_color(name):
    measures = measure_border(DISC_MASK, render_sectors([COLORS[name]]))
    assert (measures["color_count"], measures["asymmetry_score"]) == (1, 0)
    assert measures[f"color_{name}"] == approx(1)
    assert measures["color_variation"] == approx(0, abs=0.5)


@pytest.mark.parametrize("color_count", range(2, 7))
def test_color_count_and_fractions_match_rendered_sectors(color_count):
    names = list(COLORS)[-color_count:]
    measures = measure_border(DISC_MASK, render_sectors([COLORS[name] for name in names]))
    assert measures["color_count"] == color_count
    assert [measures[f"color_{name}"] for name in names] == approx([1 / color_count] * color_count, abs=0.04)


@pytest.mark.parametrize(("fraction", "expected_count"), [(0.025, 1), (0.09, 2)])
def test_color_count_requires_five_percent_of_the_area(fraction, expected_count):
    image = render_sectors([COLORS["red"], COLORS["dark_brown"]], [fraction, 1 - fraction])
    assert measure_border(DISC_MASK, image)["color_count"] == expected_count


def test_pale_skin_inside_the_mask_is_not_white():
    image = render_image(draw_mask(CIRCLE, 80, frame_size=FRAME_SIZE), skin_color=(240, 232, 230))
    assert measure_border(DISC_MASK, image)["color_white"] == 0


@pytest.mark.parametrize("curve", [CIRCLE, ELLIPSE, LOBED_CURVE], ids=["disc", "ellipse", "lobed"])
@pytest.mark.parametrize("radius", [25, 300])
def test_diameter_is_the_largest_distance_between_outline_points(curve, radius):
    expected = radius * pdist(np.column_stack((curve.real, curve.imag))[::4]).max()
    assert measure_border(draw_mask(curve, radius, angle_degrees=33))["diameter_px"] == approx(expected, abs=2)
