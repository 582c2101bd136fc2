"""Confidence intervals, compared with SciPy and with simulation."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from fmlp_core.evaluation.intervals import compute_interval_by_group, compute_interval_over_splits
from fmlp_core.evaluation.metrics import estimate_auc, estimate_metrics
from tests.support.labeled_datasets import create_scored_lesions


def generate_grouped_scores(seed, group_count, group_size=3):
    """Return scores with unit variance, of which 80% is shared within a group. The class means are ±0.75."""
    rng = np.random.default_rng(seed)
    group_ids = np.arange(group_count).repeat(group_size)
    labels = group_ids % 3 == 0
    noise = np.sqrt(0.8) * rng.normal(size=group_count)[group_ids] + np.sqrt(0.2) * rng.normal(size=len(labels))
    return create_scored_lesions(labels, expit(noise + 1.5 * (labels - 0.5)), group_ids)


def test_intervals_by_group_cover_the_true_metrics():
    true_rate = stats.norm.cdf(0.75)
    expected = dict.fromkeys(("sensitivity", "balanced_accuracy"), true_rate) | {"auc": stats.norm.cdf(1.5 / 2**0.5)}
    coverage = dict.fromkeys(expected, 0)
    for seed in range(300):
        lesions = generate_grouped_scores(seed, group_count=120)
        estimates = estimate_metrics(lesions)
        for name, true_value in expected.items():
            interval = compute_interval_by_group(estimates[name], lesions)
            coverage[name] += (interval.low <= true_value <= interval.high) / 300
    assert all(0.93 <= fraction <= 0.998 for fraction in coverage.values()), coverage


def test_out_of_bag_interval_has_twice_the_sampling_variance():
    simulated_std = np.std([estimate_auc(generate_grouped_scores(seed, 600)).value for seed in range(300)])
    lesions = generate_grouped_scores(0, 600)
    interval = compute_interval_by_group(estimate_auc(lesions), lesions, is_out_of_bag=True)
    assert interval.high - interval.mean == pytest.approx(1.96 * np.sqrt(2) * simulated_std, rel=0.12)


def test_duplicates_within_groups_do_not_narrow_an_interval():
    lesions = generate_grouped_scores(0, 300)
    duplicated_lesions = lesions.select_rows(np.arange(900).repeat(4))
    actual, expected = (compute_interval_by_group(estimate_auc(rows), rows) for rows in (duplicated_lesions, lesions))
    assert actual.model_dump() == pytest.approx(expected.model_dump())


def test_interval_over_splits_has_nadeau_bengio_variance():
    values = [0.70, 0.72, 0.75, 0.71, 0.77]
    low, high = stats.t.interval(0.95, 4, np.mean(values), np.std(values, ddof=1) * np.sqrt(1 / 5 + 20 / 80))
    interval = compute_interval_over_splits(values, train_fraction=0.8, group_counts=np.array([500, 500]))
    assert interval.model_dump() == pytest.approx({"mean": 0.73, "low": low, "high": high})


@pytest.mark.parametrize("success_count", [0, 90, 120])
def test_identical_split_values_give_the_wilson_interval(success_count):
    interval = compute_interval_over_splits([success_count / 120] * 2, 0.8, group_counts=np.array([60, 60]))
    expected = stats.binomtest(success_count, 120).proportion_ci(method="wilson")
    assert (interval.low, interval.high) == pytest.approx(expected, abs=1e-9)


def test_small_constant_difference_is_not_significant():
    interval = compute_interval_over_splits([0.007] * 10, 0.8, group_counts=np.array([60, 60]), is_difference=True)
    assert interval.low < 0 < interval.high
