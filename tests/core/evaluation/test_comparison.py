"""The model comparison on data whose optimal AUC is known."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from fmlp_core.evaluation.aggregation import build_comparison_table
from fmlp_core.evaluation.bagging import fit_ensemble
from fmlp_core.evaluation.comparison import compare_models
from fmlp_core.evaluation.findings import describe_comparison
from fmlp_core.evaluation.fit_result import SeedAggregator
from fmlp_core.evaluation.splits import split_train_test
from fmlp_core.evaluation.summary import BestBaseline
from fmlp_core.model.interval import ConfidenceInterval
from tests.support.labeled_datasets import generate_dataset


def test_models_approach_optimal_auc_and_controls_score_chance():
    fits = compare_models(generate_dataset(2400, class_separation=1.5), train_fraction=0.5, seed=0)
    aucs = {fit.model: fit.metrics["auc"] for fit in fits}
    assert aucs.pop("Majority class") == 0.5
    assert aucs.pop("Lesion area alone") == pytest.approx(0.5, abs=0.06)
    assert aucs.pop("Framing alone") == pytest.approx(0.5, abs=0.06)
    assert list(aucs.values()) == pytest.approx([norm.cdf(1.5 / np.sqrt(2))] * 10, abs=0.04)


def test_duplicate_rows_do_not_leak_random_labels():
    aucs = defaultdict(list)
    for seed in range(3):
        dataset = generate_dataset(500, class_separation=0, seed=seed).select_rows(np.arange(500).repeat(3))
        for fit in compare_models(dataset, train_fraction=0.5, seed=seed):
            aucs[fit.model].append(fit.metrics["auc"])
        out_of_bag_probabilities = fit_ensemble(dataset, seed).heldout_probabilities[:, 1]
        aucs["ensemble"].append(roc_auc_score(dataset.labels, out_of_bag_probabilities))
    mean_aucs = {model: np.mean(values) for model, values in aucs.items()}
    assert mean_aucs == pytest.approx(dict.fromkeys(aucs, 0.5), abs=0.06)


def test_tuning_does_not_depend_on_test_rows():
    dataset = generate_dataset(80, class_separation=1)
    is_test_row = np.isin(np.arange(80), split_train_test(dataset, train_fraction=0.7, seed=0).test_indices)
    changed_measures = {name: np.where(is_test_row, values[::-1], values) for name, values in dataset.columns.items()}
    original_fits = compare_models(dataset, train_fraction=0.7, seed=0)
    changed_fits = compare_models(replace(dataset, columns=changed_measures), train_fraction=0.7, seed=0)
    for name in ("setting", "threshold", "validation_auc"):
        assert [getattr(fit, name) for fit in changed_fits] == [getattr(fit, name) for fit in original_fits]
    assert changed_fits[0].metrics["auc"] != original_fits[0].metrics["auc"]


def test_metrics_are_finite_with_five_rows_per_class_and_all_null_feature():
    dataset = generate_dataset(10, class_separation=4)
    dataset.columns["fractal_dimension"][:] = np.nan
    dataset.columns["area_fraction"][0] = np.nan
    assert all(np.isfinite(fit.metrics["brier"]) for fit in compare_models(dataset, train_fraction=0.5, seed=0))


def test_verdict_requires_five_splits():
    dataset = generate_dataset(400, class_separation=1)
    rows = build_comparison_table(SeedAggregator(dataset), compare_models(dataset, train_fraction=0.8, seed=0) * 2)
    assert min(row.auc.high - row.auc.low for row in rows) > 0.07
    gain = ConfidenceInterval(mean=0.1, low=0.09, high=0.11)
    findings = [describe_comparison(rows, gain, BestBaseline(model="x", auc=gain), count)[0] for count in (4, 5)]
    assert findings[0].startswith("4 seeds are too few")
    assert findings[1].startswith("The F-MLP beat the plain network")
