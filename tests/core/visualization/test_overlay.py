"""Mask outlines drawn on images."""

import numpy as np
import pytest

from fmlp_core.visualization.overlay import draw_outline


def test_outline_is_scaled_to_image_and_drawn_on_a_copy():
    image = np.zeros((100, 100, 3), np.uint8)
    mask = np.zeros((200, 400), np.uint8)
    mask[20:100, 200:360] = 1
    outlined_image = draw_outline(image, mask, color=(255, 0, 0))
    line_pixels = np.argwhere(outlined_image[..., 0] > 100)
    assert line_pixels.min(axis=0) == pytest.approx((10, 50), abs=1)
    assert line_pixels.max(axis=0) == pytest.approx((49, 89), abs=1)
    assert not outlined_image[15:45, 55:85].any()
    assert not outlined_image[..., 1:].any()
    assert not image.any()
