"""The encodings of mask files."""

import cv2
import numpy as np
import pytest
from PIL import Image

from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.mask_files import decode_mask
from tests.support.archive import encode_image, get_generated_lesion

PIXELS, MASK = get_generated_lesion(1)
ERODED_MASK = cv2.erode(MASK, np.ones((15, 15), np.uint8))


def colorize_labels(labels, *colors):
    return np.array(colors, np.uint8)[labels]


def create_palette_image(labels, *colors):
    image = Image.fromarray(labels).convert("P")
    image.putpalette(np.ravel(colors).tolist())
    return image


ENCODINGS = {
    "0 and 1": MASK,
    "0 and 255": MASK * 255,
    "1 and 2": MASK + 1,
    "1-bit": MASK.astype(bool),
    "16-bit": MASK.astype(np.uint16),
    "palette": create_palette_image(MASK, (0, 0, 0), (128, 0, 0)),
    "label in the red channel": colorize_labels(MASK, (0, 0, 0), (1, 0, 0)),
    "white on black": colorize_labels(MASK, (0, 0, 0), (255, 255, 255)),
    "black on white": 255 - MASK * 255,
    "red on white": colorize_labels(MASK, (255, 255, 255), (255, 0, 0)),
    "yellow on purple": colorize_labels(MASK, (68, 1, 84, 255), (253, 231, 37, 255)),
    "black on transparent": colorize_labels(MASK, (0, 0, 0, 0), (0, 0, 0, 255)),
    "white on transparent": colorize_labels(MASK, (255, 255, 255, 0), (255, 255, 255, 255)),
    "translucent red": colorize_labels(MASK, (0, 0, 0, 0), (255, 0, 0, 100)),
    "transparent on black": colorize_labels(MASK, (0, 0, 0, 255), (0, 0, 0, 0)),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_lossless_encoding_decodes_to_the_same_mask(encoding):
    np.testing.assert_array_equal(decode_mask(encode_image(ENCODINGS[encoding], "PNG")), MASK)


@pytest.mark.parametrize("gray", [MASK * 255, 255 - MASK * 255], ids=["white on black", "black on white"])
def test_jpeg_artifacts_are_removed(gray):
    np.testing.assert_array_equal(decode_mask(encode_image(gray, quality=80)), MASK)


@pytest.mark.parametrize("scale", [0.25, 0.5, 2, 4])
@pytest.mark.parametrize("resampling", [Image.Resampling.BILINEAR, Image.Resampling.BOX, Image.Resampling.LANCZOS])
def test_antialiased_edge_is_thresholded(scale, resampling):
    resized_mask = Image.fromarray(MASK * 255).resize((int(320 * scale), int(240 * scale)), resampling)
    np.testing.assert_array_equal(decode_mask(encode_image(resized_mask, "PNG")), np.asarray(resized_mask) > 127)


def test_probability_map_is_thresholded():
    probabilities = cv2.GaussianBlur(MASK * 255, (0, 0), 6)
    np.testing.assert_array_equal(decode_mask(encode_image(probabilities, "PNG")), probabilities > 127)


@pytest.mark.parametrize(
    ("image", "image_format"),
    [
        (MASK + ERODED_MASK, "PNG"),
        (colorize_labels(MASK + ERODED_MASK, 0, 255, 1), "PNG"),
        (colorize_labels(MASK + ERODED_MASK, 0, 128, 255), "JPEG"),
        (create_palette_image(MASK + ERODED_MASK, (0, 0, 0), (128, 0, 0), (0, 128, 0)), "PNG"),
        (colorize_labels(MASK + ERODED_MASK, (0, 0, 0, 0), (255, 0, 0, 255), (0, 255, 0, 255)), "PNG"),
    ],
    ids=["labels", "label with a void outline", "jpeg", "palette", "colors on transparent"],
)
def test_several_classes_are_rejected(image, image_format):
    with pytest.raises(InvalidImageError, match=r"^bad mask: it has several classes \(gray levels 0, "):
        decode_mask(encode_image(image, image_format))


def test_photograph_is_rejected():
    with pytest.raises(InvalidImageError, match=r"^bad mask: "):
        decode_mask(encode_image(PIXELS))


@pytest.mark.parametrize(("center", "radius"), [((160, 120), 180), ((100, 80), 235), ((0, 120), 170), ((0, 0), 90)])
def test_lesion_that_reaches_the_frame_is_not_inverted(center, radius):
    mask = cv2.circle(np.zeros((240, 320), np.uint8), center, radius, 1, cv2.FILLED)
    np.testing.assert_array_equal(decode_mask(encode_image(mask * 255, "PNG")), mask)


def test_lesion_that_covers_most_of_the_frame_is_not_inverted():
    mask = cv2.ellipse(np.ones((240, 320), np.uint8), (160, 0), (120, 15), 0, 0, 360, 0, cv2.FILLED)
    np.testing.assert_array_equal(decode_mask(encode_image(mask * 255, "PNG")), mask)


def test_inverted_mask_at_the_frame_is_decoded_if_central_and_rejected_if_peripheral():
    central_mask, peripheral_mask = (
        cv2.circle(np.zeros((240, 320), np.uint8), center, radius, 1, cv2.FILLED)
        for center, radius in (((160, 120), 140), ((20, 120), 60))
    )
    np.testing.assert_array_equal(decode_mask(encode_image(255 - central_mask * 255, "PNG")), central_mask)
    with pytest.raises(InvalidImageError, match=r"^bad mask: its colors may be inverted"):
        decode_mask(encode_image(255 - peripheral_mask * 255, "PNG"))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_blank_file_is_an_empty_mask(mode):
    assert not decode_mask(encode_image(Image.new(mode, (32, 32)), "PNG")).any()
