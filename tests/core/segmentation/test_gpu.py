"""`GpuSegmenter`. Tests that take `device` run on the CPU, and also on a GPU where there is one."""

import numpy as np
import pytest
import torch

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation.gpu import DEFAULT_BATCH_SIZE, GpuSegmenter, GpuSelfCheckError
from fmlp_core.segmentation.networks import convert_pixels_to_input, load_network
from fmlp_core.segmentation.weights import read_shipped_weights
from fmlp_core.synthetic import generate_lesion

GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")]
BATCH_SIZES = {"cpu": 4, "cuda": DEFAULT_BATCH_SIZE}  # a full batch takes seconds on a CPU
MIN_JACCARD = {"cpu": 0.999, "cuda": 0.99}  # a GPU computes in float16


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU_MARKS)])
def device(request):
    return request.param


@pytest.fixture
def segmenter(device):
    return GpuSegmenter(read_shipped_weights(), device, BATCH_SIZES[device])


@pytest.fixture(scope="module")
def pixels():
    size = (NETWORK_SIZE, NETWORK_SIZE)
    return np.stack([generate_lesion(seed, irregular=seed % 2 == 1, size=size)[0] for seed in range(6)])


@pytest.fixture(scope="module")
def expected_masks(pixels):
    """The masks from the plain float32 network on the CPU."""
    with torch.no_grad():
        return load_network()(convert_pixels_to_input(torch.tensor(pixels)))[:, 0].numpy() > 0


def compute_min_jaccard(logits, expected_masks):
    masks = logits > 0
    return ((masks & expected_masks).sum(axis=(1, 2)) / (masks | expected_masks).sum(axis=(1, 2))).min()


def predict_logits(segmenter, pixels):
    return np.stack([prediction.logits for prediction in segmenter.predict_batch(pixels)])


def intercept_logits(segmenter, transform):
    """Pass the logits of every forward pass through `transform`."""
    predict_outputs = segmenter._network.predict_outputs

    def predict_transformed_outputs(images):
        logits, *other_outputs = predict_outputs(images)
        return transform(logits), *other_outputs

    segmenter._network.predict_outputs = predict_transformed_outputs


def record_logits(segmenter):
    recorded_logits = []
    intercept_logits(segmenter, lambda logits: recorded_logits.append(logits) or logits)
    return recorded_logits


def limit_memory(segmenter, max_image_count):
    def raise_if_too_large(logits):
        if len(logits) > max_image_count:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return logits

    intercept_logits(segmenter, raise_if_too_large)


def test_masks_match_float32_cpu_masks(segmenter, pixels, expected_masks):
    logits = predict_logits(segmenter, pixels)
    assert (logits.shape, logits.dtype) == ((6, NETWORK_SIZE, NETWORK_SIZE), np.float16)
    assert compute_min_jaccard(logits, expected_masks) > MIN_JACCARD[segmenter.device]


def test_every_forward_pass_has_the_same_batch_size(segmenter, pixels):
    recorded_logits = record_logits(segmenter)
    for image_count in (1, segmenter.batch_size + 1):
        assert len(predict_logits(segmenter, np.repeat(pixels[:1], image_count, axis=0))) == image_count
    assert list(map(len, recorded_logits)) == [BATCH_SIZES[segmenter.device]] * 3


def test_logits_are_independent_of_the_rest_of_the_batch(segmenter, pixels):
    single_image_logits = np.concatenate([predict_logits(segmenter, image[None]) for image in pixels])
    # A full batch and a partial one, with the images at random indices.
    indices = np.random.default_rng(0).integers(len(pixels), size=segmenter.batch_size + 3)
    np.testing.assert_array_equal(predict_logits(segmenter, pixels[indices]), single_image_logits[indices])


def test_out_of_memory_error_halves_the_batch_size(segmenter, pixels, expected_masks):
    reduced_batch_size = segmenter.batch_size // 2
    limit_memory(segmenter, max_image_count=reduced_batch_size)
    assert compute_min_jaccard(predict_logits(segmenter, pixels), expected_masks) > MIN_JACCARD[segmenter.device]
    assert segmenter.batch_size == reduced_batch_size


def test_out_of_memory_error_for_a_single_image_is_raised(segmenter, pixels):
    limit_memory(segmenter, max_image_count=0)
    with pytest.raises(torch.OutOfMemoryError):
        predict_logits(segmenter, pixels)


def test_self_check_accepts_a_correct_device(segmenter):
    recorded_logits = record_logits(segmenter)
    segmenter.run_self_check()
    assert [logits.device.type for logits in recorded_logits] == [segmenter.device]


@pytest.mark.parametrize(
    ("transform", "expected_cause"),
    [
        pytest.param(lambda logits: logits.flip(-1), "disagree on", id="mirrored"),
        pytest.param(lambda logits: logits.roll(4, -1), "disagree on", id="shifted"),
        pytest.param(lambda logits: torch.cat([logits[:-1], -logits[-1:]]), "disagree on", id="last image wrong"),
        pytest.param(lambda logits: logits * torch.nan, "NaN or infinite", id="NaN"),
    ],
)
def test_self_check_rejects_wrong_logits(segmenter, transform, expected_cause):
    intercept_logits(segmenter, transform)
    with pytest.raises(GpuSelfCheckError, match=f"{expected_cause}.*--gpus 0"):
        segmenter.run_self_check()


def test_self_check_reports_the_cause_of_a_failed_forward_pass(segmenter):
    def raise_cuda_error(logits):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nDebugging advice")

    intercept_logits(segmenter, raise_cuda_error)
    with pytest.raises(GpuSelfCheckError, match=r"\(CUDA error: no kernel image is available .* the device\)"):
        segmenter.run_self_check()
