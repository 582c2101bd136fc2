"""The segmentation networks, one module per architecture.

The names of their submodules are keys in stored segmenter files, so they must not change.
"""

import torch
from torch import Tensor, nn

from fmlp_core.segmentation.networks.base import UNet
from fmlp_core.segmentation.networks.light import LightUNet
from fmlp_core.segmentation.networks.mobile import MobileUNet
from fmlp_core.segmentation.networks.paper import PaperUNet
from fmlp_core.segmentation.weights import SegmenterFile, read_shipped_weights


def convert_pixels_to_input(pixels: Tensor) -> Tensor:
    """Convert N×H×W×3 uint8 `pixels` to N×3×H×W floats in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def create_network(arch: str, pretrained: bool = False) -> UNet:
    """Return an untrained network of the architecture `arch`. `pretrained` downloads its encoder's weights."""
    pretrainable_classes = {LightUNet.arch: LightUNet, MobileUNet.arch: MobileUNet}
    network = PaperUNet() if arch == PaperUNet.arch else pretrainable_classes[arch](pretrained)
    return network.to(memory_format=torch.channels_last)


def deserialize_network(data: bytes) -> UNet:
    """Return the network in the segmenter file `data`, in evaluation mode."""
    file = SegmenterFile.deserialize(data)
    network = create_network(file.arch)
    network.load_state_dict({name: torch.tensor(tensor) for name, tensor in file.tensors.items()})
    return network.eval()


def load_network() -> nn.Module:
    """Return the shipped segmenter as a torch module in evaluation mode.

    Returns:
        A module that maps float RGB in [0, 1], N×3×256×256, to logits, N×1×256×256, which are positive on the lesion.
    """
    return deserialize_network(read_shipped_weights())
