"""Conversion of a training set to mini-batches, in the tensor layout of `Backpropagation` and `FuzzyCMeans`."""

import math
from typing import NamedTuple

import numpy as np
import torch

from fmlp_core.fuzzy.cmeans import EPSILON, FuzzyCMeans
from fmlp_core.fuzzy.config import TrainingConfig


class Batch(NamedTuple):
    """One mini-batch, which all networks in a stack share.

    Attributes:
        inputs: Networks × (1 + features) × rows.
        targets: Output units × rows.
        loss_weights: Networks × 1 × rows, scaled so that the batch's loss estimates that of the whole training set.
        cluster_weights: `loss_weights` normalized to sum to 1 for each network.
        hidden_cluster_weights: `cluster_weights` repeated for each hidden layer along the first axis.
        input_margins: C-means membership margins of `inputs`, as networks × 1 × rows; empty if ambiguity is "none".
    """

    inputs: torch.Tensor
    targets: torch.Tensor
    loss_weights: torch.Tensor
    cluster_weights: torch.Tensor
    hidden_cluster_weights: torch.Tensor
    input_margins: torch.Tensor


def create_batches(
    inputs: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, config: TrainingConfig, seed: int
) -> list[Batch]:
    """Return shuffled batches of equal size, for the arguments of `training.train_networks`.

    The last batch is padded with rows of the first. At most `config.step_count` + 1 batches are returned.
    """
    row_count, network_count = len(inputs), len(sample_weights)
    batch_count = math.ceil(row_count / config.batch_size)
    row_order = np.random.default_rng(seed).permutation(row_count) if batch_count > 1 else np.arange(row_count)
    indices_by_batch = np.resize(row_order, (batch_count, math.ceil(row_count / batch_count)))

    def to_tensor(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values, inputs.dtype))

    batches = []
    cmeans: FuzzyCMeans | None = None
    for indices in indices_by_batch[: config.step_count + 1]:
        batch_inputs = to_tensor(np.vstack([np.ones(len(indices)), inputs[indices].T])).expand(network_count, -1, -1)
        loss_weights = to_tensor(sample_weights[:, np.newaxis, indices] * batch_count)
        cluster_weights = loss_weights / loss_weights.sum(dim=2, keepdim=True).clamp(min=EPSILON)
        # The inputs are constant, so each batch is clustered once, starting from the previous batch's centers.
        if config.ambiguity == "none":
            input_margins = torch.empty(0)
        elif cmeans is None:
            cmeans = FuzzyCMeans(batch_inputs, cluster_weights)
            input_margins = cmeans.fit(batch_inputs, cluster_weights)
        else:
            input_margins = cmeans.update_centers(batch_inputs, cluster_weights)
        batches.append(
            Batch(
                inputs=batch_inputs,
                targets=to_tensor(targets[indices].T),
                loss_weights=loss_weights,
                cluster_weights=cluster_weights,
                hidden_cluster_weights=cluster_weights.repeat(len(config.hidden_layer_sizes), 1, 1),
                input_margins=input_margins,
            )
        )
    return batches
