"""The pigment measures on images with a known density."""

import cv2
import numpy as np
import pytest
from pytest import approx
from scipy.special import erf

from fmlp_core import measure_border
from fmlp_core.border.measures import FEATURE_SETS, MEASURES, build_feature_matrix
from fmlp_core.synthetic import generate_lesion
from tests.core.border.shapes import CIRCLE, FRAME_SIZE, create_wavy_curve, draw_mask, render_image
from tests.core.border.unclipped import compute_unclipped_measures

RADIUS = 100
DISC_MASK = draw_mask(CIRCLE, RADIUS, frame_size=FRAME_SIZE)
PIGMENT_MEASURES = ["cutoff_steepness", "b_score", "pigment_solidity", "pigment_waviness", "pigment_variation"]
COLOR_MEASURES = [measure.name for measure in MEASURES if "color" in measure.name or measure.name == "asymmetry_score"]


def blur_mask(mask, sigma):
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma)


@pytest.mark.parametrize("abrupt_sector_count", range(9))
def test_b_score_counts_abrupt_sectors(abrupt_sector_count):
    y, x = np.mgrid[:384, :512]
    points = x - 255.5 + 1j * (y - 191.5)
    ellipse_mask = np.abs(points.real / 1.1 + 1j * points.imag) < RADIUS  # its major axis aligns the sectors with x
    is_abrupt = np.angle(points) % (2 * np.pi) < abrupt_sector_count * np.pi / 4
    image = render_image(np.where(is_abrupt, ellipse_mask, blur_mask(ellipse_mask, 16)))
    assert compute_unclipped_measures(ellipse_mask, image)["b_score"] == abrupt_sector_count


@pytest.mark.parametrize("sigma", [4, 8, 14])
def test_cutoff_steepness_matches_closed_form_for_gaussian_edge(sigma):
    density = blur_mask(DISC_MASK, sigma)
    total_sigma = np.hypot(sigma, RADIUS * 1.35 / 32)  # includes the blur and resampling of the patch
    expected = erf(RADIUS / 16 / total_sigma / np.sqrt(2)) / density[DISC_MASK > 0].mean()
    measures = compute_unclipped_measures(DISC_MASK, render_image(density))
    assert measures["cutoff_steepness"] == approx(expected, rel=0.08)


def test_uniform_disc_has_regular_pigment_outline():
    measures = compute_unclipped_measures(DISC_MASK, render_image(DISC_MASK))
    assert measures["pigment_solidity"] == approx(1, abs=0.01)
    assert measures["pigment_waviness"] == approx(0, abs=0.005)


def test_irregular_pigment_is_measured_inside_regular_mask():
    pigment_mask = draw_mask(create_wavy_curve(7, 0.15), 87, frame_size=FRAME_SIZE)
    measures = compute_unclipped_measures(DISC_MASK, render_image(pigment_mask))
    assert measures["pigment_solidity"] == approx(measure_border(pigment_mask)["solidity"], abs=0.025)
    assert measures["pigment_waviness"] == approx(0.15 / np.sqrt(2), abs=0.02)


def test_pigment_variation_is_relative_to_mean_density():
    density = DISC_MASK * np.where(np.arange(512) < 256, 1, 1 / 3)  # mean 2/3, standard deviation 1/3
    assert compute_unclipped_measures(DISC_MASK, render_image(density))["pigment_variation"] == approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("skin_color", "lesion_color"),
    [((110, 75, 55), (50, 30, 25)), ((200, 190, 180), (225, 160, 165)), ((120, 90, 70), (210, 190, 180))],
    ids=["dark skin", "pink lesion", "pale lesion"],
)
def test_measures_are_invariant_to_skin_and_lesion_color(skin_color, lesion_color):
    mask = draw_mask(create_wavy_curve(5, 0.12), RADIUS, frame_size=FRAME_SIZE)
    density = blur_mask(mask, 4)
    expected = compute_unclipped_measures(mask, render_image(density))
    actual = compute_unclipped_measures(mask, render_image(density, skin_color, lesion_color))
    for name in PIGMENT_MEASURES:
        assert actual[name] == approx(expected[name], abs=0.02), name


@pytest.mark.parametrize("seed", range(4))
def test_features_are_robust_to_jpeg_rotation_flip_and_resizing(seed):
    image, mask = generate_lesion(seed, irregular=True)
    compressed_image = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_COLOR)
    variants = [(mask, compressed_image), (np.rot90(mask), np.rot90(image)), (mask[::-1], image[::-1])]
    variants += [(mask, cv2.resize(image, size)) for size in ((256, 256), (2000, 1500))]
    expected = build_feature_matrix(measure_border(mask, image), FEATURE_SETS["full"])
    for variant in variants:  # the features are logarithms, so 0.15 is about 15%
        assert build_feature_matrix(measure_border(*variant), FEATURE_SETS["full"]) == approx(expected, abs=0.15)


@pytest.mark.parametrize(
    ("image", "expected_reason", "expected_names"),
    [
        (None, "the pigment measures need the image", PIGMENT_MEASURES + COLOR_MEASURES),
        (render_image(0 * DISC_MASK), "the lesion has the colour of the surrounding skin", PIGMENT_MEASURES),
    ],
)
def test_only_pigment_measures_are_null_without_contrast(image, expected_reason, expected_names):
    measures = measure_border(DISC_MASK, image)
    assert [name for name, value in measures.items() if value is None] == expected_names
    assert measures.reason == expected_reason
