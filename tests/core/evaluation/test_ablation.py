"""The ablation study."""

from dataclasses import replace
from itertools import product

import pytest

from fmlp_core.evaluation.ablation import LABEL_NOISE_RATES, VARIANTS, AblationResult, run_ablation, summarize_ablation
from tests.support.labeled_datasets import generate_dataset


@pytest.fixture(scope="module")
def inverted_results():
    return run_ablation(generate_dataset(100, class_separation=6), label_noise_rate=1.0, seed=0)


def compute_findings(template_fit, gain, split_count=5):
    """Return the findings if only the last variant, at the highest noise rate, differs from the MLP, by `gain`."""
    results = []
    for variant, rate, seed in product(VARIANTS, LABEL_NOISE_RATES, range(split_count)):
        auc = 0.7 + seed / 100
        if (variant, rate) == ("Both, weighted by sample", 0.3):
            auc += gain + (seed - 2) / 100
        results.append(AblationResult(variant, rate, replace(template_fit, seed=seed, metrics={"auc": auc})))
    return summarize_ablation(generate_dataset(1000, class_separation=1), results).findings


def test_label_noise_inverts_only_training_labels(inverted_results):
    assert max(result.fit.metrics["auc"] for result in inverted_results) < 0.05


def test_findings_omit_gain_whose_interval_contains_zero(inverted_results):
    assert compute_findings(inverted_results[0].fit, gain=0.01)[0].startswith("No fuzzy part helps")


def test_findings_report_gain_whose_interval_excludes_zero(inverted_results):
    finding = compute_findings(inverted_results[0].fit, gain=-0.1)[1]
    assert finding.startswith("Both, weighted by sample hurts with 30% of labels flipped: -0.100")


def test_four_splits_give_no_conclusion(inverted_results):
    (finding,) = compute_findings(inverted_results[0].fit, gain=-0.3, split_count=4)
    assert finding.startswith("4 seeds are too few")
