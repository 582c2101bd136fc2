"""Fuzzy gradient descent (Eq. 13) for a stack of networks that weight the same rows differently."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice, pairwise

import numpy as np
import torch

from fmlp_core.fuzzy.ambiguity import AmbiguityWeighting
from fmlp_core.fuzzy.backprop import Backpropagation
from fmlp_core.fuzzy.batches import create_batches
from fmlp_core.fuzzy.cmeans import square_in_place
from fmlp_core.fuzzy.config import TrainingConfig
from fmlp_core.fuzzy.networks import NetworkStack


def initialize_layers(layer_sizes: Sequence[int], network_count: int, seed: int) -> list[np.ndarray]:
    """Return random layers (networks × units × (1 + inputs)) for `layer_sizes`, which starts with the input size.

    Biases are 0. Weights are uniform in ±1, as in the paper, or in ±2/√inputs if that is narrower.
    """
    rng = np.random.default_rng(seed)
    layers = []
    for input_count, unit_count in pairwise(layer_sizes):
        layer = rng.uniform(-1, 1, (network_count, unit_count, 1 + input_count)) * min(1, 2 / math.sqrt(input_count))
        layer[:, :, 0] = 0
        layers.append(layer)
    return layers


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Run torch on one thread. For such small operations, thread synchronization dominates under CPU contention."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@_use_one_thread()
@torch.inference_mode()
def train_networks(
    inputs: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    l2: float | np.ndarray,
    config: TrainingConfig,
    seed: int,
) -> NetworkStack:
    """Train one network for each row of `sample_weights`.

    Args:
        inputs: Rows × features. Its dtype is the precision of the computation.
        targets: Rows × output units, each 0 or 1.
        sample_weights: Networks × rows. A row of weight 0 has no effect on that network.
        l2: Penalty on the squared weights: one value, or one for each network.
        config: Architecture and optimizer settings.
        seed: Seed of the initial weights and of the batch order.

    Returns:
        The trained networks, in the order of `sample_weights`.
    """
    network_count = len(sample_weights)
    layer_sizes = [inputs.shape[1], *config.hidden_layer_sizes, targets.shape[1]]
    initial_layers = initialize_layers(layer_sizes, network_count, seed)
    if config.deep_layer_gain:
        for layer in initial_layers[1:]:
            layer *= config.deep_layer_gain
            layer[:, :, 0] = -layer.sum(axis=2) * 0.5**config.exponent  # an input's activation at logit 0

    def split_by_layer(flat_tensor: torch.Tensor) -> list[torch.Tensor]:
        sections = flat_tensor.split([layer.size for layer in initial_layers])
        return [section.view(layer.shape) for section, layer in zip(sections, initial_layers, strict=True)]

    # All layers are views of one flat tensor, so that each optimizer operation is dispatched once.
    parameters = torch.from_numpy(np.concatenate([layer.ravel() for layer in initial_layers]).astype(inputs.dtype))
    gradient, step, l2_coefficients, trainable_mask = parameters.new_zeros(4, len(parameters))
    layers, layer_gradients, layer_steps = split_by_layer(parameters), split_by_layer(gradient), split_by_layer(step)
    for index, coefficients in enumerate(split_by_layer(l2_coefficients)):
        coefficients[:, :, 1:] = torch.tensor(l2).reshape(-1, 1, 1) * (config.deep_layer_l2_ratio if index else 1)
    for mask in split_by_layer(trainable_mask):
        mask[:, :, 0 if config.train_biases else 1 :] = 1

    batches = create_batches(inputs, targets, sample_weights, config, seed)
    backpropagation = Backpropagation(layers, config.exponent, config.loss, row_count=batches[0].inputs.shape[2])
    ambiguity = AmbiguityWeighting(config, network_count, parameters.dtype)
    optimizer = _Optimizer(config, parameters)
    for batch in islice(cycle(batches), config.step_count):
        backpropagation.forward(batch.inputs)
        step_factors, loss_weights = ambiguity.update_weights(backpropagation.hidden_activations, batch)
        backpropagation.backward(batch.inputs, batch.targets, loss_weights, layer_gradients)
        gradient.addcmul_(l2_coefficients, parameters)
        learning_rate = optimizer.compute_step(gradient, out=step)
        # The factors multiply the step: Adam's normalization would cancel a factor on the gradient.
        for layer_step, factor in zip(layer_steps, step_factors, strict=False):
            layer_step.mul_(factor)
        parameters.addcmul_(step, trainable_mask, value=-learning_rate)
    return NetworkStack(tuple(layer.numpy().copy() for layer in layers), config.exponent)


class _Optimizer:
    """Adam or gradient descent. Unlike `torch.optim`, it exposes the step, which Eq. 13 rescales before applying it."""

    def __init__(self, config: TrainingConfig, parameters: torch.Tensor) -> None:
        self._config = config
        self._first_moment, self._second_moment = parameters.new_zeros(2, len(parameters))
        self._epsilon = parameters.new_tensor(config.adam_epsilon)
        self._step_number = 0

    def compute_step(self, gradient: torch.Tensor, out: torch.Tensor) -> float:
        """Write the unscaled step to `out`, and return the learning rate for it. May overwrite `gradient`."""
        config = self._config
        if config.optimizer == "gradient_descent":
            out.copy_(gradient)
            return config.learning_rate

        decay = min(1, 1 / config.decay_fraction * (1 - self._step_number / config.step_count))
        self._step_number += 1
        self._first_moment.lerp_(gradient, config.first_moment_rate)
        self._second_moment.lerp_(square_in_place(gradient), config.second_moment_rate)
        torch.div(self._first_moment, self._second_moment.sqrt().clamp_min_(self._epsilon), out=out)
        beta1, beta2 = 1 - config.first_moment_rate, 1 - config.second_moment_rate
        bias_correction = math.sqrt(1 - beta2**self._step_number) / (1 - beta1**self._step_number)
        return config.learning_rate * (bias_correction * decay)
