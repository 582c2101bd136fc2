"""The paper's protocol."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmlp_core.evaluation.paper_protocol import augment_mask


@given(st.integers(0, 1000))
def test_augment_mask_preserves_area(seed):
    augmented_mask = augment_mask(np.ones((60, 100), np.uint8), np.random.default_rng(seed))
    assert augmented_mask.sum(dtype=int) == pytest.approx(60 * 100, rel=0.01)
