import numpy as np
import pytest
import torch

from fmlp_core.segmentation.loss import compute_segmentation_loss
from fmlp_core.segmentation.networks.base import TrainingOutputs

MASKS = torch.cat([torch.ones(1, 128, 256), torch.zeros(1, 128, 256)], 1)
IS_TRACED = torch.tensor([True])


def test_mask_loss_matches_closed_form():
    exact, undecided = TrainingOutputs(60 * MASKS[:, None] - 30), TrainingOutputs(torch.zeros(1, 1, 256, 256))
    assert compute_segmentation_loss(exact, MASKS, IS_TRACED) == pytest.approx(0, abs=1e-5)
    assert compute_segmentation_loss(undecided, MASKS, IS_TRACED) == pytest.approx(0.5 * np.log(2) + 2 / 3, abs=1e-3)
    expected_empty_loss = 0.5 * np.log(2) + 0.15 * np.log1p(128**2 / 2 / 25)
    assert compute_segmentation_loss(undecided, 0 * MASKS, IS_TRACED) == pytest.approx(expected_empty_loss, abs=1e-3)


@pytest.mark.parametrize(("is_traced", "expected"), [(False, [True, True, False]), (True, [True, False, True])])
def test_mask_trains_only_the_channel_of_its_style(is_traced, expected):
    logits = torch.zeros(1, 3, 64, 64, requires_grad=True)
    compute_segmentation_loss(TrainingOutputs(logits, torch.zeros(1, 2)), MASKS, torch.tensor([is_traced])).backward()
    assert logits.grad[0].flatten(1).any(1).tolist() == expected


def test_score_loss_is_minimal_at_the_true_jaccard():
    scores = torch.zeros(1, 2, requires_grad=True)  # probability 0.5, the Jaccard of the whole frame against MASKS
    compute_segmentation_loss(TrainingOutputs(torch.ones(1, 3, 64, 64), scores), MASKS, IS_TRACED).backward()
    presence_gradient, jaccard_gradient = scores.grad[0]
    assert presence_gradient < 0 == jaccard_gradient
