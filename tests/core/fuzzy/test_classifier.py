"""`FuzzyMLPClassifier` on standard data sets, and its conformance to scikit-learn's estimator API."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fmlp_core import FuzzyMLPClassifier


def compute_test_accuracy(X, y, **parameters):
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    return FuzzyMLPClassifier(random_state=0, **parameters).fit(X_train, y_train).score(X_test, y_test)


@parametrize_with_checks([FuzzyMLPClassifier(max_iter=100)])
def test_passes_scikit_learn_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ambiguity", ["layer", "sample"])
@pytest.mark.parametrize("bound", ["lower", "upper"])
def test_learns_xor_and_two_moons(bound, ambiguity):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (200, 2))
    noisy_xor = bits + rng.normal(0, 0.1, bits.shape), bits[:, 0] ^ bits[:, 1]
    for X, y in (noisy_xor, make_moons(400, noise=0.1, random_state=0)):
        assert compute_test_accuracy(X, y, bound=bound, ambiguity=ambiguity) >= 0.97


@pytest.mark.parametrize("alpha", [1, 1.3, 5])
@pytest.mark.parametrize("bound", ["lower", "upper"])
def test_learns_three_classes_with_any_alpha(bound, alpha):
    assert compute_test_accuracy(*load_iris(return_X_y=True), bound=bound, alpha=alpha) > 0.9


def test_learns_digits_with_mini_batches():
    X, y = load_digits(return_X_y=True)
    assert compute_test_accuracy(X, y, hidden_layer_sizes=(24,), n_init=1, batch_size=256) > 0.93


def test_min_factor_prevents_frozen_first_layer_with_many_features():
    X = np.random.default_rng(0).normal(size=(600, 30))
    assert compute_test_accuracy(X, X[:, 0] > 0, min_factor=0) < 0.75
    assert compute_test_accuracy(X, X[:, 0] > 0) > 0.93


def test_supports_grid_search_in_pipeline():
    pipeline = make_pipeline(PCA(2), FuzzyMLPClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"fuzzymlpclassifier__max_iter": [1, 200]}, cv=2).fit(*load_iris(return_X_y=True))
    assert search.best_params_ == {"fuzzymlpclassifier__max_iter": 200}


@pytest.mark.parametrize(
    ("name", "value"), [("alpha", 0.5), ("bound", "middle"), ("hidden_layer_sizes", ()), ("max_iter", 0)]
)
def test_fit_error_names_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        FuzzyMLPClassifier(**{name: value}).fit([[0], [1]], [0, 1])
