"""The fuzzy component of the weight update (Eq. 13): smaller steps for layers whose inputs are ambiguous."""

from collections.abc import Sequence

import torch

from fmlp_core.fuzzy.batches import Batch
from fmlp_core.fuzzy.cmeans import EPSILON, FuzzyCMeans
from fmlp_core.fuzzy.config import TrainingConfig


class AmbiguityWeighting:
    """Derives step multipliers and loss weights from the c-means membership margins of each layer's inputs."""

    def __init__(self, config: TrainingConfig, network_count: int, dtype: torch.dtype) -> None:
        self._mode, self._network_count = config.ambiguity, network_count
        self._min_factor = torch.tensor(max(config.min_factor, EPSILON), dtype=dtype)
        self._step_factors = torch.empty(1 + len(config.hidden_layer_sizes), network_count, 1, 1, dtype=dtype)
        self._step_factors_by_layer = self._step_factors.unbind()
        self._cmeans: FuzzyCMeans | None = None

    def update_weights(
        self, hidden_activations: torch.Tensor, batch: Batch
    ) -> tuple[Sequence[torch.Tensor], torch.Tensor]:
        """Advance the clustering of `hidden_activations` by one iteration.

        The activations change little between steps, so one iteration from the previous centers tracks them.

        Returns:
            Each layer's step multiplier (networks × 1 × 1; no entries if ambiguity is "none"), and the rows' loss
            weights (networks × 1 × rows).
        """
        if self._mode == "none":
            return (), batch.loss_weights
        if self._cmeans is None:
            self._cmeans = FuzzyCMeans(hidden_activations, batch.hidden_cluster_weights)
            self._cmeans.fit(hidden_activations, batch.hidden_cluster_weights)
        hidden_margins = self._cmeans.update_centers(hidden_activations, batch.hidden_cluster_weights)
        row_count = hidden_activations.shape[2]
        margins = torch.cat([batch.input_margins, hidden_margins]).view(-1, self._network_count, 1, row_count)
        if self._mode == "sample":
            margins.clamp_min_(self._min_factor)
        torch.sum(margins * batch.cluster_weights, dim=3, keepdim=True, out=self._step_factors)
        self._step_factors.clamp_min_(self._min_factor)
        if self._mode == "layer":
            return self._step_factors_by_layer, batch.loss_weights
        # Average the relative margins over the layers, because a common loss requires the same row weights.
        return self._step_factors_by_layer, batch.loss_weights * (margins / self._step_factors).mean(dim=0)
