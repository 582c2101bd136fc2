"""The architecture `light`, which segmenter files of release 0.1.0 have."""

from itertools import chain

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from fmlp_core.segmentation.networks.base import TrainingOutputs, UNet, create_convolution_block
from fmlp_core.segmentation.window import PASS_RESOLUTION, Window, downsample_frame, upsample_logits

_IMAGENET_MEAN, _IMAGENET_STANDARD_DEVIATION = 0.45, 0.226


class LightUNet(UNet):
    """An EfficientNet-B0 encoder with a decoder of one convolution per level, applied in two passes."""

    arch = "light"

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            "tf_efficientnet_b0.ns_jft_in1k",
            pretrained=pretrained,
            pad_type="",  # TensorFlow's asymmetric padding would cost a copy
            features_only=True,
            out_indices=(1, 2, 3, 4),
            drop_path_rate=0.15,
        )
        # The last stage and the early squeeze-and-excitation gates take an eighth of the time, and add little accuracy.
        self.encoder.blocks[-1] = nn.Identity()
        for block in chain(*self.encoder.blocks[:3]):
            block.se = nn.Identity()
        skip_channels, deepest_channels, decoder_channels = (112, 40, 24), 192, (96, 64, 40, 24)
        self.bottom = create_convolution_block(deepest_channels, decoder_channels[0], nn.ReLU, kernel_size=1)
        self.up = nn.ModuleList(
            create_convolution_block(decoder_channels[level] + channels, decoder_channels[level + 1], nn.ReLU)
            for level, channels in enumerate(skip_channels)
        )
        self.head = nn.Conv2d(decoder_channels[-1], 4, 3, padding=1)  # sub-pixel 2×2: cheaper than another level

    def _run_pass(self, images: Tensor) -> Tensor:
        *skips, deepest = self.encoder((images - _IMAGENET_MEAN) / _IMAGENET_STANDARD_DEVIATION)
        features = self.bottom(deepest)
        for level, skip in zip(self.up, reversed(skips), strict=True):
            features = level(torch.cat([functional.interpolate(features, scale_factor=2.0, mode="bilinear"), skip], 1))
        return functional.pixel_shuffle(self.head(features), 2).float()

    def predict_training_outputs(self, images: Tensor) -> TrainingOutputs:
        return TrainingOutputs(self._run_pass(downsample_frame(images)))

    def predict_outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        first_logits = self._run_pass(downsample_frame(images))
        window = Window.from_logits(first_logits)
        second_logits = self._run_pass(window.crop_images(images, PASS_RESOLUTION))
        return (window.merge_logits(upsample_logits(first_logits), second_logits)[:, 0],)
