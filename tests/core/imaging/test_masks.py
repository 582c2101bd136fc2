"""Compact masks: conversion from given masks, storage and upsampling."""

import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from fmlp_core.imaging.masks import extract_lesion_from_mask, pack_mask, unpack_mask, upsample_mask


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=30), elements=st.integers(0, 1)))
def test_packed_mask_round_trips_and_opens_in_pillow(mask):
    data = pack_mask(mask)
    np.testing.assert_array_equal(unpack_mask(data), mask)
    np.testing.assert_array_equal(np.asarray(Image.open(io.BytesIO(data))), mask.astype(bool))


def test_given_mask_is_resized_to_image_aspect_ratio():
    mask = np.zeros((128, 512), np.uint8)
    mask[:32, :256] = 1
    expected = np.zeros((256, 512), np.uint8)
    expected[:64, :256] = 1
    lesion = extract_lesion_from_mask(mask, width=2000, height=1000)
    np.testing.assert_array_equal(lesion.mask, expected)
    assert lesion.confidence is None
    assert not (lesion.several_components or lesion.tiny or lesion.low_confidence)


def test_empty_given_mask_has_no_lesion():
    assert extract_lesion_from_mask(np.zeros((50, 50), np.uint8), 50, 50) is None


def test_upsampled_disc_is_round_within_half_a_source_pixel():
    y, x = np.indices((512, 512))
    disc = (np.hypot(x - 255.5, y - 255.5) < 100).astype(np.uint8)
    contour = cv2.findContours(upsample_mask(disc, 4096, 4096), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0]
    assert np.abs(np.hypot(*(contour - 2047.5).T) - 800).max() < 4
    # An 8-connected circle has 4√2 R pixels; a staircase of source pixels would have 8 R.
    assert len(contour) == pytest.approx(4 * np.sqrt(2) * 800, rel=0.01)
