"""Conversion of logits to a compact mask and its flags."""

import numpy as np
import pytest

from fmlp_core.segmentation.postprocess import extract_lesion
from fmlp_core.segmentation.prediction import Prediction


def extract_lesion_from_logits(logits, width, height):
    return extract_lesion(Prediction(logits), width, height)


def create_disc_logits(radius, center_x=127.5, center_y=127.5):
    """Return the signed distance to a circle on a 256 × 256 grid, positive inside."""
    y, x = np.indices((256, 256))
    return radius - np.hypot(x - center_x, y - center_y)


def test_mask_has_image_aspect_ratio_and_lesion_position():
    lesion = extract_lesion_from_logits(create_disc_logits(64, center_x=79.5, center_y=159.5), 1600, 900)
    assert lesion.mask.shape == (288, 512)
    assert lesion.mask.mean() == pytest.approx(np.pi / 16, rel=0.01)
    assert np.argwhere(lesion.mask).mean(axis=0) == pytest.approx((179.5, 159.5), abs=0.1)
    assert not (lesion.several_components or lesion.tiny or lesion.low_confidence)


def test_holes_are_filled_and_second_component_is_flagged():
    ring_logits = np.minimum(create_disc_logits(60, 80, 80), -create_disc_logits(20, 80, 80))
    lesion = extract_lesion_from_logits(np.maximum(ring_logits, create_disc_logits(30, 200, 200)), 256, 256)
    assert lesion.several_components
    assert lesion.mask.mean() == pytest.approx(np.pi * 60**2 / 256**2, rel=0.01)


@pytest.mark.parametrize(
    "logits",
    [create_disc_logits(-1), create_disc_logits(2) * 10, create_disc_logits(60) / 20],
    ids=["all negative", "below minimum area", "below minimum confidence"],
)
def test_no_lesion_is_returned(logits):
    assert extract_lesion_from_logits(logits, 256, 256) is None


def test_small_lesion_is_flagged_tiny():
    assert extract_lesion_from_logits(create_disc_logits(8), 256, 256).tiny


def test_confidence_is_area_ratio_of_two_probability_levels():
    lesion = extract_lesion_from_logits(create_disc_logits(60) / 10, 256, 256)
    inner_radius, outer_radius = 60 - 10 * np.log(3), 60 + 10 * np.log(3)  # at probabilities 0.75 and 0.25
    assert lesion.confidence == pytest.approx((inner_radius / outer_radius) ** 2, abs=0.01)
    assert lesion.low_confidence


@pytest.mark.parametrize(
    ("logit_scale", "mask_quality", "expected"), [(1, 0.5, True), (0.1, 0.9, False), (0.05, 0.2, True)]
)
def test_mask_quality_overrides_confidence_in_low_confidence(logit_scale, mask_quality, expected):
    lesion = extract_lesion(Prediction(create_disc_logits(60) * logit_scale, mask_quality), 256, 256)
    assert (lesion.mask_quality, lesion.low_confidence) == (mask_quality, expected)
