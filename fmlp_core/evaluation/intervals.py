"""The 95% confidence intervals of metrics and of their paired differences.

An estimated variance can be 0 by chance, as with a perfect score or equal results on two splits. Every interval
therefore contains the Wilson interval of a proportion that is measured on the same number of groups.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from fmlp_core.evaluation.metrics import Estimate, ScoredLesions
from fmlp_core.model.interval import ConfidenceInterval

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
# Out of bag, each pair of lesions affects a metric twice: once with either lesion in the training set.
_OUT_OF_BAG_VARIANCE_FACTOR = 2
_CLASS_BY_BINARY_RATE = {"specificity": 0, "sensitivity": 1}


def select_group_counts(group_counts: np.ndarray, metric_name: str | None) -> np.ndarray:
    """Return the `group_counts` of the classes that `metric_name` depends on: one class for a binary rate."""
    if len(group_counts) == 2 and metric_name in _CLASS_BY_BINARY_RATE:
        return group_counts[[_CLASS_BY_BINARY_RATE[metric_name]]]
    return group_counts


def compute_interval_by_group(
    estimate: Estimate,
    lesions: ScoredLesions,
    *,
    is_out_of_bag: bool = False,
    is_difference: bool = False,
    fit_variance: float = 0.0,
    metric_name: str | None = None,
) -> ConfidenceInterval:
    """Return the interval of a metric on one set of lesions, whose groups are the independent samples.

    Args:
        estimate: The metric.
        lesions: The lesions that `estimate` was computed on.
        is_out_of_bag: True if each lesion is also in the training set of the models that scored other lesions.
        is_difference: True if `estimate` is a difference of metrics, whose range is [−1, 1] instead of [0, 1].
        fit_variance: Variance of `estimate` that is caused by the training seed.
        metric_name: The metric's name, for `select_group_counts`.
    """
    variance = np.square(np.bincount(lesions.group_ids, estimate.influences)).sum()
    variance *= _OUT_OF_BAG_VARIANCE_FACTOR if is_out_of_bag else 1
    group_counts = select_group_counts(lesions.count_groups_by_class(), metric_name)
    degrees_of_freedom = group_counts[group_counts > 0].min() - 1
    return _build_interval(estimate.value, variance + fit_variance, degrees_of_freedom, group_counts, is_difference)


def compute_interval_over_splits(
    values: Sequence[float], train_fraction: float, group_counts: np.ndarray, *, is_difference: bool = False
) -> ConfidenceInterval:
    """Return the interval of a metric's mean over random splits of one data set.

    The splits overlap, so the sample variance is too small. It is corrected as in Nadeau and Bengio, Machine Learning
    52:239, 2003.

    Args:
        values: The metric on each split; at least two.
        train_fraction: Fraction of the data in each training set.
        group_counts: Number of groups of each class in the whole data set.
        is_difference: True if `values` are differences of metrics.
    """
    variance = float(np.var(values, ddof=1)) * (1 / len(values) + (1 - train_fraction) / train_fraction)
    return _build_interval(float(np.mean(values)), variance, len(values) - 1, group_counts, is_difference)


def _build_interval(
    mean: float, variance: float, degrees_of_freedom: int, group_counts: np.ndarray, is_difference: bool
) -> ConfidenceInterval:
    """Return the union of Student's t interval and the Wilson interval, clipped to the metric's range."""
    half_width = float(stdtrit(max(degrees_of_freedom, 1), _UPPER_QUANTILE)) * math.sqrt(variance)
    class_sizes = group_counts[group_counts > 0]
    # A mean over the classes is as precise as a proportion of this many samples.
    sample_size = len(class_sizes) ** 2 / float((1 / class_sizes).sum())
    wilson_low, wilson_high = _compute_wilson_interval(abs(mean), sample_size)
    if is_difference:  # two models disagree on at least the fraction |mean| of the samples
        half_width = max(half_width, wilson_high - abs(mean))
        return ConfidenceInterval(mean=mean, low=max(mean - half_width, -1.0), high=min(mean + half_width, 1.0))
    low, high = min(mean - half_width, wilson_low), max(mean + half_width, wilson_high)
    return ConfidenceInterval(mean=mean, low=max(low, 0.0), high=min(high, 1.0))


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's score interval. Unlike SciPy's, it accepts a fractional `sample_size`."""
    z2_over_n = float(ndtri(_UPPER_QUANTILE)) ** 2 / sample_size
    half_width = math.sqrt(z2_over_n * (proportion * (1 - proportion) + z2_over_n / 4))
    return (proportion + z2_over_n / 2 - half_width) / (1 + z2_over_n), (proportion + z2_over_n / 2 + half_width) / (
        1 + z2_over_n
    )
