"""Metrics, compared with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from fmlp_core.evaluation.fit_result import compute_test_metrics
from fmlp_core.evaluation.metrics import (
    ScoredLesions,
    compute_calibration,
    compute_confusion_matrix,
    compute_mean_roc_curve,
    find_equal_error_threshold,
)
from tests.support.labeled_datasets import create_scored_lesions


def generate_predictions(seed, row_count=200, decimals=6):
    """Return labels, and probabilities whose class distributions are symmetric about 0.5. Few `decimals` give ties."""
    is_positive = np.arange(row_count) % 3 == 0
    return is_positive, stats.norm.cdf(np.random.default_rng(seed).normal(is_positive - 0.5)).round(decimals)


@given(st.integers(0, 1000), st.integers(0, 3))
def test_metrics_match_scikit_learn_with_ties(seed, decimals):
    is_positive, probabilities = generate_predictions(seed, decimals=decimals)
    predictions = probabilities >= 0.4
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(is_positive, predictions),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(is_positive, predictions),
        "sensitivity": sklearn_metrics.recall_score(is_positive, predictions),
        "specificity": sklearn_metrics.recall_score(~is_positive, ~predictions),
        "f1": sklearn_metrics.f1_score(is_positive, predictions),
        "auc": sklearn_metrics.roc_auc_score(is_positive, probabilities),
        "brier": sklearn_metrics.brier_score_loss(is_positive, probabilities),
        "tp": (is_positive & predictions).sum(),
        "tn": (~is_positive & ~predictions).sum(),
        "fp": (~is_positive & predictions).sum(),
        "fn": (is_positive & ~predictions).sum(),
    }
    actual = compute_test_metrics(create_scored_lesions(is_positive, probabilities, threshold=0.4))
    assert actual == pytest.approx(expected)
    assert list(actual) == list(expected)


@pytest.mark.parametrize("seed", range(3))
def test_multiclass_metrics_match_scikit_learn_macro_averages(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 200, p=[0.5, 0.3, 0.1, 0.1])
    probabilities = softmax(np.eye(4)[labels] + rng.normal(size=(200, 4)), axis=1)
    lesions, predictions = ScoredLesions(labels, probabilities, np.arange(200)), probabilities.argmax(axis=1)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(labels, predictions),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(labels, predictions),
        "f1": sklearn_metrics.f1_score(labels, predictions, average="macro"),
        "auc": sklearn_metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
    }
    binary_matrices = sklearn_metrics.multilabel_confusion_matrix(labels, predictions)
    expected |= zip(("tn", "fp", "fn", "tp"), binary_matrices.sum(axis=0).ravel(), strict=True)
    actual = compute_test_metrics(lesions)
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    np.testing.assert_array_equal(
        compute_confusion_matrix(lesions), sklearn_metrics.confusion_matrix(labels, predictions)
    )


@given(st.integers(0, 1000), st.integers(0, 3))
def test_area_under_mean_roc_curve_is_mean_auc(seed, decimals):
    test_sets = [generate_predictions(seed + offset, decimals=decimals) for offset in range(2)]
    curve = compute_mean_roc_curve(*(create_scored_lesions(*test_set) for test_set in test_sets))
    expected = np.mean([sklearn_metrics.roc_auc_score(*test_set) for test_set in test_sets])
    assert np.trapezoid(curve.tpr, curve.fpr) == pytest.approx(expected, abs=0.005)


def test_calibration_matches_scikit_learn():
    is_positive, probabilities = generate_predictions(seed=0)
    bins = compute_calibration(create_scored_lesions(is_positive, probabilities))
    expected = calibration_curve(is_positive, probabilities, n_bins=10, strategy="uniform")
    np.testing.assert_allclose([[item.observed for item in bins], [item.p for item in bins]], expected)
    assert [item.count for item in bins] == np.histogram(probabilities, bins=10, range=(0, 1))[0].tolist()


def test_equal_error_threshold_of_symmetric_classes_is_one_half():
    lesions = create_scored_lesions(*generate_predictions(seed=0, row_count=30_000))
    assert find_equal_error_threshold(lesions.labels, lesions.probabilities) == pytest.approx(0.5, abs=0.01)


def test_equal_error_threshold_is_midway_between_separable_classes():
    lesions = create_scored_lesions([0, 0, 1], np.array([0.1, 0.2, 0.4]))
    assert find_equal_error_threshold(lesions.labels, lesions.probabilities) == pytest.approx(0.3)
