"""Subgroup metrics, the framing control, and the findings on both."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import recall_score, roc_auc_score

from fmlp_core.evaluation.findings import describe_model, describe_warnings
from fmlp_core.evaluation.framing import build_framing_inputs
from fmlp_core.evaluation.metrics import ScoredLesions
from fmlp_core.evaluation.performance import PerformanceEvaluator
from tests.support.labeled_datasets import create_scored_lesions, generate_dataset

ROW_COUNT = 800
LABELS = np.arange(ROW_COUNT) % 2
CLINICS = np.where(np.arange(ROW_COUNT) < ROW_COUNT / 2, "north", "south")


def summarize_performance(class_separations, subgroup_columns, **framing_columns):
    """Return the probabilities, metrics and subgroups of a model that separates the classes by `class_separations`."""
    probabilities = expit(np.random.default_rng(1).normal(size=ROW_COUNT) + class_separations * (LABELS - 0.5))
    framing_inputs = build_framing_inputs(generate_dataset(ROW_COUNT, 0).columns | framing_columns)
    evaluator = PerformanceEvaluator(create_scored_lesions(LABELS, probabilities), framing_inputs, is_out_of_bag=False)
    return probabilities, evaluator.summarize_model("v", ("a", "b")), evaluator.summarize_subgroups(subgroup_columns)


def test_subgroup_metrics_match_scikit_learn_and_are_none_without_enough_rows():
    sites = np.array(["arm"] * 60 + [""] * (ROW_COUNT - 61) + ["sole"])
    probabilities, _, (arm_subgroup, sole_subgroup) = summarize_performance(1, {"site": sites})
    is_positive, predictions = LABELS[:60] == 1, probabilities[:60] >= 0.5
    assert (arm_subgroup.value, arm_subgroup.count, arm_subgroup.positive) == ("arm", 60, 30)
    assert arm_subgroup.auc.mean == pytest.approx(roc_auc_score(is_positive, probabilities[:60]))
    assert arm_subgroup.sensitivity == recall_score(is_positive, predictions)
    assert arm_subgroup.specificity == recall_score(~is_positive, ~predictions)
    assert (sole_subgroup.value, sole_subgroup.positive, sole_subgroup.auc, sole_subgroup.specificity) == (
        "sole",
        1,
        None,
        None,
    )


def test_warning_names_confounded_subgroup_despite_low_pooled_framing_auc():
    is_flipped = np.random.default_rng(0).random(ROW_COUNT) < np.where(CLINICS == "south", 0.08, 0.7)
    _, model, subgroups = summarize_performance(
        np.where(CLINICS == "south", 2.3, 0.7), {"clinic": CLINICS}, touches_frame=(LABELS ^ is_flipped).astype(float)
    )
    assert subgroups[1].framing_auc.mean == pytest.approx(0.92, abs=0.04)
    (warning,) = describe_warnings(model, subgroups)
    assert "where clinic is south" in warning
    assert "on all lesions" not in warning
    assert describe_model("Overall", model, subgroups)[1].startswith("Its AUC depends on clinic")


def test_framing_control_detects_nonmonotonic_dependence_on_resolution():
    widths = np.where(LABELS == 1, 1024.0, np.where(CLINICS == "north", 512, 2048))
    _, model, subgroups = summarize_performance(2, {}, width=widths, height=widths)
    assert model.framing_auc.mean > 0.99
    assert "on all lesions" in describe_warnings(model, subgroups)[0]


def test_uninformative_framing_gives_no_warning():
    _, model, subgroups = summarize_performance(1, {"clinic": CLINICS})
    assert model.framing_auc.low < 0.5 < model.framing_auc.high
    assert describe_warnings(model, subgroups) == []
    assert not any("depends on" in finding for finding in describe_model("Overall", model, subgroups))


@pytest.mark.parametrize("class_count", [2, 3])
def test_sensitivity_of_a_rare_class_has_the_wilson_interval_of_that_class(class_count):
    labels = np.append(np.arange(ROW_COUNT - 10) % (class_count - 1), [class_count - 1] * 10)
    lesions = ScoredLesions(labels, np.eye(class_count)[np.zeros(ROW_COUNT, int)], np.arange(ROW_COUNT))
    framing_inputs = build_framing_inputs(generate_dataset(ROW_COUNT, 0).columns)
    model = PerformanceEvaluator(lesions, framing_inputs, is_out_of_bag=False).summarize_model("v", "abc")
    interval = model.per_class[-1].sensitivity if model.per_class else model.intervals["sensitivity"]
    assert (interval.low, interval.high) == pytest.approx(binomtest(0, 10).proportion_ci(method="wilson"))
