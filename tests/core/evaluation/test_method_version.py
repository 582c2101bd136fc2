"""Golden values that guard `METHOD_VERSION`.

A failure means that the same data now gives different models or metrics. If that is intended, increment
`METHOD_VERSION`, so that users' stored results are recomputed, and update the version and the values here.
"""

from dataclasses import replace

import numpy as np
import pytest

from fmlp_core.evaluation import METHOD_VERSION
from fmlp_core.evaluation.ablation import run_ablation
from fmlp_core.evaluation.bagging import fit_ensemble
from fmlp_core.evaluation.comparison import compare_models
from fmlp_core.evaluation.paper_protocol import run_paper_split
from fmlp_core.evaluation.splits import split_train_test
from tests.support.labeled_datasets import generate_dataset

GOLDEN_METHOD_VERSION = 2

# Rounding differs between instruction sets. It can swap two similar scores, which changes a test AUC by 0.0014.
TOLERANCE = 0.002
AUC_TOLERANCE = 0.005

# Model name: (setting, AUC, Brier score, threshold)
EXPECTED_COMPARISON = {
    "F-MLP lower": ("l2=9.72", 0.92318, 0.11586, 0.53396),
    "F-MLP upper": ("l2=9.72", 0.92181, 0.12138, 0.50537),
    "MLP": ("l2=9.72", 0.92318, 0.11588, 0.52259),
    "Stochastic gradient descent": ("alpha=0.3", 0.92181, 0.17434, 0.51176),
    "Random forest": ("min_samples_leaf=8", 0.92455, 0.1215, 0.56658),
    "Logistic regression": ("C=0.01", 0.92181, 0.18512, 0.50826),
    "K-nearest neighbours": ("n_neighbors=45", 0.92936, 0.12415, 0.51606),
    "Gaussian naive Bayes": ("var_smoothing=1.0", 0.92318, 0.15911, 0.53636),
    "Support vector machine": ("C=0.2", 0.92455, 0.12125, 0.51438),
    "Decision tree": ("max_depth=2", 0.88477, 0.12075, 0.55179),
    "Majority class": ("strategy=prior", 0.5, 0.25004, 0.5),
    "Lesion area alone": ("C=1.0", 0.369, 0.25919, 0.49956),
    "Framing alone": ("C=1.0", 0.369, 0.25919, 0.49956),
}
EXPECTED_OUT_OF_BAG_PROBABILITIES = [0.25784, 0.75119, 0.49975, 0.78312, 0.10414, 0.866]
EXPECTED_ABLATION_AUCS = {
    "MLP": 0.90672,
    "Type-II sigmoid alone": 0.90398,
    "Fuzzy step alone": 0.90672,
    "Both (Eq. 13)": 0.90123,
    "Both, weighted by sample": 0.84911,
}
# Model name: (accuracy, Brier score)
EXPECTED_PAPER_PROTOCOL = {
    "MLP": (0.85, 0.25244),
    "F-MLP lower": (0.65, 0.29892),
    "F-MLP upper": (0.85, 0.31602),
    "F-MLP": (0.85, 0.31602),
    "Untrained network": (0.65, 0.29902),
    "Stochastic gradient descent": (0.78333, 0.14482),
    "Random forest": (0.8, 0.16022),
    "Logistic regression": (0.78333, 0.18116),
    "K-nearest neighbours": (0.81667, 0.142),
    "Gaussian naive Bayes": (0.76667, 0.14315),
    "Support vector machine": (0.78333, 0.142),
    "Decision tree": (0.78333, 0.21667),
}


@pytest.fixture(scope="module")
def dataset():
    """300 lesions with null measures, groups of one and two, and rows that are not evaluable."""
    dataset, indices = generate_dataset(300, class_separation=1.5), np.arange(300)
    dataset.columns["fractal_dimension"][::25] = np.nan
    return replace(dataset, group_ids=indices - (indices % 3 == 2), is_evaluable=indices % 11 != 0)


def test_golden_values_belong_to_current_method_version():
    assert METHOD_VERSION == GOLDEN_METHOD_VERSION


def test_split_matches_golden_indices(dataset):
    test_indices = split_train_test(dataset, train_fraction=0.8, seed=0).test_indices
    assert test_indices[:10].tolist() == [16, 17, 25, 26, 30, 31, 32, 42, 63, 64]


@pytest.mark.filterwarnings("error::FutureWarning")
def test_comparison_matches_golden_values(dataset):
    fits = compare_models(dataset, train_fraction=0.8, seed=0)
    assert [fit.model for fit in fits] == list(EXPECTED_COMPARISON)
    for fit in fits:
        setting, auc, brier, threshold = EXPECTED_COMPARISON[fit.model]
        assert fit.setting == setting, fit.model
        assert fit.metrics["auc"] == pytest.approx(auc, abs=AUC_TOLERANCE), fit.model
        assert (fit.metrics["brier"], fit.threshold) == pytest.approx((brier, threshold), abs=TOLERANCE), fit.model


def test_ensemble_matches_golden_values(dataset):
    probabilities = fit_ensemble(dataset, seed=0).heldout_probabilities[:6, 1]
    assert probabilities == pytest.approx(EXPECTED_OUT_OF_BAG_PROBABILITIES, abs=TOLERANCE)


def test_ablation_matches_golden_values(dataset):
    aucs = {result.variant: result.fit.metrics["auc"] for result in run_ablation(dataset, label_noise_rate=0.2, seed=0)}
    assert aucs == pytest.approx(EXPECTED_ABLATION_AUCS, abs=AUC_TOLERANCE)


def test_paper_protocol_matches_golden_values():
    fits = run_paper_split(generate_dataset(300, class_separation=1.5), train_fraction=0.8, seed=0)
    assert [fit.model for fit in fits] == list(EXPECTED_PAPER_PROTOCOL)
    for fit in fits:
        expected = pytest.approx(EXPECTED_PAPER_PROTOCOL[fit.model], abs=TOLERANCE)
        assert (fit.metrics["accuracy"], fit.metrics["brier"]) == expected, fit.model
