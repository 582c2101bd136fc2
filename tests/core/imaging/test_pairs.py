"""Decoding of an image together with its mask."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from fmlp_core.imaging.errors import ErrorKind, InvalidImageError
from fmlp_core.imaging.pairs import decode_image_with_mask, decode_matching_mask
from tests.support.archive import encode_image, get_generated_lesion

PIXELS, MASK = get_generated_lesion(1, (320, 240))
EXIF_ROTATE_CLOCKWISE = 6


def encode_with_exif_rotation(pixels):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_CLOCKWISE
    return encode_image(pixels, exif=exif)


@pytest.mark.parametrize(
    ("image_bytes", "expected_size", "mask"),
    [
        (encode_image(PIXELS), (320, 240), MASK),
        (encode_image(PIXELS), (320, 240), MASK[::2, ::2]),
        (encode_image(PIXELS[:, :240]), (240, 240), MASK[:, :240]),
        (encode_with_exif_rotation(PIXELS), (240, 320), np.rot90(MASK, -1)),
    ],
    ids=["same size", "smaller mask", "square", "mask drawn after EXIF rotation"],
)
def test_valid_pair_keeps_mask_at_its_own_size(image_bytes, expected_size, mask):
    pair = decode_image_with_mask(image_bytes, encode_image(mask * 255, "PNG"))
    assert (pair.image.width, pair.image.height) == expected_size
    np.testing.assert_array_equal(pair.mask, mask)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_mask_drawn_without_exif_rotation_is_rejected_at_any_resolution(step):
    with pytest.raises(InvalidImageError, match=r"^bad mask: it is sideways") as raised:
        decode_image_with_mask(encode_with_exif_rotation(PIXELS), encode_image(MASK[::step, ::step] * 255, "PNG"))
    assert raised.value.image_size == (240, 320)


def test_undecodable_mask_is_reported_as_bad_mask():
    with pytest.raises(InvalidImageError, match=r"^bad mask: empty: the file has no bytes$") as raised:
        decode_image_with_mask(encode_image(PIXELS), b"")
    assert raised.value.image_size == (320, 240)


def test_image_error_takes_precedence_over_mask_error():
    with pytest.raises(InvalidImageError) as raised:
        decode_image_with_mask(b"text", b"")
    assert (raised.value.kind, raised.value.image_size) == (ErrorKind.NOT_AN_IMAGE, None)


def encode_resized_mask(size):
    return encode_image(Image.fromarray(MASK * 255).resize(size, Image.Resampling.NEAREST), "PNG")


@pytest.mark.parametrize(
    ("mask_size", "image_size"),
    [((256, 256), (600, 450)), ((299, 299), (600, 450)), ((512, 512), (512, 384)), ((64, 43), (3008, 2000))],
)
def test_square_network_size_and_rounded_aspect_ratio_are_accepted(mask_size, image_size):
    assert decode_matching_mask(encode_resized_mask(mask_size), *image_size).shape == mask_size[::-1]


@pytest.mark.parametrize("mask_size", [(400, 450), (600, 400), (450, 450), (600, 600)])
def test_cropped_or_padded_mask_is_rejected_with_both_sizes(mask_size):
    expected_message = r"^bad mask: it has other proportions.*mask {}×{}, upright image 600×450".format(*mask_size)
    with pytest.raises(InvalidImageError, match=expected_message):
        decode_matching_mask(encode_resized_mask(mask_size), 600, 450)
