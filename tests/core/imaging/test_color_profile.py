"""Embedded ICC profiles."""

import struct

import numpy as np
import pytest
from PIL import ImageCms

from fmlp_core.imaging.color_profile import create_srgb_transform
from fmlp_core.imaging.decode import decode_image, decode_pixels
from tests.support.archive import encode_image, get_generated_lesion

PIXELS = get_generated_lesion(1)[0]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The XYZ coordinates of the primaries under D50, as in Apple's Display P3 profile, which has sRGB's transfer curve.
DISPLAY_P3_PRIMARIES = {
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}
LINEAR_SRGB_TO_DISPLAY_P3 = np.array([[0.82246, 0.17754, 0], [0.03319, 0.96681, 0], [0.01708, 0.07240, 0.91052]])


def create_display_p3_profile():
    """Return the sRGB profile with other primaries. Its description still says sRGB."""
    profile = bytearray(SRGB_PROFILE)
    for tag, coordinates in DISPLAY_P3_PRIMARIES.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 2**16) for value in coordinates))
    return bytes(profile)


def convert_to_display_p3(pixels):
    gamma_encoded_rgb = pixels / 255
    linear_rgb = np.where(
        gamma_encoded_rgb <= 0.04045, gamma_encoded_rgb / 12.92, ((gamma_encoded_rgb + 0.055) / 1.055) ** 2.4
    )
    linear_rgb = linear_rgb @ LINEAR_SRGB_TO_DISPLAY_P3.T
    gamma_encoded_rgb = np.where(linear_rgb <= 0.0031308, linear_rgb * 12.92, 1.055 * linear_rgb ** (1 / 2.4) - 0.055)
    return (gamma_encoded_rgb * 255).round().astype(np.uint8)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_display_p3_image_decodes_to_its_srgb_colors(image_format):
    options = {} if image_format == "TIFF" else {"quality": 98}
    expected_colors = decode_image(encode_image(PIXELS, image_format, **options)).pixels.mean(axis=(0, 1))

    def compute_color_error(**profile_option):
        data = encode_image(convert_to_display_p3(PIXELS), image_format, **options, **profile_option)
        return np.abs(decode_image(data).pixels.mean(axis=(0, 1)) - expected_colors).max()

    assert compute_color_error() > 4
    assert compute_color_error(icc_profile=create_display_p3_profile()) < 1


def test_large_image_is_downscaled_before_the_conversion():
    data = encode_image(np.zeros((768, 1024, 3), np.uint8), "PNG", icc_profile=create_display_p3_profile())
    decoded_image = decode_pixels(data)
    assert (decoded_image.pixels.shape, decoded_image.width, decoded_image.height) == ((192, 256, 3), 1024, 768)


@pytest.mark.parametrize("profile", [SRGB_PROFILE, b"not a profile", SRGB_PROFILE[:200]], ids=["srgb", "text", "cut"])
def test_srgb_or_invalid_profile_changes_nothing(profile):
    assert create_srgb_transform(profile) is None
    np.testing.assert_array_equal(decode_pixels(encode_image(PIXELS, "PNG", icc_profile=profile)).pixels, PIXELS)
