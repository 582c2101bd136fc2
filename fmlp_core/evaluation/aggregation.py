"""Aggregation of the comparison's fit results into the training summary."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from fmlp_core.evaluation.findings import describe_comparison, describe_model, describe_warnings
from fmlp_core.evaluation.fit_result import FitResult, SeedAggregator, select_best_bound
from fmlp_core.evaluation.metrics import METRIC_NAMES, compute_calibration, compute_mean_roc_curve
from fmlp_core.evaluation.model_names import MLP, ModelKind
from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_core.evaluation.summary import (
    AblationSummary,
    BestBaseline,
    ComparisonRow,
    ConfusionCounts,
    FixedTestSet,
    LabelSummary,
    ModelCurves,
    ModelSummary,
    PairedDifference,
    SubgroupMetrics,
    TrainingSummary,
)
from fmlp_core.model.interval import ConfidenceInterval


def build_training_summary(
    *,
    fingerprint: str,
    classes: tuple[str, ...],
    labels: LabelSummary,
    features: list[str],
    dataset: LabeledDataset,
    model: ModelSummary,
    test_set: FixedTestSet | None,
    fits: Sequence[FitResult],
    subgroups: list[SubgroupMetrics],
    study: AblationSummary | None,
) -> TrainingSummary:
    """Aggregate `fits`, the results of `compare_models` on `dataset` for all its split ratios and seeds.

    The other arguments are stored unchanged, in the fields of the same names.
    """
    aggregator = SeedAggregator(dataset)
    comparison = build_comparison_table(aggregator, fits)
    paired_differences = [
        PairedDifference(
            train_fraction=fraction,
            against=MLP,
            auc=_estimate_paired_difference(aggregator, fits, MLP, fraction, "auc"),
            balanced_accuracy=_estimate_paired_difference(aggregator, fits, MLP, fraction, "balanced_accuracy"),
        )
        for fraction in dataset.train_fractions
    ]
    primary_fraction = dataset.train_fractions[0]
    primary_rows = [row for row in comparison if row.train_fraction == primary_fraction]
    baseline_name = max(
        (row for row in primary_rows if row.kind == ModelKind.BASELINE), key=lambda row: row.auc.mean
    ).model
    best_baseline = BestBaseline(
        model=baseline_name, auc=_estimate_paired_difference(aggregator, fits, baseline_name, primary_fraction, "auc")
    )
    seed_count = len({fit.seed for fit in fits})
    scope = f"On the test set ({test_set.description})" if test_set else "On lesions that it had not seen"
    return TrainingSummary(
        fingerprint=fingerprint,
        classes=classes,
        seeds=seed_count,
        labels=labels,
        features=features,
        model=model,
        comparison=comparison,
        curves=_compute_curves(fits),
        paired=paired_differences,
        best_baseline=best_baseline,
        subgroups=subgroups,
        study=study,
        findings=[
            *describe_model(scope, model, subgroups),
            *describe_comparison(
                primary_rows,
                paired_differences[0].auc,
                best_baseline,
                seed_count,
                has_fixed_test_set=test_set is not None,
            ),
        ],
        warnings=describe_warnings(model, subgroups),
        test_set=test_set,
    )


def build_comparison_table(aggregator: SeedAggregator, fits: Sequence[FitResult]) -> list[ComparisonRow]:
    """Return one row for each model and split ratio, aggregated over the seeds, in order of first occurrence."""
    fits_by_model: dict[str, dict[float, list[FitResult]]] = defaultdict(lambda: defaultdict(list))
    for fit in fits:
        fits_by_model[fit.model][fit.train_fraction].append(fit)
    return [
        _aggregate_seeds(aggregator, seed_fits)
        for fits_by_fraction in fits_by_model.values()
        for seed_fits in fits_by_fraction.values()
    ]


def _aggregate_seeds(aggregator: SeedAggregator, fits: Sequence[FitResult]) -> ComparisonRow:
    """Return the row for `fits`, which differ only in their seed."""
    return ComparisonRow.model_validate(
        {
            "model": fits[0].model,
            "kind": fits[0].kind,
            "train_fraction": fits[0].train_fraction,
            "n_train": round(fmean(fit.train_count for fit in fits)),
            "n_test": round(fmean(fit.test_count for fit in fits)),
            **{name: aggregator.estimate_mean(name, fits) for name in METRIC_NAMES},
            **{name: fmean(fit.metrics[name] for fit in fits) for name in ConfusionCounts.model_fields},
            "fit_seconds": fmean(fit.fit_seconds for fit in fits),
            "predict_seconds": fmean(fit.predict_seconds for fit in fits),
        }
    )


def _estimate_paired_difference(
    aggregator: SeedAggregator, fits: Sequence[FitResult], reference_model: str, train_fraction: float, metric_name: str
) -> ConfidenceInterval:
    """Return the F-MLP's metric minus that of `reference_model`, using the best bound of each split."""
    fits = [fit for fit in fits if fit.train_fraction == train_fraction]
    fuzzy_fits_by_seed = defaultdict(list)
    for fit in fits:
        if fit.kind == ModelKind.FUZZY:
            fuzzy_fits_by_seed[fit.seed].append(fit)
    reference_fits = [fit for fit in fits if fit.model == reference_model]
    # Reversed, so that a tie selects the upper bound.
    fuzzy_fits = [select_best_bound(reversed(fuzzy_fits_by_seed[fit.seed])) for fit in reference_fits]
    return aggregator.estimate_difference(metric_name, fuzzy_fits, reference_fits)


def _compute_curves(fits: Sequence[FitResult]) -> dict[str, ModelCurves]:
    test_sets_by_model = defaultdict(list)
    for fit in fits:
        if fit.test_set is not None:
            test_sets_by_model[fit.model].append(fit.test_set)
    return {
        model: ModelCurves(roc=compute_mean_roc_curve(*test_sets), calibration=compute_calibration(*test_sets))
        for model, test_sets in test_sets_by_model.items()
    }
