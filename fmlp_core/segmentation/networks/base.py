"""The interface of the segmentation networks, and their shared building block."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn


class TrainingOutputs(NamedTuple):
    """The outputs that the loss is computed from.

    Attributes:
        logits: N×K×S×S. Channel 0 is the mask. If K is 3, channel 1 is trained only on flood-filled reference masks,
            and channel 2 only on hand-traced ones; inference ignores both.
        scores: N×2 logits: that the image contains a lesion, and of the Jaccard index of channel 0.
    """

    logits: Tensor
    scores: Tensor | None = None


class UNet(nn.Module, ABC):
    """A network whose methods take float RGB images in [0, 1], N×3×256×256."""

    arch: str
    head: nn.Conv2d  # the last convolution

    @abstractmethod
    def predict_training_outputs(self, images: Tensor) -> TrainingOutputs:
        """Return the outputs of a single pass."""

    @abstractmethod
    def predict_outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the N×256×256 logits, then the mask qualities and the embeddings if the architecture has them."""

    def forward(self, images: Tensor) -> Tensor:
        """Return N×1×256×256 logits, which are positive on the lesion."""
        return self.predict_outputs(images)[0][:, None]


def create_convolution_block(
    input_channels: int, output_channels: int, activation: type[nn.ReLU | nn.ReLU6], kernel_size: int = 3
) -> nn.Sequential:
    """Return a padded convolution, followed by batch normalization and `activation`."""
    convolution = nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), activation(inplace=True))
