"""Serialization of a network as a segmenter file."""

import warnings
from functools import cache

import torch
from torch import Tensor, nn

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation.networks import convert_pixels_to_input, create_network
from fmlp_core.segmentation.networks.base import UNet
from fmlp_core.segmentation.weights import SegmenterFile


class _PixelInputAdapter(nn.Module):
    def __init__(self, network: UNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return self.network.predict_outputs(convert_pixels_to_input(pixels))


@cache
def _export_graph(arch: str) -> bytes:
    """Return the ONNX graph of `arch` for one image, with the state dict's tensors as external initializers."""
    import onnx
    from onnxscript.optimizer import optimize

    network = create_network(arch)
    for tensor in network.state_dict().values():
        tensor.add_(1)  # the optimizer removes biases that are zero
    example = torch.zeros(1, NETWORK_SIZE, NETWORK_SIZE, 3, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _PixelInputAdapter(network).eval(), (example,), input_names=["pixels"], optimize=False, verbose=False
        )
    assert program is not None
    tensor_names, graph = {f"network.{name}": name for name in network.state_dict()}, program.model.graph
    # The optimizer does not fold inputs, so the weights keep their identity. ONNX Runtime folds them on loading.
    graph.inputs.extend(value for name, value in graph.initializers.items() if name in tensor_names and value.uses())
    optimize(program.model)
    model = program.model_proto
    del model.graph.input[1:], model.graph.value_info[:], model.graph.metadata_props[:]
    for node in model.graph.node:
        node.input[:] = [tensor_names.get(name, name) for name in node.input]
        del node.metadata_props[:]  # stack traces, with local paths
    for tensor in model.graph.initializer:
        if tensor.name in tensor_names:
            tensor.name = tensor_names[tensor.name]
            onnx.external_data_helper.set_external_data(tensor, "safetensors")
            tensor.ClearField("raw_data")
    return model.SerializeToString()


def serialize_network(network: UNet, threshold: float = 0.0, graph: bytes | None = None) -> bytes:
    """Return the bytes of a segmenter file, without an int8 graph.

    Args:
        network: The network to store. It is not modified.
        threshold: The logit above which a pixel is lesion. It is folded into the bias, so that readers threshold at 0.
        graph: The graph of another file of the same architecture, which saves the seconds that an export takes.
    """
    tensors = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    tensors["head.bias"] = tensors["head.bias"] - threshold
    return SegmenterFile(network.arch, tensors, graph or _export_graph(network.arch)).serialize()
