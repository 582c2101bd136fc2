"""The labeled data set, and stratified splits that keep all lesions of a group in the same subset."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

TRAIN_FRACTIONS = (0.8, 0.7, 0.6, 0.5)
PRIMARY_TRAIN_FRACTION = TRAIN_FRACTIONS[0]  # used for curves, findings and the ablation study


@dataclass(frozen=True)
class LabeledDataset:
    """Labeled lesions. Every array has one element for each lesion.

    Attributes:
        columns: Values by feature name, with NaN for null, and the columns that the controls read.
        feature_names: The columns that are model inputs.
        labels: Class indices. With two classes, 1 is the positive class.
        group_ids: Non-negative integers. Lesions with the same ID are never split between training and testing.
        is_evaluable: False for a lesion that can be trained on, but whose selection would bias a test metric.
        class_count: Number of classes.
        is_test: The fixed test set, which shares no group with the other lesions; None if splits are random.
        fallback_feature_sets: Alternatives to `feature_names`, for `feature_selection.select_features`.
    """

    columns: dict[str, np.ndarray]
    feature_names: tuple[str, ...]
    labels: np.ndarray
    group_ids: np.ndarray
    is_evaluable: np.ndarray
    class_count: int = 2
    is_test: np.ndarray | None = None
    fallback_feature_sets: tuple[tuple[str, ...], ...] = ()

    @property
    def is_training(self) -> np.ndarray:
        """True for each lesion that is not in a fixed test set."""
        return np.ones(len(self.labels), bool) if self.is_test is None else ~self.is_test

    @property
    def train_fractions(self) -> tuple[float, ...]:
        """The split ratios to compare, starting with the primary one. A fixed test set gives a single ratio."""
        return TRAIN_FRACTIONS if self.is_test is None else (round(float(self.is_training.mean()), 2),)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the lesions that the mask or the indices `rows` select, without a fixed test set."""
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            labels=self.labels[rows],
            group_ids=self.group_ids[rows],
            is_evaluable=self.is_evaluable[rows],
            is_test=None,
        )


class Split(NamedTuple):
    """The row indices of a training set and a test set."""

    train_indices: np.ndarray
    test_indices: np.ndarray


def split_train_test(dataset: LabeledDataset, train_fraction: float, seed: int) -> Split:
    """Return the fixed split of `dataset`, or else a random one that is stratified by class and keeps groups intact.

    Args:
        dataset: The lesions to split.
        train_fraction: Target fraction of the evaluable lesions in the training set.
        seed: Seed of the shuffle.

    Returns:
        Sorted indices. A lesion that is not evaluable is in the training set, unless its group is in the test set, in
        which case it is in neither.
    """
    is_in_test_group = _draw_test_groups(dataset, train_fraction, seed) if dataset.is_test is None else dataset.is_test
    return Split(np.flatnonzero(~is_in_test_group), np.flatnonzero(is_in_test_group & dataset.is_evaluable))


def _draw_test_groups(dataset: LabeledDataset, train_fraction: float, seed: int) -> np.ndarray:
    """Return True for each lesion whose group is drawn for the test set."""
    group_ids = dataset.group_ids[dataset.is_evaluable]
    group_sizes = np.bincount(group_ids)
    is_test_group = np.zeros(dataset.group_ids.max() + 1, bool)
    for stratum_group_ids in _shuffle_groups_by_stratum(dataset.labels[dataset.is_evaluable], group_ids, seed):
        if len(stratum_group_ids) > 1:
            cumulative_sizes = np.cumsum(group_sizes[stratum_group_ids])
            train_group_count = 1 + np.abs(cumulative_sizes[:-1] - train_fraction * cumulative_sizes[-1]).argmin()
            is_test_group[stratum_group_ids[train_group_count:]] = True
    return is_test_group[dataset.group_ids]


def create_validation_masks(labels: np.ndarray, group_ids: np.ndarray, fold_count: int, seed: int) -> list[np.ndarray]:
    """Return a row mask for each non-empty cross-validation fold. Folds are stratified and keep groups intact."""
    shuffled_groups = np.concatenate(_shuffle_groups_by_stratum(labels, group_ids, seed))
    fold_by_group = np.zeros(group_ids.max() + 1, int)
    fold_by_group[shuffled_groups] = np.arange(len(shuffled_groups)) % fold_count
    fold_indices = fold_by_group[group_ids]
    return [fold_indices == index for index in np.unique(fold_indices)]


def subsample_classes(labels: np.ndarray, max_rows_per_class: int, seed: int) -> np.ndarray:
    """Return the sorted indices of a random sample of at most `max_rows_per_class` rows of each class."""
    rng = np.random.default_rng(seed)
    samples = [rng.permutation(np.flatnonzero(labels == label))[:max_rows_per_class] for label in np.unique(labels)]
    return np.sort(np.concatenate(samples))


def compute_balanced_weights(labels: np.ndarray, row_counts: np.ndarray, class_count: int) -> np.ndarray:
    """Rescale each network's `row_counts` (networks × rows) so that all classes have equal total weight.

    The sum of each network's weights is unchanged if it has rows of every class.

    >>> compute_balanced_weights(np.array([0, 0, 0, 1]), np.array([[2, 1, 1, 1]]), class_count=2).tolist()
    [[1.25, 0.625, 0.625, 2.5]]
    """
    class_totals = np.column_stack([row_counts[:, labels == label].sum(axis=1) for label in range(class_count)])
    class_weights = class_totals.sum(axis=1, keepdims=True) / (class_count * np.maximum(class_totals, 1))
    return row_counts * class_weights[:, labels]


def _shuffle_groups_by_stratum(labels: np.ndarray, group_ids: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return the group IDs of each stratum in random order. A stratum's groups have the same range of labels."""
    distinct_ids, group_indices = np.unique(group_ids, return_inverse=True)
    label_limit = int(labels.max()) + 1
    min_labels, max_labels = np.full(len(distinct_ids), label_limit), np.zeros(len(distinct_ids), int)
    np.minimum.at(min_labels, group_indices, labels)
    np.maximum.at(max_labels, group_indices, labels)
    stratum_ids = min_labels * label_limit + max_labels
    rng = np.random.default_rng(seed)
    return [rng.permutation(distinct_ids[stratum_ids == stratum_id]) for stratum_id in np.unique(stratum_ids)]
