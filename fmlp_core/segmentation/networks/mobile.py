"""The architecture `mobile`, which the shipped segmenter has."""

from typing import NamedTuple, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation.networks.base import TrainingOutputs, UNet, create_convolution_block
from fmlp_core.segmentation.networks.heads import EmbeddingHead, QualityHead
from fmlp_core.segmentation.window import PASS_RESOLUTION, Window, downsample_frame, upsample_logits

_STAGE_CHANNELS = (16, 24, 32, 64, 96, 160)
_SKIP_STAGES = (4, 2, 1)
_DECODER_CHANNELS = (96, 64, 48, 24)
_OUTLINE_COUNT = 3  # see `TrainingOutputs.logits`
_MASK_STATISTIC_COUNT = 3
# Their backward pass would take half of a training step, and their ImageNet features serve the embedding.
_FROZEN_STAGE_COUNT = 2
_MIN_PRESENCE_LOGIT = 2.2  # above 0, because nine in ten training images contain a lesion
_NO_LESION_LOGIT = -10.0
_CERTAIN_LOGIT = 3.0  # probability 0.95


class _PassOutputs(NamedTuple):
    logits: Tensor  # N×`outline_count`×64×64
    scores: Tensor  # N×2
    stages: list[Tensor]  # the encoder's feature maps


class TwoPassOutputs(NamedTuple):
    """The final logits, and the inputs of the two heads that are fitted after training."""

    logits: Tensor
    quality_features: Tensor
    appearance_features: Tensor


def _compute_mask_statistics(logits: Tensor) -> Tensor:
    """Return the sharpness, the log area and the peak probability of N×S×S `logits`, each scaled to about ±2."""
    probabilities = logits.sigmoid().flatten(1)
    area = probabilities.sum(1) + 1
    return torch.stack([4 * probabilities.square().sum(1) / area - 2, area.log() / 2 - 3, probabilities.amax(1)], 1)


def _compute_log_uncertainty(logits: Tensor) -> Tensor:
    """Return the logarithm of the fraction of each mask that is below `_CERTAIN_LOGIT`, N×1, for N×P `logits`."""
    certain_area, mask_area = ((logits > level).float().sum(1, keepdim=True) for level in (_CERTAIN_LOGIT, 0.0))
    return (1.01 - certain_area / mask_area.clamp(min=1.0)).log()  # offset so that it is finite


def _average_stages(outputs: _PassOutputs) -> Tensor:
    """Return N×2×C averages of the encoder's channels: over the input, and weighted by the lesion probability."""
    probabilities = outputs.logits.sigmoid() + 1e-3  # without a lesion, the weights are uniform
    weights, averages = torch.cat([torch.ones_like(probabilities), probabilities], 1), []
    weights = weights / weights.sum((2, 3), keepdim=True)
    for stage in outputs.stages:
        if stage.shape[2] < weights.shape[2]:
            weights = 4 * functional.avg_pool2d(weights, 2)
        features = stage.permute(0, 2, 3, 1).flatten(1, 2)  # the memory layout in torch and in the int8 graph
        averages.append((weights.flatten(2) @ features).float())
    return torch.cat(averages, 2)


