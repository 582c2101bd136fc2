import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.metrics import f1_score, jaccard_score

from fmlp_core.segmentation.scores import bootstrap_mean, score_mask

MASK_PAIRS = array_shapes(min_dims=2, max_dims=2, max_side=30).flatmap(
    lambda shape: arrays(np.uint8, (2, *shape), elements=st.integers(0, 1))
)


def create_disc(radius):
    return (np.hypot(*(np.indices((256, 256)) - 127.5)) < radius).astype(np.uint8)


@given(MASK_PAIRS)
def test_overlap_scores_match_scikit_learn(masks):
    scores, labels = score_mask(*masks), masks.reshape(2, -1)
    assert scores.jaccard == pytest.approx(jaccard_score(*labels, zero_division=1))
    assert scores.dice == pytest.approx(f1_score(*labels, zero_division=1))


def test_scores_of_concentric_discs_match_closed_form():
    assert score_mask(create_disc(90), create_disc(100)).thresholded_jaccard == pytest.approx(0.81, abs=0.005)
    scores = score_mask(create_disc(50), create_disc(100))
    assert scores.thresholded_jaccard == 0
    assert scores.boundary_distance == pytest.approx(100 * 50 / (256 * np.sqrt(2)), rel=0.02)


def test_bootstrap_interval_matches_normal_interval_for_large_sample():
    values = np.random.default_rng(1).normal(size=900)
    interval = bootstrap_mean(values)
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * values.std() / 30, rel=0.08)
