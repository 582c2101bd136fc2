"""The result of fitting and testing one model on one split: a row of `metrics.parquet`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fmlp_core.evaluation.intervals import compute_interval_by_group, compute_interval_over_splits, select_group_counts
from fmlp_core.evaluation.metrics import (
    Estimate,
    ScoredLesions,
    average_estimates,
    compute_confusion_counts,
    estimate_metrics,
)
from fmlp_core.evaluation.model_names import ModelKind
from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_core.model.interval import ConfidenceInterval


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """One model's test results on one split.

    Attributes:
        model: The model's name.
        kind: The model's role in the comparison.
        train_fraction: Target fraction of the lesions in the training set.
        seed: Seed of the split and of the model.
        train_count: Number of training rows.
        test_count: Number of test rows.
        metrics: The result of `compute_test_metrics`.
        threshold: Probability threshold of the predicted labels; None with more than two classes.
        setting: The selected hyperparameter, such as "l2=4.0". None in the paper's protocol, which does not tune.
        validation_auc: Cross-validated AUC of that setting on the training set. None in the paper's protocol.
        fit_seconds: Duration of tuning and fitting.
        predict_seconds: Duration of predicting the test set.
        test_set: The predictions. Kept only at the primary split ratio, to limit memory use.
    """

    model: str
    kind: ModelKind
    train_fraction: float
    seed: int
    train_count: int
    test_count: int
    metrics: dict[str, float]
    threshold: float | None
    setting: str | None = None
    validation_auc: float | None = None
    fit_seconds: float
    predict_seconds: float
    test_set: ScoredLesions | None

    def to_row(self) -> dict[str, str | float | None]:
        """Return the stored columns in order. The two tuning columns are omitted if the model was not tuned."""
        tuning_columns: dict[str, str | float | None] = {}
        if self.setting is not None:
            tuning_columns = {"setting": self.setting, "validation_auc": self.validation_auc}
        return {
            "model": self.model,
            "kind": self.kind.value,
            "train_fraction": self.train_fraction,
            "seed": self.seed,
            "n_train": self.train_count,
            "n_test": self.test_count,
            **self.metrics,
            "threshold": self.threshold,
            **tuning_columns,
            "fit_seconds": self.fit_seconds,
            "predict_seconds": self.predict_seconds,
        }


def compute_test_metrics(test_set: ScoredLesions) -> dict[str, float]:
    """Return the value of each of `metrics.METRIC_NAMES`, followed by the confusion counts."""
    values = {name: estimate.value for name, estimate in estimate_metrics(test_set).items()}
    return values | compute_confusion_counts(test_set).model_dump()


def select_best_bound(fits: Iterable[FitResult]) -> FitResult:
    """Return the first of `fits` with the highest cross-validated AUC, which does not depend on the test set."""
    return max(fits, key=lambda fit: fit.validation_auc or 0.0)


class SeedAggregator:
    """Averages the metrics of fits on `dataset` that differ only in their seed.

    With random splits, the interval is based on the variance over the splits. With a fixed test set, the variance
    over the seeds omits the test set's sampling error, so the variance between its groups is added.
    """

    def __init__(self, dataset: LabeledDataset) -> None:
        self._has_fixed_test_set = dataset.is_test is not None
        labels, group_ids = dataset.labels[dataset.is_evaluable], dataset.group_ids[dataset.is_evaluable]
        self._group_counts = np.array([len(np.unique(group_ids[labels == label])) for label in np.unique(labels)])

    def estimate_mean(self, metric_name: str, fits: Sequence[FitResult]) -> ConfidenceInterval:
        """Return the mean of a metric over `fits`."""
        values = [fit.metrics[metric_name] for fit in fits]
        if self._has_fixed_test_set and (test_set := fits[0].test_set):
            estimate = _average_test_estimates(metric_name, fits)
            fit_variance = _compute_variance_of_mean(values)
            return compute_interval_by_group(estimate, test_set, fit_variance=fit_variance, metric_name=metric_name)
        group_counts = select_group_counts(self._group_counts, metric_name)
        return compute_interval_over_splits(values, fits[0].train_fraction, group_counts)

    def estimate_difference(
        self, metric_name: str, fits: Sequence[FitResult], reference_fits: Sequence[FitResult]
    ) -> ConfidenceInterval:
        """Return the mean of a metric over `fits` minus that over `reference_fits`, which have the same seeds."""
        differences = [
            fit.metrics[metric_name] - reference_fit.metrics[metric_name]
            for fit, reference_fit in zip(fits, reference_fits, strict=True)
        ]
        if self._has_fixed_test_set and (test_set := fits[0].test_set):
            estimate, reference_estimate = (
                _average_test_estimates(metric_name, model_fits) for model_fits in (fits, reference_fits)
            )
            fit_variance = _compute_variance_of_mean(differences)
            return compute_interval_by_group(
                estimate - reference_estimate, test_set, is_difference=True, fit_variance=fit_variance
            )
        return compute_interval_over_splits(differences, fits[0].train_fraction, self._group_counts, is_difference=True)


def _average_test_estimates(metric_name: str, fits: Sequence[FitResult]) -> Estimate:
    return average_estimates([estimate_metrics(fit.test_set)[metric_name] for fit in fits if fit.test_set])


def _compute_variance_of_mean(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) / len(values)
