import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fmlp_jobs.inputs.active_learning import (
    RANDOM_FRACTION,
    compute_sampling_keys,
    preselect_for_labeling,
    select_for_labeling,
)


@given(seed=st.integers(0, 1000), lesion_count=st.integers(1, 400), max_count=st.integers(1, 200))
def test_random_sample_ignores_margins_and_other_lesions_have_smallest_margins(seed, lesion_count, max_count):
    sampling_keys, margins, other_margins = np.random.default_rng(seed).random((3, lesion_count))

    indices, is_random = select_for_labeling(sampling_keys, margins, max_count)
    other_indices, other_is_random = select_for_labeling(sampling_keys, other_margins, max_count)

    assert len(set(indices)) == len(indices) == min(max_count, lesion_count)
    assert set(indices[is_random]) == set(other_indices[other_is_random])
    expected_margins = sorted(margins[sampling_keys >= RANDOM_FRACTION])[: (~is_random).sum()]
    assert margins[indices[~is_random]].tolist() == expected_margins


def test_sampling_keys_span_unit_interval():
    keys = compute_sampling_keys(["0" * 32, "8" + "0" * 31, "f" * 32])
    assert keys.tolist() == [0, 0.5, 1 - 2**-52]


def test_preselection_by_part_does_not_change_the_selection():
    sampling_keys, margins = np.random.default_rng(0).random((2, 300))
    for max_count in (1, 20, 250, 400):
        parts = np.split(np.arange(300), [0, 7, 200])
        preselected_indices = np.concatenate(
            [part[preselect_for_labeling(sampling_keys[part], margins[part], max_count)] for part in parts]
        )
        selected_indices = preselected_indices[
            select_for_labeling(sampling_keys[preselected_indices], margins[preselected_indices], max_count).indices
        ]
        assert set(selected_indices) == set(select_for_labeling(sampling_keys, margins, max_count).indices)
