"""Classification metrics, each with the influence of every lesion on it, from which `intervals` derives its variance.

With two classes, the metrics describe class 1. With more, each is the unweighted mean over the classes that are
present, of that class against the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from sklearn.metrics import roc_curve

from fmlp_core.evaluation.summary import CalibrationBin, ConfusionCounts, RocCurve
from fmlp_core.model.ensemble import classify_probabilities

DEFAULT_THRESHOLD = 0.5
METRIC_NAMES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "auc", "brier")
_ROC_FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
_CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class ScoredLesions:
    """Labeled lesions with a model's output.

    Attributes:
        labels: True class indices.
        probabilities: Lesions × classes.
        group_ids: Non-negative integers. Lesions with the same ID are not independent.
        threshold: Minimum probability at which class 1 is predicted; with None, the most probable class is predicted.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    group_ids: np.ndarray
    threshold: float | None = None

    @property
    def class_count(self) -> int:
        return self.probabilities.shape[1]

    @property
    def positive_classes(self) -> list[int]:
        """The classes that the metrics are averaged over."""
        return [1] if self.class_count == 2 else np.unique(self.labels).tolist()

    @property
    def predictions(self) -> np.ndarray:
        """The predicted class indices."""
        return classify_probabilities(self.probabilities, self.threshold)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the lesions that the mask or the indices `rows` select."""
        return type(self)(self.labels[rows], self.probabilities[rows], self.group_ids[rows], self.threshold)

    def count_groups_by_class(self) -> np.ndarray:
        """Return the number of groups that contain a lesion of each class."""
        return np.array([len(np.unique(self.group_ids[self.labels == label])) for label in range(self.class_count)])


@dataclass(frozen=True)
class Estimate:
    """A metric's value, and the first-order contribution of each lesion to its sampling error."""

    value: float
    influences: np.ndarray

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.influences - other.influences)


