import cv2
import numpy as np
import pytest

from fmlp_core.segmentation.augmentation import augment_pair, is_hand_traced, is_low_contrast


@pytest.fixture(scope="module")
def variants():
    """400 variants of a brown rectangle on pale skin."""
    mask = np.zeros((256, 256), np.uint8)
    mask[80:140, 110:200] = 255
    image = np.where(mask[..., None], [110, 70, 50], [225, 190, 175]).astype(np.uint8)
    image.flags.writeable = mask.flags.writeable = False
    rng = np.random.default_rng(0)
    return [augment_pair(image, mask, rng) for _ in range(400)]


def test_augmented_mask_stays_aligned_and_is_sometimes_empty(variants):
    jaccards = []
    for image, mask in variants:
        is_dark = cv2.threshold(np.ascontiguousarray(image[..., 1]), 0, 1, cv2.THRESH_OTSU)[1] == 0
        if (is_lesion := mask > 127).any():
            jaccards.append((is_dark & is_lesion).sum() / (is_dark | is_lesion).sum())
    assert np.median(jaccards) > 0.95
    assert 0.83 < len(jaccards) / len(variants) < 0.95


def test_variants_include_blue_gray_truncated_and_frame_filling_lesions(variants):
    lesions = [(image, mask > 127) for image, mask in variants if mask.max() > 127]
    red, green, blue = np.transpose([image[mask].mean(0) for image, mask in lesions])
    assert np.mean(blue > red) > 0.02
    assert np.mean((red == green) & (green == blue)) > 0.02
    assert np.mean([mask[[0, -1]].any() or mask[:, [0, -1]].any() for _, mask in lesions]) > 0.15
    assert np.mean([mask.mean() > 0.6 for _, mask in lesions]) > 0.02


def test_polygon_is_hand_traced_and_flood_fill_is_not():
    polygon = cv2.fillPoly(
        np.zeros((256, 256), np.uint8), [cv2.ellipse2Poly((128, 128), (90, 60), 20, 0, 360, 30)], 255
    )
    noisy_edge = cv2.GaussianBlur(polygon, (0, 0), 4) + np.random.default_rng(0).normal(0, 40, polygon.shape)
    assert is_hand_traced(polygon)
    assert not is_hand_traced(np.where(noisy_edge > 127, 255, 0).astype(np.uint8))


@pytest.mark.parametrize(
    ("blue_level", "side", "expected"), [(130, 60, True), (200, 60, True), (90, 60, False), (130, 256, False)]
)
def test_low_contrast_is_relative_to_surrounding_skin(blue_level, side, expected):
    image, mask = np.full((256, 256, 3), 150, np.uint8), np.zeros((256, 256), np.uint8)
    image[:side, :side, 2], mask[:side, :side] = blue_level, 255
    assert is_low_contrast(image, mask) == expected
