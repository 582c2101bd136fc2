"""The training loss of a segmenter."""

import torch
from torch import Tensor
from torch.nn import functional

from fmlp_core.segmentation.networks.base import TrainingOutputs
from fmlp_core.segmentation.window import PASS_RESOLUTION, downsample_frame

_SMOOTHING_PIXELS = 5.0  # small compared with the smallest lesions
_CROSS_ENTROPY_WEIGHT = 0.5
_FALSE_POSITIVE_WEIGHT = 0.15
_PRESENCE_WEIGHT = 0.15
_JACCARD_PREDICTION_WEIGHT = 0.3


def _compute_mask_losses(logits: Tensor, masks: Tensor) -> Tensor:
    """Return N×K losses for N×K×P `logits` and N×1×P `masks`: cross-entropy plus the soft Jaccard loss.

    Jaccard has almost no gradient for an empty mask, so the logarithm of the predicted area replaces it there.
    """
    probabilities = logits.sigmoid()
    intersection, predicted_area, true_area = (probabilities * masks).sum(2), probabilities.sum(2), masks.sum(2)
    union = predicted_area + true_area - intersection
    jaccard_loss = 1 - (intersection + _SMOOTHING_PIXELS) / (union + _SMOOTHING_PIXELS)
    false_positive_loss = _FALSE_POSITIVE_WEIGHT * torch.log1p(predicted_area / (5 * _SMOOTHING_PIXELS))
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, masks.expand_as(logits), reduction="none")
    return _CROSS_ENTROPY_WEIGHT * cross_entropy.mean(2) + torch.where(true_area > 0, jaccard_loss, false_positive_loss)


def compute_jaccards(predicted: Tensor, reference: Tensor) -> Tensor:
    """Return the Jaccard indices of boolean masks flattened along the last dimension; 0 if both are empty."""
    return (predicted & reference).sum(-1) / (predicted | reference).sum(-1).clamp(min=1)


def compute_segmentation_loss(outputs: TrainingOutputs, masks: Tensor, is_hand_traced: Tensor) -> Tensor:
    """Return the mean of per-image losses, so that small lesions count as much as large ones.

    Args:
        outputs: The network's outputs for N images.
        masks: N×256×256, in [0, 1].
        is_hand_traced: N booleans, which select the style-specific channel that each mask trains.
    """
    logits = functional.interpolate(outputs.logits.contiguous(), size=PASS_RESOLUTION, mode="bilinear").flatten(2)
    masks = downsample_frame(masks[:, None]).flatten(2)
    mask_losses = _compute_mask_losses(logits, masks)
    if outputs.scores is None:
        return mask_losses.mean()
    has_lesion = (masks.sum((1, 2)) > 0).float()
    traced_weight = torch.where(has_lesion > 0, is_hand_traced.float(), 0.5)
    annotation_style_loss = torch.lerp(mask_losses[:, 1], mask_losses[:, 2], traced_weight)
    score_targets = torch.stack([has_lesion, compute_jaccards(logits[:, 0] > 0, masks[:, 0] > 0.5)], 1)
    score_losses = functional.binary_cross_entropy_with_logits(outputs.scores, score_targets, reduction="none")
    score_loss = _PRESENCE_WEIGHT * score_losses[:, 0] + _JACCARD_PREDICTION_WEIGHT * has_lesion * score_losses[:, 1]
    return ((mask_losses[:, 0] + annotation_style_loss) / 2 + score_loss).mean()