class ClassEstimates(NamedTuple):
    """The metrics of one class against the rest."""

    sensitivity: Estimate
    specificity: Estimate
    f1: Estimate
    auc: Estimate
    brier: Estimate


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of `estimates`, which must describe the same lesions."""
    values, influences = [estimate.value for estimate in estimates], [estimate.influences for estimate in estimates]
    return Estimate(float(np.mean(values)), np.mean(influences, axis=0))


def estimate_metrics(lesions: ScoredLesions) -> dict[str, Estimate]:
    """Return each of `METRIC_NAMES`, in that order. At least two classes must be present."""
    is_correct = lesions.predictions == lesions.labels
    recalls = [_estimate_mean(is_correct, lesions.labels == label) for label in np.unique(lesions.labels)]
    class_estimates = [estimate_class_metrics(lesions, label) for label in lesions.positive_classes]
    return {
        "accuracy": _estimate_mean(is_correct, np.ones_like(is_correct)),
        "balanced_accuracy": average_estimates(recalls),
        **dict(zip(ClassEstimates._fields, map(average_estimates, zip(*class_estimates, strict=True)), strict=True)),
    }


def estimate_class_metrics(lesions: ScoredLesions, label: int) -> ClassEstimates:
    """Return the metrics of the class `label`. That class and another must be present."""
    is_positive, is_predicted = lesions.labels == label, lesions.predictions == label
    probabilities = lesions.probabilities[:, label]
    return ClassEstimates(
        sensitivity=_estimate_mean(is_predicted, is_positive),
        specificity=_estimate_mean(~is_predicted, ~is_positive),
        f1=_estimate_mean(is_predicted & is_positive, is_predicted.astype(int) + is_positive),
        auc=_estimate_binary_auc(is_positive, probabilities),
        brier=_estimate_mean((probabilities - is_positive) ** 2, np.ones_like(is_positive)),
    )


def estimate_auc(lesions: ScoredLesions) -> Estimate:
    """Return the area under the ROC curve. At least two classes must be present.

    >>> probabilities = np.array([[0.9, 0.1], [0.6, 0.4], [0.6, 0.4], [0.2, 0.8]])
    >>> estimate_auc(ScoredLesions(np.array([0, 0, 1, 1]), probabilities, group_ids=np.arange(4))).value
    0.875
    """
    return average_estimates([_estimate_binary_auc(*pair) for pair in _split_one_against_rest(lesions)])


def compute_confusion_matrix(lesions: ScoredLesions) -> np.ndarray:
    """Return the number of lesions by true class (rows) and predicted class (columns)."""
    cell_indices = lesions.labels.astype(int) * lesions.class_count + lesions.predictions
    return np.bincount(cell_indices, minlength=lesions.class_count**2).reshape(lesions.class_count, -1)


def compute_confusion_counts(lesions: ScoredLesions) -> ConfusionCounts:
    """Return the binary confusion matrix, summed over `lesions.positive_classes`. A class may be absent."""
    matrix, classes = compute_confusion_matrix(lesions), lesions.positive_classes
    tp = int(matrix[classes, classes].sum())
    fp, fn = int(matrix[:, classes].sum()) - tp, int(matrix[classes].sum()) - tp
    return ConfusionCounts(tp=tp, tn=len(classes) * len(lesions.labels) - tp - fp - fn, fp=fp, fn=fn)


def find_equal_error_threshold(labels: np.ndarray, probabilities: np.ndarray) -> float | None:
    """Return the threshold at which sensitivity is closest to specificity, or None with more than two classes.

    It has a lower variance than the threshold that maximizes accuracy. `probabilities` is lesions × classes.
    """
    if probabilities.shape[1] > 2:
        return None
    distinct_values = np.unique(probabilities[:, 1]).astype(np.float64)
    if len(distinct_values) == 1:
        return DEFAULT_THRESHOLD
    thresholds = (distinct_values[1:] + distinct_values[:-1]) / 2
    sensitivities = 1 - _compute_mid_cdf(probabilities[labels == 1, 1], thresholds)
    specificities = _compute_mid_cdf(probabilities[labels == 0, 1], thresholds)
    return float(thresholds[np.abs(sensitivities - specificities).argmin()])


def compute_mean_roc_curve(*test_sets: ScoredLesions) -> RocCurve:
    """Return the vertical average of the ROC curves of the positive classes of all `test_sets`."""
    interpolated_curves = []
    for is_positive, probabilities in _split_one_against_rest(*test_sets):
        fpr, tpr, _ = roc_curve(is_positive, probabilities, drop_intermediate=False)
        interpolated_curves.append(np.interp(_ROC_FALSE_POSITIVE_RATES, fpr, tpr))
    return RocCurve(
        fpr=[0.0, *_ROC_FALSE_POSITIVE_RATES.round(2).tolist()],
        tpr=[0.0, *np.mean(interpolated_curves, axis=0).round(4).tolist()],
    )


def compute_calibration(*test_sets: ScoredLesions) -> list[CalibrationBin]:
    """Return the non-empty bins of a reliability diagram with equal bin widths, pooled over `test_sets`.

    Unlike scikit-learn's `calibration_curve`, this returns the bin sizes, and a bin includes its lower edge.
    """
    is_positive, probabilities = map(np.concatenate, zip(*_split_one_against_rest(*test_sets), strict=True))
    bin_indices = np.minimum((probabilities * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1)
    bin_masks = (bin_indices == index for index in np.unique(bin_indices))
    return [
        CalibrationBin(p=probabilities[mask].mean(), observed=is_positive[mask].mean(), count=int(mask.sum()))
        for mask in bin_masks
    ]


def _split_one_against_rest(*test_sets: ScoredLesions) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the binary labels and the probabilities of each positive class of each of `test_sets`."""
    return [
        (lesions.labels == label, lesions.probabilities[:, label])
        for lesions in test_sets
        for label in lesions.positive_classes
    ]


def _estimate_mean(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the weighted mean of `values`."""
    mean = float(np.average(values, weights=weights))
    return Estimate(mean, (values - mean) * weights / weights.sum())


def _estimate_binary_auc(is_positive: np.ndarray, probabilities: np.ndarray) -> Estimate:
    """Return the probability that a positive row ranks above a negative row, with DeLong's influences."""
    positive_scores, negative_scores = probabilities[is_positive], probabilities[~is_positive]
    placement_values = np.empty(len(probabilities))
    placement_values[is_positive] = _compute_mid_cdf(negative_scores, positive_scores)
    placement_values[~is_positive] = 1 - _compute_mid_cdf(positive_scores, negative_scores)
    auc = float(placement_values[is_positive].mean())
    return Estimate(auc, (placement_values - auc) / np.where(is_positive, len(positive_scores), len(negative_scores)))


def _compute_mid_cdf(sample: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the fraction of `sample` that is below each of `points`, with ties counted as one half."""
    sorted_sample = np.sort(sample)
    rank_sums = sorted_sample.searchsorted(points, "left") + sorted_sample.searchsorted(points, "right")
    return rank_sums / (2 * len(sample))
