"""The forward and backward pass of a stack of small networks.

The gradients are computed explicitly. At this size, operator dispatch dominates the run time, and autograd adds to it.
"""

from collections.abc import Sequence

import torch

from fmlp_core.fuzzy.config import LossName

_MAX_OUTPUT_SIGMOID = 1 - 1e-6  # keeps the cross-entropy's denominator, p − 1, nonzero


class Backpropagation:
    """Computes activations and gradients in preallocated buffers.

    Inputs and activations are networks × (1 + units) × rows, with the constant 1 at index 0 for the bias.

    Args:
        layers: For each layer, weights of networks × units × (1 + inputs). The caller updates them in place.
        exponent: Power applied to every sigmoid.
        loss: Loss function to differentiate.
        row_count: Number of rows in every batch.

    Attributes:
        hidden_activations: (hidden layers · networks) × (1 + maximum width) × rows, set by `forward`. Narrower layers
            are padded with zeros, so that one c-means call clusters all layers.
    """

    def __init__(self, layers: Sequence[torch.Tensor], exponent: float, loss: LossName, row_count: int) -> None:
        self._layers, self._exponent, self._loss = layers, exponent, loss
        hidden_widths = [layer.shape[1] for layer in layers[:-1]]
        buffer = layers[0].new_zeros(len(hidden_widths), len(layers[0]), 1 + max(hidden_widths), row_count)
        buffer[:, :, 0] = 1
        self.hidden_activations = buffer.flatten(0, 1)

        # Views and scalar tensors are created once, because creating one costs as much as an operation on it.
        self._activations_with_bias = [buffer[index, :, : 1 + width] for index, width in enumerate(hidden_widths)]
        self._transposed_activations = [activations.mT for activations in self._activations_with_bias]
        self._activations = [activations[:, 1:] for activations in self._activations_with_bias]
        self._transposed_weights = [layer[:, :, 1:].mT for layer in layers[1:]]
        self._first_layer_matrix = layers[0].flatten(0, 1)
        self._one = buffer.new_tensor(1.0)
        self._max_output_sigmoid = buffer.new_tensor(_MAX_OUTPUT_SIGMOID)
        self._exponent_tensor = buffer.new_tensor(exponent)
        self._sigmoids: list[torch.Tensor] = []

    def forward(self, inputs: torch.Tensor) -> None:
        """Compute and store the activations for `inputs`, which must be equal for all networks."""
        self._sigmoids.clear()
        # All networks have the same inputs, so their first layers are one matrix product.
        logits = torch.mm(self._first_layer_matrix, inputs[0]).view(len(inputs), -1, inputs.shape[2])
        for index, activations in enumerate(self._activations):
            self._sigmoids.append(logits.sigmoid_())
            torch.pow(logits, self._exponent, out=activations)
            logits = torch.bmm(self._layers[index + 1], self._activations_with_bias[index])
        self._sigmoids.append(logits.sigmoid_())

    def backward(
        self, inputs: torch.Tensor, targets: torch.Tensor, loss_weights: torch.Tensor, gradients: Sequence[torch.Tensor]
    ) -> None:
        """Compute the gradient of the weighted sum of the rows' losses.

        Args:
            inputs: The inputs of the last `forward` call.
            targets: Output units × rows, each 0 or 1.
            loss_weights: Networks × 1 × rows.
            gradients: Output buffers, with the shapes of the layers.
        """
        logit_gradient = self._compute_output_gradient(targets).mul_(loss_weights)
        for index in reversed(range(len(self._activations))):
            torch.bmm(logit_gradient, self._transposed_activations[index], out=gradients[index + 1])
            # For s = sigmoid(z), the derivative of s^e is s^e · (e − e·s).
            logit_gradient = torch.bmm(self._transposed_weights[index], logit_gradient).mul_(self._activations[index])
            logit_gradient.mul_(torch.add(self._exponent_tensor, self._sigmoids[index], alpha=-self._exponent))
        torch.mm(logit_gradient.flatten(0, 1), inputs[0].T, out=gradients[0].flatten(0, 1))

    def _compute_output_gradient(self, targets: torch.Tensor) -> torch.Tensor:
        """Return the derivative of each row's loss with respect to the output logits."""
        sigmoid = self._sigmoids[-1].clamp_max_(self._max_output_sigmoid)
        output_minus_one = sigmoid.log().mul_(self._exponent_tensor).expm1_()  # no cancellation for outputs near 1
        output = output_minus_one + self._one
        gradient = (targets - output).mul_(torch.add(self._exponent_tensor, sigmoid, alpha=-self._exponent))
        return gradient.div_(output_minus_one) if self._loss == "cross_entropy" else gradient.mul_(output).neg_()
