"""The optimization of a segmenter: AdamW, a cosine schedule, and an exponential moving average of the weights."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from fmlp_core.segmentation.loss import compute_segmentation_loss
from fmlp_core.segmentation.networks.base import TrainingOutputs, UNet


@dataclass(frozen=True)
class OptimizationConfig:
    """The hyperparameters of `SegmenterTrainer`.

    Attributes:
        learning_rate: The peak learning rate.
        step_count: The number of steps in the whole schedule.
        encoder_lr_multiplier: Scales the learning rate of a pretrained encoder, to preserve its features.
        weight_decay: Applies to kernels, not to biases or normalization parameters.
        warmup_fraction: The fraction of the steps over which the learning rate rises linearly.
        max_gradient_norm: Gradients are clipped to this norm.
        ema_window_fraction: The time constant of the weight average, as a fraction of the completed steps.
    """

    learning_rate: float
    step_count: int
    encoder_lr_multiplier: float = 0.35
    weight_decay: float = 0.05
    warmup_fraction: float = 0.04
    max_gradient_norm: float = 2.0
    ema_window_fraction: float = 0.05


def _create_optimizer(network: nn.Module, config: OptimizationConfig) -> torch.optim.AdamW:
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        weight_decay = config.weight_decay if parameter.ndim > 1 else 0.0
        lr_multiplier = config.encoder_lr_multiplier if name.startswith("encoder.") else 1.0
        if parameter.requires_grad:
            groups[weight_decay, config.learning_rate * lr_multiplier].append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "weight_decay": weight_decay, "lr": lr} for (weight_decay, lr), group in groups.items()],
        fused=True,
    )


class _TrainingAdapter(nn.Module):
    """Exposes `predict_training_outputs` as `forward`, the only method that a data-parallel wrapper intercepts."""

    def __init__(self, network: UNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> TrainingOutputs:
        return self.network.predict_training_outputs(images)


class SegmenterTrainer:
    """Updates `network` one batch at a time, and keeps the average of its weights in `average.module`.

    For data-parallel training, replace the attribute `model` with its wrapper.

    Args:
        network: The network to train, on its device.
        config: The hyperparameters.
        first_step: The number of steps that a resumed run has completed.
    """

    def __init__(self, network: UNet, config: OptimizationConfig, first_step: int = 0) -> None:
        self.network, self.config = network, config
        self.model: nn.Module = _TrainingAdapter(network).train()
        self.optimizer = _create_optimizer(network, config)
        self.scheduler = LambdaLR(self.optimizer, lambda step: self._compute_lr_multiplier(first_step + step))
        self.average = AveragedModel(network, multi_avg_fn=self._update_ema, use_buffers=True).eval()
        self.average.n_averaged.fill_(first_step)

    def _compute_lr_multiplier(self, step: int) -> float:
        progress, warmup_fraction = step / self.config.step_count, self.config.warmup_fraction
        return min(1.0, warmup_fraction + progress / warmup_fraction) * (1 + math.cos(math.pi * min(progress, 1))) / 2

    def _update_ema(self, averages: Sequence[Tensor], latest: Sequence[Tensor], step: Tensor | int) -> None:
        window = 1 + self.config.ema_window_fraction * int(step)
        get_ema_multi_avg_fn(1 - 1 / window)(list(averages), list(latest), step)

    def run_step(self, images: Tensor, masks: Tensor, is_hand_traced: Tensor) -> Tensor:
        """Take one optimizer step, and return the loss.

        Args:
            images: N×3×256×256, in [0, 1].
            masks: N×256×256, in [0, 1].
            is_hand_traced: N booleans, from `augmentation.is_hand_traced`.
        """
        # On CPUs, depthwise convolutions are slower in bfloat16.
        use_bfloat16 = images.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=use_bfloat16):
            outputs = self.model(images)
        loss = compute_segmentation_loss(outputs, masks, is_hand_traced)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), self.config.max_gradient_norm)
        self.optimizer.step()
        self.scheduler.step()
        self.average.update_parameters(self.network)
        return loss.detach()
