"""The `findings` of a summary: its conclusions as sentences.

A difference is reported only if its confidence interval excludes zero.
"""

from collections.abc import Sequence
from itertools import groupby

from fmlp_core.evaluation.model_names import AREA, FMLP, MAJORITY, MLP, UNTRAINED, format_bound_name
from fmlp_core.evaluation.splits import PRIMARY_TRAIN_FRACTION
from fmlp_core.evaluation.summary import (
    AblationRow,
    BestBaseline,
    ComparisonRow,
    ModelPerformance,
    PaperRowCounts,
    SubgroupMetrics,
)
from fmlp_core.model.interval import CHANCE_AUC, ConfidenceInterval

MIN_SEEDS_FOR_CONCLUSION = 5  # fewer seeds give no usable estimate of the variance between fits
_WARNING_AUC_FRACTION = 0.7  # of the model's AUC above chance
_MIN_WARNING_LESION_COUNT = 30  # smaller subgroups would cause false positives through multiple comparisons
_MAX_LISTED_SUBGROUPS = 3


def describe_model(scope: str, model: ModelPerformance, subgroups: Sequence[SubgroupMetrics]) -> list[str]:
    """Return the findings on one model. `scope` is a phrase that names the lesions, such as "On the test set"."""
    if model.per_class:
        balanced_accuracy = model.intervals["balanced_accuracy"].format_text()
        metrics_text = f"balanced accuracy {balanced_accuracy} and mean AUC {model.auc.format_text()}"
    else:
        rates_text = f"sensitivity {model.sensitivity:.0%} and specificity {model.specificity:.0%}"
        metrics_text = f"AUC {model.auc.format_text()}, {rates_text}"
    findings = [f"{scope}, the model has {metrics_text}."]
    for column, column_subgroups in groupby(subgroups, key=lambda subgroup: subgroup.column):
        if auc_by_value := {subgroup.value: subgroup.auc for subgroup in column_subgroups if subgroup.auc}:
            worst_value, best_value = (
                min(auc_by_value, key=lambda value: auc_by_value[value].high),
                max(auc_by_value, key=lambda value: auc_by_value[value].low),
            )
            if auc_by_value[worst_value].high < auc_by_value[best_value].low:
                findings.append(
                    f"Its AUC depends on {column}: {auc_by_value[worst_value].format_text()} for {worst_value}, "
                    f"and {auc_by_value[best_value].format_text()} for {best_value}."
                )
    if model.framing_auc:
        findings.append(f"Framing, size and flags alone give AUC {model.framing_auc.format_text()}.")
    return findings


def describe_warnings(model: ModelPerformance, subgroups: Sequence[SubgroupMetrics]) -> list[str]:
    """Return a warning if the framing control's AUC approaches the model's, on all lesions or in a subgroup."""
    metrics_by_scope: dict[str, ModelPerformance | SubgroupMetrics] = {"on all lesions": model}
    metrics_by_scope |= {
        f"where {subgroup.column} is {subgroup.value}": subgroup
        for subgroup in subgroups
        if subgroup.count >= _MIN_WARNING_LESION_COUNT
    }
    comparisons = [
        f"{control_auc.mean:.2f} against the model's {auc.mean:.2f} {scope}"
        for scope, metrics in metrics_by_scope.items()
        if (auc := metrics.auc)
        and (control_auc := metrics.framing_auc)
        and control_auc.low > CHANCE_AUC
        and control_auc.mean - CHANCE_AUC >= _WARNING_AUC_FRACTION * (auc.mean - CHANCE_AUC)
    ]
    if not comparisons:
        return []
    return [
        f"A control that sees only framing, size and flags has AUC {'; '.join(comparisons[:_MAX_LISTED_SUBGROUPS])}. "
        "The model's result may reflect how the lesions were photographed; test it on images from another source."
    ]