class MobileUNet(UNet):
    """A MobileNetV2 encoder with a decoder of one convolution per level, applied in one or two passes.

    It has only ReLU6 activations and nearest-neighbor upsampling, which are fast in int8.
    """

    arch = "mobile"
    input_mean: Tensor
    input_scale: Tensor

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            "mobilenetv2_100.ra_in1k", pretrained=pretrained, features_only=True, drop_path_rate=0.1
        )
        del self.encoder.blocks[len(_STAGE_CHANNELS) :]
        for module in self._list_frozen_modules():
            module.requires_grad_(False)
        self.bottom = create_convolution_block(_STAGE_CHANNELS[-1], _DECODER_CHANNELS[0], nn.ReLU6, kernel_size=1)
        self.up = nn.ModuleList(
            create_convolution_block(_DECODER_CHANNELS[level] + _STAGE_CHANNELS[stage], channels, nn.ReLU6)
            for level, (stage, channels) in enumerate(zip(_SKIP_STAGES, _DECODER_CHANNELS[1:], strict=True))
        )
        self.head = nn.Conv2d(_DECODER_CHANNELS[-1], 4 * _OUTLINE_COUNT, 3, padding=1)  # sub-pixel 2×2
        score_input_count = sum(_DECODER_CHANNELS) + _MASK_STATISTIC_COUNT
        score_output = nn.Linear(64, 2)
        nn.init.constant_(score_output.bias[:1], 2 * _MIN_PRESENCE_LOGIT)  # a briefly trained network rejects no image
        self.scores = nn.Sequential(nn.Linear(score_input_count, 64), nn.ReLU(), score_output)
        self.embedding_head = EmbeddingHead(feature_count=2 * sum(_STAGE_CHANNELS))
        self.quality_head = QualityHead()
        mean, deviation = (torch.tensor(self.encoder.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.register_buffer("input_mean", mean, persistent=False)
        self.register_buffer("input_scale", 1 / deviation, persistent=False)

    def _list_frozen_modules(self) -> list[nn.Module]:
        return [self.encoder.conv_stem, self.encoder.bn1, *self.encoder.blocks[:_FROZEN_STAGE_COUNT]]

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, except in the frozen stages, which keep their batch-norm statistics."""
        super().train(mode)
        for module in self._list_frozen_modules():
            module.eval()
        return self

    def _run_pass(self, images: Tensor, outline_count: int = 1) -> _PassOutputs:
        features, stages = self.encoder.bn1(self.encoder.conv_stem((images - self.input_mean) * self.input_scale)), []
        for stage in self.encoder.blocks:
            features = stage(features)
            stages.append(features)
        levels = [self.bottom(features)]
        for level, stage_index in zip(self.up, _SKIP_STAGES, strict=True):
            upsampled = functional.interpolate(levels[-1], scale_factor=2.0)
            levels.append(level(torch.cat([upsampled, stages[stage_index]], 1)))
        kernel, bias = (parameter[: 4 * outline_count] for parameter in self.head.parameters())
        logits = functional.pixel_shuffle(functional.conv2d(levels[-1], kernel, bias, padding=1), 2).float()
        score_inputs = [*(level.mean((2, 3)) for level in levels), _compute_mask_statistics(logits[:, 0].detach())]
        return _PassOutputs(logits, self.scores(torch.cat(score_inputs, 1)).float(), stages)

    def predict_training_outputs(self, images: Tensor) -> TrainingOutputs:
        outputs = self._run_pass(downsample_frame(images), _OUTLINE_COUNT)
        return TrainingOutputs(outputs.logits, outputs.scores)

    def run_both_passes(self, images: Tensor) -> TwoPassOutputs:
        """Segment the frame, then the window around the lesion, and merge the results by `Window.merge_logits`."""
        first = self._run_pass(downsample_frame(images))
        frame_logits, window = upsample_logits(first.logits), Window.from_logits(first.logits)
        frame_averages, first_mask_averages = _average_stages(first).unbind(1)

        second_weight = window.compute_second_pass_weight(first.scores[:, 1:].sigmoid())
        second = self._run_pass(window.crop_images(images, PASS_RESOLUTION))
        merged_logits = window.merge_logits(frame_logits, second.logits, second_weight[..., None, None])
        merged_scores = first.scores + second_weight / 2 * (second.scores - first.scores)
        mask_average_differences = _average_stages(second)[:, 1] - first_mask_averages
        merged_mask_averages = first_mask_averages + second_weight * mask_average_differences

        # One `where` selects all outputs, so that `conditional_graph.py` can omit the second pass.
        outputs = torch.where(
            second_weight > 0,
            torch.cat([merged_logits.flatten(1), merged_scores, merged_mask_averages], 1),
            torch.cat([frame_logits.flatten(1), first.scores, first_mask_averages], 1),
        )
        flat_logits, presence_logit, jaccard_logit, mask_averages = outputs.split(
            [NETWORK_SIZE**2, 1, 1, sum(_STAGE_CHANNELS)], 1
        )
        max_logit = torch.where(presence_logit < _MIN_PRESENCE_LOGIT, _NO_LESION_LOGIT, torch.inf)
        return TwoPassOutputs(
            torch.minimum(flat_logits, max_logit).unflatten(1, (NETWORK_SIZE, NETWORK_SIZE)),
            torch.cat([jaccard_logit, _compute_log_uncertainty(flat_logits)], 1),
            torch.cat([frame_averages, mask_averages], 1),
        )

    def predict_outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs = self.run_both_passes(images)
        embeddings, novelties = self.embedding_head(outputs.appearance_features)
        return outputs.logits, self.quality_head(outputs.quality_features, novelties), embeddings
