"""The last step of training the architecture `mobile`: fitting its heads, and quantizing it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation.augmentation import ImageAndMask, augment_pair
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.export import serialize_network
from fmlp_core.segmentation.loss import compute_jaccards
from fmlp_core.segmentation.networks import convert_pixels_to_input, deserialize_network
from fmlp_core.segmentation.networks.mobile import MobileUNet
from fmlp_core.segmentation.quantization import quantize_graph
from fmlp_core.segmentation.weights import SegmenterFile
from fmlp_core.synthetic import generate_lesion

MAX_INT8_JACCARD_LOSS = 0.003
# With fewer training pairs, the principal subspace and the distances from it are unreliable.
MIN_EMBEDDING_PAIR_COUNT = 500
_QUANTIZATION_PAIR_COUNT = 32
_GENERATED_PAIR_FRACTION = 0.03  # of the embedding's sample, so that the demo's images do not count as novel
_BATCH_SIZE = 8


@dataclass(frozen=True)
class CalibratedSegmenter:
    """A segmenter file, and its mean validation Jaccard before and after quantization."""

    weights: bytes
    float_jaccard: float
    int8_jaccard: float
    has_int8_graph: bool


def _append_augmented_pairs(pairs: list[ImageAndMask], rng: np.random.Generator) -> list[ImageAndMask]:
    """Return `pairs` and one augmented variant of each, except the variants without a lesion."""
    variants = (augment_pair(*pair, rng) for pair in pairs)
    return pairs + [variant for variant in variants if variant[1].any()]


def _generate_pairs(pair_count: int) -> list[ImageAndMask]:
    lesions = (generate_lesion(seed, seed % 2 == 1, (NETWORK_SIZE, NETWORK_SIZE)) for seed in range(pair_count))
    return [(image, mask * 255) for image, mask in lesions]


def _score_logits(logits: Tensor, pairs: list[ImageAndMask]) -> Tensor:
    masks = torch.from_numpy(np.stack([mask for _, mask in pairs]))
    return compute_jaccards(logits.flatten(1) > 0, masks.flatten(1) > 127)


@torch.no_grad()
def _compute_head_inputs(network: MobileUNet, pairs: list[ImageAndMask]) -> tuple[Tensor, ...]:
    """Return the Jaccard index, the quality features and the appearance features of each pair."""
    results = []
    for start in range(0, len(pairs), _BATCH_SIZE):
        batch = pairs[start : start + _BATCH_SIZE]
        pixels = torch.from_numpy(np.stack([image for image, _ in batch]))
        outputs = network.run_both_passes(convert_pixels_to_input(pixels))
        results.append((_score_logits(outputs.logits, batch), outputs.quality_features, outputs.appearance_features))
    return tuple(map(torch.cat, zip(*results, strict=True)))


def calibrate_segmenter(
    weights: bytes, training_pairs: list[ImageAndMask], validation_pairs: list[ImageAndMask]
) -> CalibratedSegmenter:
    """Fit the embedding and `mask_quality`, and add an int8 graph unless it costs over `MAX_INT8_JACCARD_LOSS`.

    Args:
        weights: A segmenter file of the architecture `mobile`.
        training_pairs: A random sample of the training pairs. They determine the activation ranges and the embedding.
            With fewer than `MIN_EMBEDDING_PAIR_COUNT`, a fine-tuned network keeps the projection that it has.
        validation_pairs: Pairs that the network was not trained on. They calibrate `mask_quality`.
    """
    rng, network = np.random.default_rng(0), deserialize_network(weights)
    assert isinstance(network, MobileUNet)
    jaccards, quality_features, appearance_features = _compute_head_inputs(
        network, _append_augmented_pairs(validation_pairs, rng)
    )
    network.quality_head.fit(quality_features, jaccards)
    has_enough_pairs = len(training_pairs) >= MIN_EMBEDDING_PAIR_COUNT
    if has_enough_pairs or not network.embedding_head.mean.any():
        pairs = _append_augmented_pairs(training_pairs, rng)
        pairs += _generate_pairs(round(_GENERATED_PAIR_FRACTION * len(pairs)))
        network.embedding_head.fit(_compute_head_inputs(network, pairs)[2])
    network.quality_head.fit_novelty_limit(network.embedding_head(appearance_features)[1])

    weights = serialize_network(network, graph=SegmenterFile.deserialize(weights).graph)
    images = np.stack([image for image, _ in _append_augmented_pairs(training_pairs[:_QUANTIZATION_PAIR_COUNT], rng)])
    int8_weights = replace(SegmenterFile.deserialize(weights), int8_graph=quantize_graph(weights, images)).serialize()
    predictions = CpuSegmenter(int8_weights).predict_batch(np.stack([image for image, _ in validation_pairs]))
    int8_logits = torch.from_numpy(np.stack([prediction.logits for prediction in predictions]))
    int8_jaccard = float(_score_logits(int8_logits, validation_pairs).mean())
    float_jaccard = float(jaccards[: len(validation_pairs)].mean())
    is_accurate = int8_jaccard >= float_jaccard - MAX_INT8_JACCARD_LOSS
    return CalibratedSegmenter(int8_weights if is_accurate else weights, float_jaccard, int8_jaccard, is_accurate)
