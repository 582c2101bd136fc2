"""Static int8 quantization of a segmenter's ONNX graph."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch

from fmlp_core.segmentation.conditional_graph import make_second_pass_conditional
from fmlp_core.segmentation.networks import convert_pixels_to_input, deserialize_network
from fmlp_core.segmentation.weight_rounding import round_weights
from fmlp_core.segmentation.weights import SegmenterFile

_PASS_THROUGH_OPERATORS = ("Add", "Clip", "Concat", "Resize")
# These layers have few channels, so they are no faster in int8, and they cause most of the quantization error.
_FLOAT_LAYER_PREFIXES = ("encoder.conv_stem", "encoder.blocks.0.", "encoder.blocks.1.0.")


class _CalibrationReader:
    def __init__(self, images: np.ndarray) -> None:
        self._inputs: Iterator[dict[str, np.ndarray]] = ({"pixels": image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def _create_rounded_model(weights: bytes, images: np.ndarray) -> onnx.ModelProto:
    """Return the self-contained float model of the segmenter file `weights`, with its kernels on the int8 grid."""
    network, model = deserialize_network(weights), onnx.load_from_string(SegmenterFile.deserialize(weights).graph)
    round_weights(network, convert_pixels_to_input(torch.from_numpy(images)), _FLOAT_LAYER_PREFIXES)
    tensors = network.state_dict()
    for tensor in model.graph.initializer:
        if tensor.name in tensors:
            tensor.CopyFrom(onnx.numpy_helper.from_array(tensors[tensor.name].contiguous().numpy(), tensor.name))
    return model


def _select_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the convolutions and of the nodes between them. The head and the window stay in float32."""
    head_outputs = {node.input[0] for node in graph.node if node.op_type == "DepthToSpace"}
    quantized_tensors, names = set(), []
    for node in graph.node:
        is_pass_through = node.op_type in _PASS_THROUGH_OPERATORS and node.input[0] in quantized_tensors
        is_int8_convolution = (
            node.op_type == "Conv"
            and node.output[0] not in head_outputs
            and not any(prefix in node.input[1] for prefix in _FLOAT_LAYER_PREFIXES)
        )
        if is_pass_through or is_int8_convolution:
            quantized_tensors.update(node.output)
            names.append(node.name)
    return names


def quantize_graph(weights: bytes, images: np.ndarray) -> bytes:
    """Return the int8 graph of the segmenter file `weights`, calibrated on `images`, N×256×256×3 uint8 RGB."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(_create_rounded_model(weights, images), float_path)
        quantization.quant_pre_process(float_path, float_path, skip_symbolic_shape=True)
        quantization.quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(images),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=_select_nodes(onnx.load(float_path).graph),
            op_types_to_quantize=["Conv", *_PASS_THROUGH_OPERATORS],
            per_channel=True,
            reduce_range=True,  # 8-bit weights saturate the 16-bit accumulators of CPUs without VNNI
        )
        model = onnx.load(int8_path)
    make_second_pass_conditional(model.graph)  # last, because ONNX Runtime's calibration ignores subgraphs
    return model.SerializeToString()
