"""The geometry of the two passes: the frame, the window around the lesion, and the merge of their logits.

Two passes are more accurate than one of the same cost. Training makes one, and augmentation supplies the close-ups.
The window and the second pass's weight are continuous functions, so rounding on another device changes a mask little.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fmlp_core.imaging import NETWORK_SIZE

PASS_RESOLUTION = 128  # the side of each pass's input
_LENGTH_IN_STANDARD_DEVIATIONS = 7.0  # an ellipse spans four
_MIN_LENGTH = 0.35  # as a fraction of the frame; a smaller window contains no further detail
_MIN_SINGLE_PASS_AREA = 0.6  # of the frame; a larger window has almost the resolution of the first pass
_MIN_SINGLE_PASS_JACCARD = 0.78
_TRANSITION_WIDTH = 0.05  # of the area or the Jaccard index


def downsample_frame(images: Tensor) -> Tensor:
    """Reduce N×C×256×256 `images` to `PASS_RESOLUTION`."""
    # At half size this equals 2×2 average pooling, which is slower in ONNX Runtime.
    return functional.interpolate(images, size=PASS_RESOLUTION, mode="bilinear")


def upsample_logits(logits: Tensor) -> Tensor:
    """Enlarge N×C×S×S `logits` to 256×256."""
    return functional.interpolate(logits, size=NETWORK_SIZE, mode="bilinear")


def _compute_pixel_centers(pixel_count: int, device: torch.device) -> Tensor:
    return (torch.arange(pixel_count, device=device) + 0.5) / pixel_count


def _build_interpolation_matrix(positions: Tensor, pixel_count: int) -> Tensor:
    """Return the matrices that sample `pixel_count` pixels linearly at `positions` in [0, 1], with zero padding."""
    centers = torch.arange(pixel_count, device=positions.device) + 0.5
    return (1 - (positions[..., None] * pixel_count - centers).abs()).relu()


def _resample_rows(images: Tensor, positions: Tensor) -> Tensor:
    """Interpolate the rows of N×C×H×W `images` at N×1×S `positions` in [0, 1]. It is faster than a matrix product."""
    image_count, channel_count, height, width = images.shape
    row_positions = (positions * height - 0.5).clamp(0.0, height - 1.001)
    plane_indices = torch.arange(image_count * channel_count, device=images.device).view(-1, channel_count, 1)
    all_rows, upper_indices = images.reshape(-1, width), plane_indices * height + row_positions.long()
    upper, fraction = all_rows[upper_indices], (row_positions - row_positions.floor())[..., None]
    return upper + fraction * (all_rows[upper_indices + 1] - upper)


class Window(NamedTuple):
    """One rectangle per image. Both fields are N×2×1, for rows and columns, as fractions of the frame."""

    end: Tensor
    length: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor) -> "Window":
        """Return the window around the lesion in N×1×S×S `logits`, or the whole frame if they contain none."""
        mass = logits[:, 0].sigmoid().square() + 1e-6
        marginals = torch.stack([mass.sum(2), mass.sum(1)], 1)
        marginals = marginals / marginals.sum(2, keepdim=True)
        positions = _compute_pixel_centers(marginals.shape[2], logits.device)
        center = (marginals * positions).sum(2, keepdim=True)
        standard_deviation = (marginals * (positions - center).square()).sum(2, keepdim=True).sqrt()
        length = (_LENGTH_IN_STANDARD_DEVIATIONS * standard_deviation).clamp(_MIN_LENGTH, 1.0)
        return cls(torch.maximum(center + length / 2, length).clamp(max=1.0), length)

    def compute_second_pass_weight(self, jaccards: Tensor) -> Tensor:
        """Return the N×1 weight of the second pass, given the N×1 Jaccard indices that the first pass predicted.

        It is 0 if both the area and `jaccards` reach their single-pass limits, and 1 if either is well below.
        """
        area = self.length[:, 0] * self.length[:, 1]
        deficit = torch.maximum(_MIN_SINGLE_PASS_AREA - area, _MIN_SINGLE_PASS_JACCARD - jaccards)
        return (deficit / _TRANSITION_WIDTH).clamp(0.0, 1.0)

    def crop_images(self, images: Tensor, size: int) -> Tensor:
        """Resample the window of N×C×S×S `images` to N×C×`size`×`size`, rotated by 180°."""
        rows, columns = (self.end - self.length * _compute_pixel_centers(size, images.device)).split(1, 1)
        crops = _resample_rows(_resample_rows(images, rows).transpose(2, 3), columns).transpose(2, 3)
        return crops.contiguous(memory_format=torch.channels_last)

    def merge_logits(self, frame_logits: Tensor, crop_logits: Tensor, crop_weight: Tensor | float = 1.0) -> Tensor:
        """Return `frame_logits`, averaged inside the window with `crop_logits`, which is oriented as the crop is.

        `crop_weight` is the weight of `crop_logits`, against 1 for `frame_logits`.
        """
        positions = (self.end - _compute_pixel_centers(frame_logits.shape[2], frame_logits.device)) / self.length
        weights = _build_interpolation_matrix(positions, crop_logits.shape[2])
        rows, columns = crop_weight * weights[:, :1], weights[:, 1:].transpose(2, 3)
        coverage = rows.sum(3, keepdim=True) * columns.sum(2, keepdim=True)
        return (frame_logits + rows @ crop_logits @ columns) / (1 + coverage)
