import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from fmlp_core import analyze
from fmlp_core.border.measures import measure_border
from fmlp_core.extraction import extract_features, find_lesion, segment_photographs
from fmlp_core.imaging.decode import decode_image
from fmlp_core.imaging.mask_files import decode_mask
from fmlp_core.imaging.masks import upsample_mask
from fmlp_core.imaging.photograph import locate_photograph
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.gpu import GpuSegmenter
from fmlp_core.segmentation.postprocess import extract_lesion
from fmlp_core.segmentation.scores import score_mask
from fmlp_core.segmentation.weights import read_shipped_weights
from tests.support.archive import encode_image, get_generated_lesion

SEGMENTER = CpuSegmenter(read_shipped_weights())


def segment_file(data):
    image = decode_image(data)
    return extract_lesion(SEGMENTER.predict_batch(image.pixels[None])[0], image.width, image.height)


def test_weights_are_under_15_megabytes():
    assert len(read_shipped_weights()) < 15e6


def test_generated_lesions_are_segmented_better_than_by_mirrored_masks():
    dice_scores, mirrored_dice_scores = [], []
    for image, reference in map(get_generated_lesion, range(10)):
        mask = upsample_mask(segment_file(encode_image(image)).mask, 320, 240)
        dice_scores.append(score_mask(mask, reference).dice)
        mirrored_dice_scores.append(score_mask(cv2.flip(mask, 1), reference).dice)
    assert np.mean(dice_scores) > 0.88 > np.mean(mirrored_dice_scores)


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (224, 172, 150), (110, 75, 55)])
@pytest.mark.parametrize("noise_amplitude", [0, 6, 60])
def test_uniform_or_noisy_frame_has_no_lesion(color, noise_amplitude):
    frame = np.random.default_rng(0).normal(color, noise_amplitude, (480, 640, 3)).clip(0, 255).astype(np.uint8)
    assert segment_file(encode_image(frame)) is None


def is_accepted(lesion):
    return lesion is not None and not lesion.low_confidence


@pytest.mark.parametrize(
    "name", ["astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "page", "rocket"]
)
def test_photograph_without_skin_has_no_lesion_or_low_quality(name):
    assert not is_accepted(segment_file(encode_image(getattr(skimage.data, name)())))


def test_generated_lesions_have_high_quality():
    assert all(is_accepted(segment_file(encode_image(get_generated_lesion(seed)[0]))) for seed in range(100, 110))


@pytest.mark.parametrize("color", [(15, 12, 14), (70, 80, 100), (110, 110, 115), (170, 30, 45), (50, 70, 120)])
@pytest.mark.parametrize("center_x", [160, 20], ids=["centered", "truncated"])
def test_lesion_of_other_color_is_segmented(color, center_x):
    mask = cv2.ellipse(np.zeros((240, 320), np.uint8), (center_x, 120), (110, 80), 15, 0, 360, 1, cv2.FILLED)
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 4)[..., None]
    texture = cv2.resize(np.random.default_rng(0).normal(0, 6, (40, 50)), (320, 240))[..., None]
    image = (alpha * color + (1 - alpha) * (215, 175, 160) + texture).clip(0, 255).astype(np.uint8)
    assert score_mask(upsample_mask(segment_file(encode_image(image)).mask, 320, 240), mask).jaccard > 0.85


def segment_bare_skin(directory):
    """Segment the strips to the left and right of lesions that do not overlap them, up to about 150."""
    lesions = []
    for path in sorted((directory / "masks").iterdir()):
        mask = Image.open(path)
        (width, height), (left, _, right, _) = mask.size, mask.getbbox()
        starts = [width // 20] * (left > width // 3) + [width * 3 // 4] * (right < 0.72 * width)
        for start in starts:
            image = Image.open(directory / "images" / path.name.replace("_segmentation.png", ".jpg"))
            strip = image.crop((start, height // 3, start + width // 5, height * 2 // 3))
            lesions.append(segment_file(encode_image(strip, quality=92)))
        if len(lesions) >= 150:
            break
    assert len(lesions) >= 35
    return lesions


def test_at_most_a_tenth_of_real_bare_skin_gets_an_outline(real_data_directory):
    assert np.mean([lesion is not None for lesion in segment_bare_skin(real_data_directory / "ham10000")]) <= 0.1


def test_at_most_a_tenth_of_magnified_bare_skin_gets_an_unflagged_outline(real_data_directory):
    assert np.mean(list(map(is_accepted, segment_bare_skin(real_data_directory / "fullsize")))) <= 0.1


def test_fast_path_matches_full_decoding_with_torch(real_data_directory):
    float_segmenter = GpuSegmenter(read_shipped_weights(), "cpu", batch_size=1)
    jaccard_differences, measure_differences = [], []
    for path in sorted((real_data_directory / "fullsize/images").iterdir())[2::3]:
        image, analysis = Image.open(path), analyze(path)
        photograph = locate_photograph(np.asarray(image))
        torch_lesion = find_lesion(photograph, segment_photographs([photograph], float_segmenter)[0])
        reference = decode_mask((real_data_directory / f"fullsize/masks/{path.stem}_segmentation.png").read_bytes())
        torch_jaccard = score_mask(upsample_mask(torch_lesion.mask, *image.size), reference).jaccard
        jaccard_differences.append(score_mask(analysis.mask, reference).jaccard - torch_jaccard)
        measures = extract_features(photograph, torch_lesion).measures
        if not measures.reason:
            names = ("fractal_dimension", "convexity")
            measure_differences.append([analysis.measures[name] - measures[name] for name in names])
    assert np.mean(jaccard_differences) > -0.003
    assert np.abs(measure_differences).mean(axis=0).max() < 0.003


def test_measures_are_invariant_to_resolution_from_a_third_of_a_megapixel_to_35():
    image = Image.fromarray(get_generated_lesion(1, (1280, 960))[0])
    files = [encode_image(image.resize(size), quality=92) for size in ((640, 480), (6840, 5130))]
    files.append(encode_image(image, "PNG"))
    results = [measure_border(segment_file(data).mask, decode_image(data).pixels) for data in files]
    for name, tolerance in {"fractal_dimension": 0.01, "convexity": 0.01, "area_fraction": 0.005}.items():
        assert np.ptp([measures[name] for measures in results]) < tolerance
