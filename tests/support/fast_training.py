"""Training without the cost of the classifier comparison, for tests of the saved model."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest

from fmlp_core.evaluation.comparison import compare_models
from fmlp_core.model.ensemble import load_shipped_model
from fmlp_jobs.training import default_protocol
from tests.support.labeled_datasets import generate_dataset


@cache
def _compute_reusable_fits():
    return compare_models(generate_dataset(30, class_separation=2), train_fraction=0.8, seed=0)


def _get_reusable_fits(dataset, train_fraction, seed):
    return [replace(fit, train_fraction=train_fraction, seed=seed) for fit in _compute_reusable_fits()]


@contextmanager
def skip_comparison():
    """Replace the comparison and the decision surface with constants. With `seeds=2`, training stays in-process."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(default_protocol, "compare_models", _get_reusable_fits)
        monkeypatch.setattr(
            default_protocol, "compute_decision_surface", lambda dataset, seed: load_shipped_model().card.surface
        )
        yield
