"""Rounding of convolution kernels to the int8 grid, with compensation of the rounding error.

MobileNetV2's first layers subtract large, nearly equal activations, so that rounding each weight to its nearest level
changes the mask of a low-contrast lesion. GPTQ (Frantar et al., ICLR 2023) rounds the weights one at a time, and moves
the remaining ones to minimize the change of the layer's output on sample images.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_LEVEL = 64  # ONNX Runtime's symmetric range with `reduce_range`
_DAMPING = 0.002  # added to the covariance's diagonal, as a fraction of its mean
_BATCH_SIZE = 8


class _PatchStatistics:
    """A forward pre-hook that accumulates the moments of a convolution's input patches, for each group."""

    def __init__(self) -> None:
        self._count = 0
        self._sum = self._product_sum = torch.zeros((), dtype=torch.float64)

    def __call__(self, convolution: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        side = convolution.kernel_size[0]
        stride = max(convolution.stride[0], inputs[0].shape[2] // 16)  # 16×16 patches an image suffice
        patches = functional.unfold(inputs[0], side, padding=side // 2, stride=stride)
        patches = patches.transpose(0, 1).flatten(1).unflatten(0, (convolution.groups, -1))
        self._count += patches.shape[2]
        self._sum = self._sum + patches.sum(2, keepdim=True).double()
        self._product_sum = self._product_sum + (patches @ patches.mT).double()

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean, G×D×1, and the covariance, G×D×D."""
        mean = self._sum / self._count
        return mean, self._product_sum / self._count - mean @ mean.mT


def _round_kernel(kernel: Tensor, covariance: Tensor) -> Tensor:
    """Round G×O×D `kernel` to a grid of its own for each output channel, given its inputs' G×D×D `covariance`."""
    damping = _DAMPING * covariance.diagonal(dim1=1, dim2=2).mean(1).clamp(min=0) + 1e-4
    covariance = covariance + damping[:, None, None] * torch.eye(kernel.shape[2])
    factor = torch.linalg.cholesky(torch.linalg.inv(covariance), upper=True)
    step = kernel.abs().amax(2, keepdim=True).clamp(min=1e-12) / _MAX_LEVEL
    levels = kernel / step
    # The largest weight keeps its value, so that the quantizer derives the same step from it.
    is_largest, nearest_levels = levels.abs() == levels.abs().amax(2, keepdim=True), levels.round()
    for index in range(kernel.shape[2]):
        rounded = levels[..., index].round().clamp(-_MAX_LEVEL, _MAX_LEVEL)
        rounded = torch.where(is_largest[..., index], nearest_levels[..., index], rounded)
        error = (levels[..., index] - rounded) / factor[:, None, index, index]
        levels[..., index:] -= error[..., None] * factor[:, None, index, index:]
    return levels * step


@torch.no_grad()
def round_weights(network: nn.Module, images: Tensor, excluded_prefixes: tuple[str, ...] = ()) -> None:
    """Round, in place, each convolution of `network` that is followed by batch normalization.

    Args:
        network: In evaluation mode.
        images: Sample inputs, on which the outputs of each layer should change least.
        excluded_prefixes: The beginnings of the names of the convolutions to leave unchanged.
    """
    layers = [
        (convolution, normalization, _PatchStatistics())
        for (name, convolution), (_, normalization) in pairwise(network.named_modules())
        if isinstance(convolution, nn.Conv2d)
        and isinstance(normalization, nn.BatchNorm2d)
        and not name.startswith(excluded_prefixes)
    ]
    hooks = [convolution.register_forward_pre_hook(statistics) for convolution, _, statistics in layers]
    for batch in images.split(_BATCH_SIZE):
        network(batch)
    for hook in hooks:
        hook.remove()
    for convolution, normalization, statistics in layers:
        mean, covariance = statistics.compute_moments()
        kernel = convolution.weight.flatten(1).unflatten(0, (convolution.groups, -1)).double()
        rounded_kernel = _round_kernel(kernel, covariance)
        convolution.weight.copy_(rounded_kernel.reshape(convolution.weight.shape))
        assert normalization.running_mean is not None
        normalization.running_mean += ((rounded_kernel - kernel) @ mean).flatten().float()  # the mean output's shift
