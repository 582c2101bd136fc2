import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from fmlp_core import load_network
from fmlp_core.imaging.decode import decode_image
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.embedding import decode_embeddings
from fmlp_core.segmentation.export import serialize_network
from fmlp_core.segmentation.gpu import GpuSegmenter
from fmlp_core.segmentation.networks import convert_pixels_to_input, create_network, deserialize_network
from fmlp_core.segmentation.weights import InvalidSegmenterError, SegmenterFile, read_shipped_weights
from tests.support.archive import encode_image, get_generated_lesion

IMAGES = [get_generated_lesion(seed)[0] for seed in range(5)]
# The lesion fills enough of each close-up for the second pass to be skipped.
CLOSE_UPS = [image[50:-50, 80:-80] for image in IMAGES[:2]]
PIXELS = np.stack([decode_image(encode_image(image)).pixels for image in IMAGES + CLOSE_UPS])


def predict_with_torch(network, pixels):
    with torch.no_grad():
        return network(convert_pixels_to_input(torch.tensor(pixels)))[:, 0].numpy()


def predict_on_cpu(weights, pixels=PIXELS):
    return np.stack([prediction.logits for prediction in CpuSegmenter(weights).predict_batch(pixels)])


def compute_jaccard(first_logits, second_logits):
    return ((first_logits > 0) & (second_logits > 0)).sum() / ((first_logits > 0) | (second_logits > 0)).sum()


@pytest.fixture(scope="module")
def reference_logits():
    return predict_with_torch(load_network(), PIXELS)


def test_float_graph_matches_torch(reference_logits):
    weights = replace(SegmenterFile.deserialize(read_shipped_weights()), int8_graph=b"").serialize()
    np.testing.assert_allclose(predict_on_cpu(weights), reference_logits, atol=2e-3)


def test_int8_outputs_are_close_to_torch_outputs(reference_logits):
    assert SegmenterFile.deserialize(read_shipped_weights()).int8_graph
    logits, qualities, embeddings = zip(*CpuSegmenter(read_shipped_weights()).predict_batch(PIXELS), strict=True)
    _, expected_qualities, expected_embeddings = zip(
        *GpuSegmenter(read_shipped_weights(), "cpu", len(PIXELS)).predict_batch(PIXELS), strict=True
    )
    assert compute_jaccard(np.stack(logits), reference_logits) > 0.99
    assert qualities == pytest.approx(expected_qualities, abs=0.02)
    actual, expected = decode_embeddings(embeddings), decode_embeddings(expected_embeddings)
    distances = np.linalg.norm(actual[:, None] - expected, axis=2)
    assert distances.diagonal().max() < 0.5 * distances[~np.eye(len(PIXELS), dtype=bool)].min()


@pytest.mark.parametrize(("image_index", "expected_pass_count"), [(0, 2), (-1, 1)])
def test_int8_graph_runs_second_pass_only_for_small_lesion(tmp_path, image_index, expected_pass_count):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(SegmenterFile.deserialize(read_shipped_weights()).int8_graph, options)
    session.run(None, {"pixels": PIXELS[None, image_index]})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["args"].get("op_name") for event in events].count("DepthToSpace") == expected_pass_count


def test_untrained_network_does_not_reject_images():
    assert predict_with_torch(create_network("mobile").eval(), PIXELS[:1]).std() > 0


def test_frozen_stages_do_not_change_in_training_mode():
    network = load_network().train()
    initial_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network.predict_training_outputs(convert_pixels_to_input(torch.tensor(PIXELS[:2]))).logits.mean().backward()
    changed = {name for name, tensor in network.state_dict().items() if not tensor.equal(initial_state[name])}
    changed |= {name for name, parameter in network.named_parameters() if parameter.grad is not None}
    assert {"encoder.blocks.2.0.bn1.running_mean", "encoder.blocks.2.0.conv_pw.weight"} <= changed
    assert not any(name.startswith(("encoder.bn1", "encoder.conv_stem", "encoder.blocks.1.")) for name in changed)


def test_segmenter_file_of_release_0_1_0_runs_on_both_runtimes():
    command = ["git", "show", "786595d:fmlp_core/shipped/segmenter.safetensors"]
    weights = subprocess.run(command, capture_output=True, cwd=Path(__file__).parent).stdout
    if not weights:
        pytest.skip("requires the git history of release 0.1.0")
    prediction = CpuSegmenter(weights).predict_batch(PIXELS[:1])[0]
    assert (prediction.mask_quality, prediction.embedding) == (None, None)
    assert compute_jaccard(prediction.logits, predict_on_cpu(read_shipped_weights(), PIXELS[:1])[0]) > 0.85
    torch_logits = predict_with_torch(deserialize_network(weights), PIXELS[:1])[0]
    np.testing.assert_allclose(prediction.logits, torch_logits, atol=2e-3)


def test_serialization_folds_threshold_into_bias(reference_logits):
    logits = predict_on_cpu(serialize_network(load_network(), threshold=0.5))
    # The shift is not exact per pixel, because the second pass's window follows the smaller outline.
    assert np.median(logits - reference_logits) == pytest.approx(-0.5, abs=0.02)
    assert compute_jaccard(logits, reference_logits - 0.5) > max(0.99, compute_jaccard(logits, reference_logits))


def test_paper_network_has_23_convolutions_and_runs_from_its_file():
    network = create_network("paper").eval()
    assert sum(isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d) for module in network.modules()) == 23
    weights = serialize_network(network)
    expected = predict_with_torch(network, PIXELS[:1])
    np.testing.assert_allclose(predict_on_cpu(weights, PIXELS[:1]), expected, atol=0.01)
    assert b"networks.py" not in SegmenterFile.deserialize(weights).graph, "the graph must not contain local paths"


def test_deserialize_rejects_other_file_formats():
    with pytest.raises(InvalidSegmenterError):
        SegmenterFile.deserialize(b"\x80\x04a pickle")