def describe_comparison(
    primary_rows: Sequence[ComparisonRow],
    auc_gain_over_mlp: ConfidenceInterval,
    best_baseline: BestBaseline,
    seed_count: int,
    *,
    has_fixed_test_set: bool = False,
) -> list[str]:
    """Return the findings of the comparison at its primary split ratio."""
    row_by_model = {row.model: row for row in primary_rows}
    scope = "on the test set" if has_fixed_test_set else "at 80:20"
    return [
        _describe_auc_difference(auc_gain_over_mlp, "the plain network", scope, seed_count),
        _describe_auc_difference(best_baseline.auc, f"the best baseline ({best_baseline.model})", scope, seed_count),
        f"Lesion area alone gives AUC {row_by_model[AREA].auc.mean:.2f}, "
        f"and always naming the most frequent class gives accuracy {row_by_model[MAJORITY].accuracy.mean:.0%}.",
    ]


def describe_ablation(rows: Sequence[AblationRow], seed_count: int) -> list[str]:
    """Return the findings of the ablation study."""
    fuzzy_rows = [row for row in rows if row.variant != MLP]
    significant_rows = [row for row in fuzzy_rows if row.gain.low > 0 or row.gain.high < 0]
    gains = [row.gain.mean for row in fuzzy_rows]
    gain_range = f"the gains in AUC over the plain network run from {min(gains):+.3f} to {max(gains):+.3f}"
    if seed_count < MIN_SEEDS_FOR_CONCLUSION:
        return [_describe_too_few_seeds(seed_count, "whether a fuzzy part helps", gain_range)]
    if not significant_rows:
        return [
            f"No fuzzy part helps measurably, with or without flipped labels: {gain_range}, and every interval holds 0."
        ]
    return [
        f"In {len(fuzzy_rows)} comparisons, of which about one would stand out by chance, {gain_range}.",
        *(
            f"{row.variant} {'helps' if row.gain.mean > 0 else 'hurts'} with {row.flipped:.0%} of labels "
            f"flipped: {row.gain.format_text('+.3f')}."
            for row in significant_rows
        ),
    ]


def describe_paper_protocol(comparison: Sequence[ComparisonRow], row_counts: PaperRowCounts) -> list[str]:
    """Return the findings of the paper's protocol."""
    accuracy_by_model = {row.model: row.accuracy for row in comparison if row.train_fraction == PRIMARY_TRAIN_FRACTION}
    lower_accuracy = accuracy_by_model[format_bound_name(FMLP, "lower")].mean
    upper_accuracy = accuracy_by_model[format_bound_name(FMLP, "upper")].mean
    findings = [
        f"By the published recipe at 80:20, the F-MLP's accuracy is {accuracy_by_model[FMLP].format_text('.1%')}; "
        "the paper reports 95.2% on its own labels.",
        f"That is the better bound, picked on each test set. The lower bound alone scores {lower_accuracy:.1%}, "
        f"the upper {upper_accuracy:.1%} and the plain network {accuracy_by_model[MLP].mean:.1%}.",
        f"The lower bound's network with no training at all scores {accuracy_by_model[UNTRAINED].format_text('.1%')}.",
    ]
    if row_counts.augmented:
        findings.append(
            f"{row_counts.augmented:,} of the {row_counts.total:,} rows are turned or flipped copies, which fall on "
            "both sides of a split and so flatter every model that learns."
        )
    return findings


def _describe_auc_difference(difference: ConfidenceInterval, reference_model: str, scope: str, seed_count: int) -> str:
    evidence = f"{scope} its AUC differs by {difference.format_text('+.3f')}"
    if seed_count < MIN_SEEDS_FOR_CONCLUSION:
        return _describe_too_few_seeds(seed_count, f"how the F-MLP compares with {reference_model}", evidence)
    if difference.low > 0:
        conclusion = f"The F-MLP beat {reference_model}"
    elif difference.high < 0:
        conclusion = f"The F-MLP did worse than {reference_model}"
    else:
        conclusion = f"The F-MLP did no better or worse than {reference_model}, as far as these labels can tell"
    return f"{conclusion}: {evidence}."


def _describe_too_few_seeds(seed_count: int, question: str, evidence: str) -> str:
    remedy = f"use --seeds {MIN_SEEDS_FOR_CONCLUSION} or more"
    return f"{seed_count} seeds are too few to tell {question} ({remedy}): {evidence}."
