"""The validation split of segmenter training."""

from collections.abc import Sequence

import numpy as np

from fmlp_core.imaging.copies import find_copy_groups

MIN_TRAINING_PAIR_COUNT = 2


def select_validation_rows(perceptual_hashes: Sequence[bytes], validation_fraction: float, seed: int) -> np.ndarray:
    """Return a boolean for each image: True if it is held out. Copies of one photograph stay on the same side.

    Whole groups are drawn at random until they contain `validation_fraction` of the images, and at least one image.
    A group is passed over if it would leave under `MIN_TRAINING_PAIR_COUNT` images for training.
    """
    _, groups, group_sizes = np.unique(find_copy_groups(perceptual_hashes), return_inverse=True, return_counts=True)
    requested_count = max(1, round(len(groups) * validation_fraction))
    is_selected, selected_count = np.zeros(len(group_sizes), bool), 0
    for group in np.random.default_rng(seed).permutation(len(group_sizes)):
        if selected_count >= requested_count:
            break
        if len(groups) - selected_count - group_sizes[group] >= MIN_TRAINING_PAIR_COUNT:
            is_selected[group] = True
            selected_count += int(group_sizes[group])
    return is_selected[groups]
