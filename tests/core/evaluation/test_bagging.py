"""The bootstrap ensemble and the prediction intervals that it gives."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from fmlp_core.evaluation.bagging import fit_ensemble
from fmlp_core.evaluation.feature_selection import select_features
from fmlp_core.evaluation.network_fitting import fit_balanced_networks
from fmlp_core.fuzzy.config import TrainingConfig
from fmlp_core.fuzzy.training import train_networks
from fmlp_core.model.ensemble import INTERVAL_TAIL_COUNT, Model, load_shipped_model
from fmlp_core.model.inputs import build_input_matrix
from tests.support.feature_tables import generate_embeddings
from tests.support.labeled_datasets import convert_to_convexity, generate_dataset


def score_latent_values(latent_values, row_count, seed):
    """Return the scores of a new ensemble. Its classes are normal, so the true probability is expit(latent value)."""
    columns = {"convexity": convert_to_convexity(latent_values), "fractal_dimension": np.full(len(latent_values), 1.5)}
    card_fields = {"features": ["fractal_dimension", "convexity"], "interval_tail_count": INTERVAL_TAIL_COUNT}
    ensemble = fit_ensemble(generate_dataset(row_count, class_separation=1, seed=seed), seed).ensemble
    return Model(ensemble, load_shipped_model().card.model_copy(update=card_fields)).predict(columns)


def test_interval_width_is_close_to_logistic_regression_sampling_error():
    row_count = 600
    scores_per_seed = [score_latent_values(np.array([-1.0, 1.0]), row_count, seed) for seed in range(6)]

    # The asymptotic 90% interval of a logistic regression's slope, which is the efficient estimator here. Class
    # balancing fixes the intercept, so the network's extra parameters can only widen the interval.
    latent_population = np.random.default_rng(0).normal(np.tile([-0.5, 0.5], 50_000))
    fisher_information = row_count * np.mean(
        expit(latent_population) * expit(-latent_population) * latent_population**2
    )
    minimum_width = 2 * norm.ppf(0.95) * expit(1.0) * expit(-1.0) / np.sqrt(fisher_information)
    assert minimum_width < np.mean([scores.upper - scores.lower for scores in scores_per_seed]) < 2 * minimum_width


@pytest.mark.slow
def test_interval_contains_the_true_probability_at_its_nominal_rate():
    latent_values = norm.ppf(np.linspace(0.05, 0.95, 19), scale=np.sqrt(1.25))  # the range of typical lesions
    scores_per_seed = [score_latent_values(latent_values, row_count=400, seed=seed) for seed in range(30)]
    true_probabilities = expit(latent_values)
    coverage = np.mean(
        [(scores.lower <= true_probabilities) & (true_probabilities <= scores.upper) for scores in scores_per_seed]
    )
    assert coverage == pytest.approx(0.9, abs=0.06)


def test_no_member_is_constant_with_few_rows():
    dataset = generate_dataset(40, class_separation=3)
    inputs = build_input_matrix(dataset.columns, dataset.feature_names)
    assert fit_ensemble(dataset, seed=0).ensemble.predict_members(inputs)[:, 1].std(axis=1).min() > 0.1


def test_fit_recovers_networks_collapsed_by_strong_l2_penalty():
    labels, row_counts = np.arange(40) % 2, np.ones((30, 40))
    inputs = (np.random.default_rng(0).normal(size=(40, 8)) + labels[:, np.newaxis] - 0.5).astype(np.float32)
    config = TrainingConfig(exponent=0.5, ambiguity="layer", step_count=200)
    networks_without_recovery = train_networks(inputs, labels[:, np.newaxis], row_counts, 16.0, config, 0)
    networks_with_recovery = fit_balanced_networks(inputs, labels, 2, row_counts, 16.0, config, seed=0)
    assert np.ptp(networks_without_recovery.predict(inputs), axis=2).min() < 0.001
    assert np.ptp(networks_with_recovery.predict(inputs), axis=2).min() > 0.01


def test_heldout_probabilities_are_finite_with_five_rows_per_class_and_all_null_feature():
    dataset = generate_dataset(10, class_separation=4)
    dataset.columns["fractal_dimension"][:] = np.nan
    assert np.isfinite(fit_ensemble(dataset, seed=0).heldout_probabilities).all()


def test_fixed_test_set_does_not_affect_the_ensemble():
    dataset = replace(generate_dataset(60, class_separation=2), is_test=np.arange(60) >= 40)
    actual, expected = (fit_ensemble(rows, seed=0) for rows in (dataset, dataset.select_rows(np.arange(40))))
    np.testing.assert_array_equal(actual.heldout_probabilities[:40], expected.heldout_probabilities)
    assert roc_auc_score(dataset.labels[40:], actual.heldout_probabilities[40:, 1]) > 0.8


@pytest.mark.parametrize(("embedding_effect", "is_embedding_selected"), [(0, False), (6, True)])
def test_embedding_is_selected_only_if_informative(embedding_effect, is_embedding_selected):
    dataset = generate_dataset(200, class_separation=1.5)
    dataset.columns["embedding"] = np.array(generate_embeddings(dataset.labels, embedding_effect), object)
    dataset = replace(
        dataset, feature_names=(*dataset.feature_names, "embedding"), fallback_feature_sets=(dataset.feature_names,)
    )
    assert ("embedding" in select_features(dataset, seed=0)) == is_embedding_selected
