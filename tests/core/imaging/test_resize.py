"""Resizing without aliasing."""

import numpy as np
import pytest

from fmlp_core.imaging.resize import resize_image


@pytest.mark.parametrize("height", [16, 32, 64])
def test_downsampled_width_is_area_averaged_for_any_output_height(height):
    stripes = np.tile(np.array([200, 0, 0, 0, 0], np.uint8), (32, 20))  # bilinear sampling would miss every stripe
    np.testing.assert_array_equal(resize_image(stripes, 20, height), np.full((height, 20), 40))
