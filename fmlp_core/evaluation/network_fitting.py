"""The size, penalty and training of the networks that the comparison and the saved ensemble fit."""

from dataclasses import replace

import numpy as np

from fmlp_core.evaluation.splits import compute_balanced_weights
from fmlp_core.fuzzy.config import TrainingConfig
from fmlp_core.fuzzy.networks import NetworkStack

# These values are not tuned on the user's labels, so that out-of-bag metrics have no selection bias.
_L2_PENALTY = 4.0
_MAX_L2_PENALTY_PER_ROW = 0.01  # the loss is a sum over the rows
_DEEP_LAYER_GAIN = 3.0  # compensates for the slope of a sigmoid, which is at most 1/4
_MAX_NARROW_INPUT_COUNT = 32
_MIN_STEP_COUNT, _MAX_STEP_COUNT, _WIDE_MIN_STEP_COUNT = 200, 500, 100
_MIN_EPOCH_COUNT = 40  # sets the step count of a large training set

_MIN_OUTPUT_RANGE = 0.01  # a network whose output varies less over the training set is constant
_MAX_REFIT_COUNT = 2
_REFIT_PENALTY_RATIO = 0.25


def compute_l2_penalty(row_count: int, input_count: int, class_count: int) -> float:
    """Return the default L2 penalty. It grows with the number of inputs, and is reduced for few rows."""
    inputs_per_unit_penalty = 16 if class_count == 2 else 64
    return min(_L2_PENALTY, _MAX_L2_PENALTY_PER_ROW * row_count) * max(1, input_count / inputs_per_unit_penalty)


def adapt_config(config: TrainingConfig, row_count: int, input_count: int, class_count: int) -> TrainingConfig:
    """Return `config` with layers and a step count for the problem's size. A narrow binary problem keeps its layers."""
    is_wide = input_count > _MAX_NARROW_INPUT_COUNT
    if class_count > 2:
        config = replace(config, hidden_layer_sizes=(min(8 + 3 * class_count, 64),), deep_layer_l2_ratio=0.03)
    elif is_wide:  # the c-means centers merge, so the first layer's step factor stays at `min_factor`
        config = replace(config, hidden_layer_sizes=(8, 4), min_factor=0.3)
    if not is_wide:  # a wide network trains quickly from small initial weights, and generalizes better
        config = replace(config, deep_layer_gain=_DEEP_LAYER_GAIN)
    min_step_count = _WIDE_MIN_STEP_COUNT if is_wide else _MIN_STEP_COUNT
    step_count = _MIN_EPOCH_COUNT * row_count // config.batch_size
    return replace(config, step_count=min(max(step_count, min_step_count), _MAX_STEP_COUNT))


def fit_balanced_networks(
    inputs: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    row_counts: np.ndarray,
    l2: float | np.ndarray,
    config: TrainingConfig,
    seed: int,
) -> NetworkStack:
    """Train one class-balanced network for each row of `row_counts`.

    A network that converges to the constant local minimum (see `TrainingConfig.deep_layer_gain`) is trained again
    with a smaller penalty.

    Args:
        inputs: Standardized inputs, as rows × features.
        labels: Class indices.
        class_count: Number of classes. A binary problem has one output unit.
        row_counts: Multiplicity of each row for each network, as networks × rows.
        l2: The penalty: one value, or one for each network.
        config: The settings that `adapt_config` does not choose.
        seed: Seed of the initial weights and of the batch order.
    """
    from fmlp_core.fuzzy.training import train_networks  # only the processes that fit networks import torch

    row_count, input_count = inputs.shape
    config = adapt_config(config, row_count, input_count, class_count)
    targets = labels[:, np.newaxis] == ([1] if class_count == 2 else np.arange(class_count))
    sample_weights = compute_balanced_weights(labels, row_counts, class_count)
    penalties = np.full(len(row_counts), l2, float)
    stack = train_networks(inputs, targets, sample_weights, penalties, config, seed)
    probe_inputs = inputs[:: 1 + len(inputs) // config.batch_size]
    for _ in range(_MAX_REFIT_COUNT):
        is_constant = np.ptp(stack.predict(probe_inputs), axis=2).max(axis=1) < _MIN_OUTPUT_RANGE
        if not is_constant.any():
            break
        penalties *= _REFIT_PENALTY_RATIO
        refitted_stack = train_networks(
            inputs, targets, sample_weights[is_constant], penalties[is_constant], config, seed
        )
        for layer, refitted_layer in zip(stack.layers, refitted_stack.layers, strict=True):
            layer[is_constant] = refitted_layer
    return stack
