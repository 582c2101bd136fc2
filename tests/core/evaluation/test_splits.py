"""Train/test splits and cross-validation folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmlp_core.evaluation.splits import TRAIN_FRACTIONS, LabeledDataset, create_validation_masks, split_train_test

seeds, prevalences = st.integers(0, 1000), st.floats(0.1, 0.9)


def generate_grouped_dataset(seed, prevalence):
    rng = np.random.default_rng(seed)
    is_positive, is_evaluable = rng.random(2000) < prevalence, rng.random(2000) < 0.8
    return LabeledDataset({}, (), is_positive.astype(int), rng.integers(0, 900, 2000), is_evaluable)


@given(seeds, prevalences, st.sampled_from(TRAIN_FRACTIONS))
def test_split_is_grouped_and_stratified_and_tests_only_evaluable_rows(seed, prevalence, train_fraction):
    dataset = generate_grouped_dataset(seed, prevalence)
    train_indices, test_indices = split_train_test(dataset, train_fraction, seed)
    evaluable_count = dataset.is_evaluable.sum()
    assert set(dataset.group_ids[train_indices]).isdisjoint(dataset.group_ids[test_indices])
    assert dataset.is_evaluable[test_indices].all()
    assert dataset.is_evaluable[train_indices].sum() + len(test_indices) == evaluable_count
    assert len(test_indices) / evaluable_count == pytest.approx(1 - train_fraction, abs=0.01)
    expected_prevalence = dataset.labels[dataset.is_evaluable].mean()
    assert dataset.labels[test_indices].mean() == pytest.approx(expected_prevalence, abs=0.03)


@given(seeds, prevalences)
def test_folds_partition_groups_evenly(seed, prevalence):
    dataset = generate_grouped_dataset(seed, prevalence)
    masks = create_validation_masks(dataset.labels, dataset.group_ids, fold_count=3, seed=seed)
    group_counts = [len(set(dataset.group_ids[mask])) for mask in masks]
    assert sum(group_counts) == len(set(dataset.group_ids))
    assert max(group_counts) - min(group_counts) <= 1
