"""The architecture `paper`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fmlp_core.segmentation.networks.base import TrainingOutputs, UNet


class PaperUNet(UNet):
    """Ronneberger's U-Net of 23 convolutions, as in section 7 of the paper, padded so that no crop is needed."""

    arch = "paper"

    def __init__(self) -> None:
        super().__init__()
        channels = (64, 128, 256, 512, 1024)
        encoder_sizes = zip((3, *channels[:-1]), channels, strict=True)
        decoder_sizes = list(zip(channels[:0:-1], channels[-2::-1], strict=True))
        self.down = nn.ModuleList(self._create_level(*sizes) for sizes in encoder_sizes)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*sizes, 2, stride=2) for sizes in decoder_sizes)
        self.up = nn.ModuleList(self._create_level(*sizes) for sizes in decoder_sizes)
        self.head = nn.Conv2d(channels[0], 1, 1)

    @staticmethod
    def _create_level(input_channels: int, output_channels: int) -> nn.Sequential:
        first, second = (nn.Conv2d(count, output_channels, 3, padding=1) for count in (input_channels, output_channels))
        # Without normalization, activations vanish over 23 layers under torch's default initialization.
        for convolution in (first, second):
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        return nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True))

    def predict_training_outputs(self, images: Tensor) -> TrainingOutputs:
        skips = [self.down[0](2 * images - 1)]
        for level in self.down[1:]:
            skips.append(level(functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for upsample, level in zip(self.enlarge, self.up, strict=True):
            features = level(torch.cat([upsample(features), skips.pop()], 1))
        return TrainingOutputs(self.head(features).float())

    def predict_outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        return (self.predict_training_outputs(images).logits[:, 0],)
