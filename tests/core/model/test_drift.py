"""Drift detection."""

import numpy as np
import pytest
from scipy import stats

from fmlp_core.model.card import CardLabels
from fmlp_core.model.drift import compute_quantiles, detect_drift
from fmlp_core.model.ensemble import load_shipped_model


@pytest.fixture(scope="module")
def training_columns():
    rng = np.random.default_rng(0)
    return {"continuous": rng.normal(size=2000), "binary": rng.integers(0, 2, 2000)}


@pytest.fixture(scope="module")
def card(training_columns):
    labels = CardLabels(description="", positive=1000, negative=1000)
    quantiles = {name: compute_quantiles(values) for name, values in training_columns.items()}
    return load_shipped_model().card.model_copy(update={"labels": labels, "quantiles": quantiles})


def test_same_distribution_with_ties_and_nulls_is_not_drift(card):
    rng = np.random.default_rng(1)
    assert detect_drift(card, {"continuous": [None, *rng.normal(size=500)], "binary": rng.integers(0, 2, 500)}) == []


def test_small_sample_is_not_drift(card):
    assert detect_drift(card, {"continuous": [3.0, 3.0], "binary": [None]}) == []


def test_drift_distance_matches_kolmogorov_smirnov_statistic(card, training_columns):
    shifted_values = np.random.default_rng(1).normal(1, size=500)
    (drift,) = detect_drift(card, {"continuous": shifted_values})
    expected_distance = stats.ks_2samp(training_columns["continuous"], shifted_values).statistic
    assert drift.distance == pytest.approx(expected_distance, abs=0.03)
    assert (drift.trained_median, drift.median) == pytest.approx((0, 1), abs=0.15)
