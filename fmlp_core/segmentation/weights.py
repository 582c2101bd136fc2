"""The segmenter file: half-precision weights in safetensors, with the ONNX graph that runs them without torch."""

import hashlib
import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np
import safetensors.numpy

FORMAT_VERSION = 2  # adds the architecture `mobile` and the int8 graph
_HEADER_KEY, _GRAPH_KEY, _INT8_GRAPH_KEY = "fmlp.header", "fmlp.onnx_graph", "fmlp.onnx_graph_int8"


class InvalidSegmenterError(ValueError):
    """The bytes are not a segmenter file that this release can read."""


@dataclass(frozen=True)
class SegmenterFile:
    """The content of a segmenter file.

    Attributes:
        arch: The name of the architecture.
        tensors: The state dict of the torch module.
        graph: A serialized ONNX model whose external initializers are entries of `tensors`.
        int8_graph: A quantized, self-contained ONNX model, which CPUs run in place of `graph`. May be empty.
    """

    arch: str
    tensors: dict[str, np.ndarray]
    graph: bytes
    int8_graph: bytes = b""

    def serialize(self) -> bytes:
        """Return the bytes of the file."""
        tensors = {name: _cast_kernel(tensor, np.float16) for name, tensor in self.tensors.items()}
        header = json.dumps({"format": FORMAT_VERSION, "arch": self.arch}).encode()
        blobs = {_HEADER_KEY: header, _GRAPH_KEY: self.graph, _INT8_GRAPH_KEY: self.int8_graph}
        return safetensors.numpy.save(tensors | {key: np.frombuffer(blob, np.uint8) for key, blob in blobs.items()})

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        """Parse the bytes of a file.

        Raises:
            InvalidSegmenterError: If `data` is another kind of file, or has a newer format.
        """
        try:
            tensors = safetensors.numpy.load(data)
            header, graph = json.loads(tensors.pop(_HEADER_KEY).tobytes()), tensors.pop(_GRAPH_KEY).tobytes()
        except (safetensors.SafetensorError, KeyError) as error:
            raise InvalidSegmenterError("it is not a segmenter.safetensors written by fmlp segmenter train") from error
        if header["format"] > FORMAT_VERSION:
            raise InvalidSegmenterError(f"it has format {header['format']}, which requires a newer fmlp")
        int8_graph = tensors.pop(_INT8_GRAPH_KEY).tobytes() if _INT8_GRAPH_KEY in tensors else b""
        tensors = {name: _cast_kernel(tensor, np.float32) for name, tensor in tensors.items()}
        return cls(header["arch"], tensors, graph, int8_graph)


def _cast_kernel(tensor: np.ndarray, dtype: type) -> np.ndarray:
    # Vectors keep their type: they are small, and batch-norm variances can exceed the range of float16.
    return np.ascontiguousarray(tensor, dtype) if tensor.ndim > 1 else tensor


def read_shipped_weights() -> bytes:
    """Return the bytes of the segmenter file that is bundled with the package."""
    return (files("fmlp_core") / "shipped" / "segmenter.safetensors").read_bytes()


def compute_segmenter_hash(data: bytes) -> str:
    """Return the 12 hexadecimal digits that identify the segmenter file `data` in tables and model cards."""
    return hashlib.sha256(data).hexdigest()[:12]
