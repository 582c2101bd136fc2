"""One model's metrics on labeled lesions: overall, by class and by subgroup, with the framing control's AUC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fmlp_core.evaluation.candidates import cross_validate_logistic_regression
from fmlp_core.evaluation.intervals import compute_interval_by_group
from fmlp_core.evaluation.metrics import (
    Estimate,
    ScoredLesions,
    compute_calibration,
    compute_confusion_counts,
    compute_confusion_matrix,
    compute_mean_roc_curve,
    estimate_auc,
    estimate_class_metrics,
    estimate_metrics,
)
from fmlp_core.evaluation.summary import ClassMetrics, ModelPerformance, SubgroupMetrics
from fmlp_core.model.interval import ConfidenceInterval

MIN_SUBGROUP_CLASS_SIZE = 5  # lesions of each of two classes that a subgroup's AUC requires
MAX_SUBGROUPS_PER_COLUMN = 20


@dataclass(frozen=True)
class PerformanceEvaluator:
    """Summarizes a model's scores of lesions that it was not trained on.

    Attributes:
        lesions: The labels and the scores.
        framing_inputs: The result of `framing.build_framing_inputs` for `lesions`.
        is_out_of_bag: True if the scores are out-of-bag scores of the model's training set.
    """

    lesions: ScoredLesions
    framing_inputs: np.ndarray
    is_out_of_bag: bool

    def summarize_model(self, version: str, class_names: Sequence[str]) -> ModelPerformance:
        """Return the metrics on all lesions, of which at least two classes must be present."""
        lesions = self.lesions
        intervals = {
            name: self._compute_interval(value, lesions, name) for name, value in estimate_metrics(lesions).items()
        }
        multiclass_labels = lesions.positive_classes if lesions.class_count > 2 else []
        return ModelPerformance(
            version=version,
            auc=intervals["auc"],
            threshold=lesions.threshold,
            sensitivity=intervals["sensitivity"].mean,
            specificity=intervals["specificity"].mean,
            confusion=compute_confusion_counts(lesions),
            roc=compute_mean_roc_curve(lesions),
            calibration=compute_calibration(lesions),
            intervals=intervals,
            confusion_matrix=compute_confusion_matrix(lesions).tolist(),
            per_class=[self._summarize_class(label, class_names[label]) for label in multiclass_labels],
            framing_auc=_estimate_framing_auc(lesions, self.framing_inputs),
        )

    def summarize_subgroups(self, columns: Mapping[str, np.ndarray]) -> list[SubgroupMetrics]:
        """Return the metrics of each subgroup.

        Args:
            columns: A string for each lesion, by column name. Each of a column's `MAX_SUBGROUPS_PER_COLUMN` most
                frequent non-empty values defines a subgroup.
        """
        subgroups = []
        for column, values in columns.items():
            distinct_values, value_counts = np.unique(values[values != ""], return_counts=True)
            frequent_values = distinct_values[np.argsort(-value_counts, kind="stable")[:MAX_SUBGROUPS_PER_COLUMN]]
            subgroups += [self._summarize_subgroup(column, value, values == value) for value in sorted(frequent_values)]
        return subgroups

    def _summarize_subgroup(self, column: str, value: str, mask: np.ndarray) -> SubgroupMetrics:
        lesions = self.lesions.select_rows(mask)
        confusion_matrix = compute_confusion_matrix(lesions)
        class_sizes = confusion_matrix.sum(axis=1)
        recalls = [confusion_matrix[label, label] / size if size else None for label, size in enumerate(class_sizes)]
        is_binary = lesions.class_count == 2
        auc = balanced_accuracy = framing_auc = None
        if (class_sizes >= MIN_SUBGROUP_CLASS_SIZE).sum() >= 2:
            estimates = estimate_metrics(lesions)
            auc = self._compute_interval(estimates["auc"], lesions)
            balanced_accuracy = self._compute_interval(estimates["balanced_accuracy"], lesions)
            framing_auc = _estimate_framing_auc(lesions, self.framing_inputs[mask])
        return SubgroupMetrics(
            column=column,
            value=str(value),
            count=len(lesions.labels),
            positive=int(class_sizes[1]) if is_binary else None,
            auc=auc,
            sensitivity=recalls[1] if is_binary else None,
            specificity=recalls[0] if is_binary else None,
            balanced_accuracy=balanced_accuracy,
            framing_auc=framing_auc,
        )

    def _summarize_class(self, label: int, name: str) -> ClassMetrics:
        probabilities = self.lesions.probabilities[:, label]
        one_vs_rest = ScoredLesions(
            labels=(self.lesions.labels == label).astype(int),
            probabilities=np.column_stack([1 - probabilities, probabilities]),
            group_ids=self.lesions.group_ids,
        )
        estimates = estimate_class_metrics(self.lesions, label)
        return ClassMetrics(
            name=name,
            count=int(one_vs_rest.labels.sum()),
            auc=self._compute_interval(estimates.auc, one_vs_rest),
            sensitivity=self._compute_interval(estimates.sensitivity, one_vs_rest, "sensitivity"),
            specificity=self._compute_interval(estimates.specificity, one_vs_rest, "specificity"),
            roc=compute_mean_roc_curve(one_vs_rest),
        )

    def _compute_interval(
        self, estimate: Estimate, lesions: ScoredLesions, metric_name: str | None = None
    ) -> ConfidenceInterval:
        return compute_interval_by_group(estimate, lesions, is_out_of_bag=self.is_out_of_bag, metric_name=metric_name)


def _estimate_framing_auc(lesions: ScoredLesions, framing_inputs: np.ndarray) -> ConfidenceInterval:
    """Return the cross-validated AUC of the framing control on `lesions`, given their `framing_inputs`."""
    probabilities = cross_validate_logistic_regression(
        framing_inputs, lesions.labels, lesions.group_ids, lesions.class_count, seed=0
    )
    control = ScoredLesions(lesions.labels, probabilities, lesions.group_ids)
    return compute_interval_by_group(estimate_auc(control), control, is_out_of_bag=True)
