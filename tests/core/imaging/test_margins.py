"""Detection of the photograph inside a margin. Images without a margin are not cropped."""

import cv2
import numpy as np
import pytest
import simplejpeg

from fmlp_core.imaging.margins import find_photograph_region
from fmlp_core.imaging.photograph import decode_photograph, locate_photograph
from tests.core.border.shapes import CIRCLE, LOBED_CURVE, draw_mask, render_image
from tests.support.archive import encode_image, get_generated_lesion
from tests.support.margins import MARGINS, add_border

SIZE = WIDTH, HEIGHT = (320, 240)
IMAGE, MASK = get_generated_lesion(1)
FULL_IMAGE_REGION = (0, 0, *SIZE)


def recompress_image(image, quality):
    return simplejpeg.decode_jpeg(encode_image(image, quality=quality))


def replace_pixels(mask, color):
    return np.where(mask[..., None], np.uint8(color), IMAGE)


@pytest.mark.parametrize("name", MARGINS)
def test_region_is_exact_in_lossless_image(name):
    image, (left, top) = MARGINS[name](IMAGE)
    assert find_photograph_region(image) == (left, top, left + WIDTH, top + HEIGHT)


@pytest.mark.parametrize("name", [name for name in MARGINS if name != "thin"])
def test_region_is_within_two_pixels_in_jpeg(name):
    image, (left, top) = MARGINS[name](IMAGE)
    expected = (left, top, left + WIDTH, top + HEIGHT)
    assert find_photograph_region(recompress_image(image, 75)) == pytest.approx(expected, abs=2)


def test_photograph_may_contain_the_margin_color():
    overexposed_image = replace_pixels(draw_mask(CIRCLE, 70, offset=-160, frame_size=SIZE), (255, 255, 255))
    assert find_photograph_region(add_border(overexposed_image, (255, 255, 255))[0]) == (
        80,
        50,
        80 + WIDTH,
        50 + HEIGHT,
    )


def test_circular_field_has_the_same_region_with_and_without_black_margin():
    image = IMAGE * draw_mask(CIRCLE, 135, frame_size=SIZE)[..., None]
    region = find_photograph_region(image)
    assert region == pytest.approx((25, 0, 295, HEIGHT), abs=5)
    assert np.subtract(find_photograph_region(add_border(image, (0, 0, 0))[0]), (80, 50) * 2) == pytest.approx(region)


@pytest.mark.parametrize(
    "image",
    [
        render_image(draw_mask(LOBED_CURVE, 70, frame_size=SIZE)),
        render_image(np.pad(np.ones((100, 120)), ((70,), (100,)))),
        replace_pixels(1 - MASK, (255, 255, 255)),
        replace_pixels(draw_mask(CIRCLE, 130, frame_size=SIZE), (0, 0, 0)),
        IMAGE * draw_mask(CIRCLE, 180, frame_size=SIZE)[..., None],
        np.broadcast_to(np.linspace(170, 200, WIDTH).astype(np.uint8)[:, None], (HEIGHT, WIDTH, 3)).copy(),
        np.zeros((HEIGHT, WIDTH, 3), np.uint8),
        cv2.line(recompress_image(cv2.GaussianBlur(IMAGE, (0, 0), 2), 60), (260, 0), (260, HEIGHT), (0, 0, 0), 2),
    ],
    ids=[
        "uniform skin",
        "drawn rectangle",
        "overexposed skin",
        "black lesion that divides the skin",
        "black corners",
        "gradient",
        "blank",
        "straight hair on smooth skin",
    ],
)
def test_uniform_area_inside_photograph_is_not_cropped(image):
    assert find_photograph_region(image) == FULL_IMAGE_REGION


@pytest.mark.parametrize("seed", range(12))
def test_smooth_or_gray_photograph_is_not_cropped(seed):
    image = cv2.GaussianBlur(get_generated_lesion(seed)[0], (0, 0), 2)
    gray_image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    for variant in (image, gray_image, recompress_image(image, 40), recompress_image(gray_image, 40)):
        assert find_photograph_region(variant) == FULL_IMAGE_REGION


def test_small_photograph_in_large_jpeg_is_decoded_at_network_resolution():
    image = IMAGE.copy()
    image[:, ::4] //= 2  # stripes that decoding at an eighth of the size would remove
    large_image, _ = add_border(image, (255, 255, 255), 1000, 800, 1000, 800)
    photograph = decode_photograph(encode_image(large_image, quality=98))
    assert photograph[1:] == (2320, 1840, (1000, 800, 1320, 1040))
    assert np.abs(photograph.pixels.astype(int) - locate_photograph(image).pixels).mean() < 3


def test_masks_map_between_photograph_and_whole_image():
    photograph = locate_photograph(add_border(IMAGE, (0, 0, 0), 96, 72, 96, 72)[0])  # 512 × 384, the compact size
    whole_mask = np.pad(MASK, ((72,), (96,)))
    np.testing.assert_array_equal(photograph.pad_mask(MASK), whole_mask)
    cropped_mask = photograph.crop_mask(whole_mask)
    assert cropped_mask.shape == (384, 512)
    assert np.mean(cropped_mask != cv2.resize(MASK, (512, 384), interpolation=cv2.INTER_NEAREST_EXACT)) < 0.004


def test_phone_photographs_are_not_cropped(real_data_directory):
    paths = sorted((real_data_directory / "pad-ufes-20/images").iterdir())
    assert paths
    for path in paths:
        assert not decode_photograph(path.read_bytes()).has_margin, path.name
