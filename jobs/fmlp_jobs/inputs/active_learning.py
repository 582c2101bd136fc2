"""Active learning: select the lesions to label next, and their order."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

RANDOM_FRACTION = 0.25
_KEY_HEX_DIGITS = 13  # 52 bits, which a float64 represents exactly


class Selection(NamedTuple):
    """The selected lesions in display order, and a boolean mask of those in the random sample."""

    indices: np.ndarray
    is_random: np.ndarray


def compute_sampling_keys(content_hashes: Iterable[str]) -> np.ndarray:
    """Map hexadecimal content hashes to uniform numbers in [0, 1), which are the same in every labeling round."""
    return np.array([int(digest[:_KEY_HEX_DIGITS], 16) / 16**_KEY_HEX_DIGITS for digest in content_hashes])


def select_for_labeling(sampling_keys: np.ndarray, margins: np.ndarray, max_count: int) -> Selection:
    """Select the lesions nearest to the decision threshold, interleaved with a random sample.

    Lesions with a key below `RANDOM_FRACTION` are reserved for the random sample, and are taken in key order.
    Uncertainty sampling never selects a reserved lesion, so the sample is still unbiased after many rounds.

    Args:
        sampling_keys: Each lesion's key from `compute_sampling_keys`.
        margins: Each lesion's absolute difference between its probability and the threshold.
        max_count: Maximum number of lesions to select.

    Returns:
        Indices into the input arrays, with the sampling method of each.
    """
    random_pool = np.flatnonzero(sampling_keys < RANDOM_FRACTION)
    informative_pool = np.flatnonzero(sampling_keys >= RANDOM_FRACTION)
    random_count = max(round(max_count * RANDOM_FRACTION), max_count - len(informative_pool))
    random_indices = random_pool[np.argsort(sampling_keys[random_pool], kind="stable")[:random_count]]
    informative_count = max_count - len(random_indices)
    informative_indices = informative_pool[np.argsort(margins[informative_pool], kind="stable")[:informative_count]]

    # Seeding with `random_indices` makes the order reproducible, but different in each labeling round.
    rng = np.random.default_rng(random_indices.tolist())
    is_random = rng.permutation(len(random_indices) + len(informative_indices)) < len(random_indices)
    indices = np.empty(len(is_random), int)
    indices[is_random], indices[~is_random] = random_indices, informative_indices
    return Selection(indices, is_random)


def preselect_for_labeling(sampling_keys: np.ndarray, margins: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the lesions in one part that `select_for_labeling` could select from the whole table."""
    _, indices = np.unique(sampling_keys, return_index=True)
    random_pool, informative_pool = np.split(indices, [np.searchsorted(sampling_keys[indices], RANDOM_FRACTION)])
    informative_pool = informative_pool[np.argsort(margins[informative_pool], kind="stable")]
    return np.concatenate([random_pool[:max_count], informative_pool[:max_count]])
