"""Trained networks and their forward pass in numpy."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

Bound = Literal["lower", "upper"]
BOUNDS: tuple[Bound, ...] = ("lower", "upper")
DEFAULT_ALPHA = 2.0  # the paper's value, which every stored model uses

_ACTIVATIONS_PER_CHUNK = 100_000  # one layer's activations fit in the CPU cache
_MIN_ROWS_PER_CHUNK = 64
_MAX_SEQUENTIAL_INPUTS = 8
_FIXED_POINT_SCALE = 2.0**20
_OUTPUT_OFFSET = 1e-300  # gives uniform probabilities where every class's output underflows to 0
_MIN_LOGIT = -80  # exp(−logit) overflows float32 below −88


def compute_exponent(bound: Bound, alpha: float = DEFAULT_ALPHA) -> float:
    """Return the power of the sigmoid that gives `bound` of the type-II sigmoid (Eq. 11 and 12).

    >>> compute_exponent("lower"), compute_exponent("upper")
    (2.0, 0.5)
    """
    return alpha if bound == "lower" else 1 / alpha


@dataclass(frozen=True)
class NetworkStack:
    """Networks of the same architecture, with their weights stacked along the first axis.

    Attributes:
        layers: For each layer, an array of networks × units × (1 + inputs). Index 0 of the last axis is the bias.
        exponent: Every unit's activation is sigmoid(logit) ** exponent.
    """

    layers: tuple[np.ndarray, ...]
    exponent: float

    def __len__(self) -> int:
        return len(self.layers[0])

    def select_network(self, index: int) -> Self:
        """Return a stack that contains only the network at `index`."""
        return type(self)(tuple(layer[index : index + 1] for layer in self.layers), self.exponent)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs (networks × output units × rows) for `inputs` (rows × features).

        A row's output is bitwise identical in any batch.
        """
        first_layer_width = self.layers[0].shape[1]
        chunk_size = max(_MIN_ROWS_PER_CHUNK, _ACTIVATIONS_PER_CHUNK // (len(self) * first_layer_width))
        chunks = (inputs[start : start + chunk_size] for start in range(0, max(len(inputs), 1), chunk_size))
        return np.concatenate([self._predict_chunk(chunk) for chunk in chunks], axis=2)

    def predict_probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Return the class probabilities (networks × classes × rows) as float64. A single output gives two classes."""
        outputs = self.predict(inputs).astype(np.float64)
        if outputs.shape[1] == 1:
            return np.concatenate([1 - outputs, outputs], axis=1)
        outputs += _OUTPUT_OFFSET
        return outputs / outputs.cumsum(axis=1)[:, -1:]  # the order of additions in `sum` depends on the batch size

    def _predict_chunk(self, inputs: np.ndarray) -> np.ndarray:
        activations = np.ascontiguousarray(inputs.T, self.layers[0].dtype)[np.newaxis]
        for layer in self.layers:
            is_wide = activations.shape[1] > _MAX_SEQUENTIAL_INPUTS
            logits = (_multiply_fixed_point if is_wide else _multiply_sequentially)(layer, activations)
            activations = (1 / (1 + np.exp(-np.maximum(logits, _MIN_LOGIT)))) ** self.exponent
        return activations


# The summation order of a matrix product depends on the batch size. The next two functions are batch-invariant.


def _multiply_sequentially(layer: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Return the logits of `layer`, accumulated one input at a time."""
    logits = np.repeat(layer[:, :, :1], activations.shape[2], axis=2)
    product = np.empty_like(logits)
    for input_index in range(activations.shape[1]):
        weights = layer[:, :, input_index + 1, np.newaxis]
        logits += np.multiply(weights, activations[:, np.newaxis, input_index], out=product)
    return logits


def _multiply_fixed_point(layer: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Return the logits of `layer`, from operands with 20 fractional bits. float64 sums below 8,192 are then exact."""
    weights, inputs = (np.rint(values * _FIXED_POINT_SCALE, dtype=np.float64) for values in (layer, activations))
    return (weights[:, :, 1:] @ inputs / _FIXED_POINT_SCALE**2).astype(layer.dtype) + layer[:, :, :1]
