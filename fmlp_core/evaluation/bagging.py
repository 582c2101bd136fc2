"""Bootstrap aggregation: fitting of the saved ensemble, and its out-of-bag predictions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fmlp_core.border.measures import FEATURE_SETS
from fmlp_core.evaluation.candidates import FUZZY_MLPS
from fmlp_core.evaluation.feature_selection import select_features
from fmlp_core.evaluation.network_fitting import compute_l2_penalty, fit_balanced_networks
from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_core.fuzzy.scaling import Scaler
from fmlp_core.model.card import MEMBERS_PER_BOUND, DecisionSurface
from fmlp_core.model.drift import compute_quantiles
from fmlp_core.model.ensemble import Ensemble
from fmlp_core.model.inputs import build_input_matrix

_SURFACE_GRID_SIZE = 25
_SURFACE_QUANTILE_RANGE = (0.01, 0.99)


class BaggingResult(NamedTuple):
    """A fitted ensemble.

    Attributes:
        ensemble: The networks.
        feature_names: The names of the networks' input features.
        heldout_probabilities: Lesions × classes: the mean over the members that did not sample the lesion's group.
    """

    ensemble: Ensemble
    feature_names: tuple[str, ...]
    heldout_probabilities: np.ndarray


def fit_ensemble(dataset: LabeledDataset, seed: int) -> BaggingResult:
    """Fit `MEMBERS_PER_BOUND` F-MLPs of each bound, each on a class-balanced bootstrap sample of the groups."""
    is_training = dataset.is_training
    training_set = dataset.select_rows(is_training)
    feature_names = select_features(training_set, seed)
    inputs = build_input_matrix(dataset.columns, feature_names)
    scaler = Scaler.fit(inputs[is_training])
    scaled_inputs, labels, class_count = scaler.transform(inputs[is_training]), training_set.labels, dataset.class_count
    l2 = compute_l2_penalty(len(labels), inputs.shape[1], class_count)
    sample_counts = _draw_bootstrap_samples(training_set.group_ids, len(FUZZY_MLPS) * MEMBERS_PER_BOUND, seed)
    stacks = tuple(
        fit_balanced_networks(scaled_inputs, labels, class_count, bound_counts, l2, candidate.config, seed)
        for candidate, bound_counts in zip(FUZZY_MLPS, np.split(sample_counts, len(FUZZY_MLPS)), strict=True)
    )
    ensemble = Ensemble(scaler, stacks)
    is_out_of_bag = np.ones((len(sample_counts), 1, len(inputs)), bool)
    is_out_of_bag[:, 0, is_training] = sample_counts == 0
    return BaggingResult(ensemble, feature_names, ensemble.predict_members(inputs).mean(axis=0, where=is_out_of_bag).T)


def compute_decision_surface(dataset: LabeledDataset, seed: int) -> DecisionSurface | None:
    """Fit an ensemble on the paper's two measures only, and evaluate it on a grid that covers their range.

    Returns:
        The surface, or None with more than two classes.
    """
    if dataset.class_count > 2:
        return None
    feature_names = FEATURE_SETS["paper"]
    ensemble = fit_ensemble(replace(dataset, feature_names=feature_names, fallback_feature_sets=()), seed).ensemble
    axes = {}
    for name in feature_names:
        min_value, max_value = compute_quantiles(dataset.columns[name], _SURFACE_QUANTILE_RANGE)
        axes[name] = np.linspace(min_value, max_value, _SURFACE_GRID_SIZE)
    grid = {name: coordinates.ravel() for name, coordinates in zip(axes, np.meshgrid(*axes.values()), strict=True)}
    probabilities = ensemble.predict_members(build_input_matrix(grid, feature_names))[:, 1].mean(axis=0)
    return DecisionSurface(
        fractal_dimension=axes["fractal_dimension"].round(5).tolist(),
        convexity=axes["convexity"].round(5).tolist(),
        p=probabilities.reshape(_SURFACE_GRID_SIZE, -1).round(3).tolist(),
    )


def _draw_bootstrap_samples(group_ids: np.ndarray, member_count: int, seed: int) -> np.ndarray:
    """Sample whole groups with replacement, and return each row's multiplicity for each member (members × rows)."""
    distinct_ids, group_indices = np.unique(group_ids, return_inverse=True)
    group_count = len(distinct_ids)
    draw_counts = np.random.default_rng(seed).multinomial(
        group_count, np.full(group_count, 1 / group_count), member_count
    )
    draw_counts[0, draw_counts.all(axis=0)] = 0  # every group must be out of bag for at least one member
    return draw_counts[:, group_indices]
