"""The heads that are fitted after training, and the rounding of weights."""

import copy

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from torch import nn

from fmlp_core.segmentation.embedding import EMBEDDING_SIZE, decode_embeddings, encode_embedding
from fmlp_core.segmentation.networks.heads import EmbeddingHead, QualityHead
from fmlp_core.segmentation.weight_rounding import round_weights


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_embedding_is_a_rotation_of_the_principal_components():
    features = torch.randn(600, 300) * torch.linspace(5, 0.1, 300) @ torch.randn(300, 300) + 7
    head = EmbeddingHead(300)
    head.fit(features)
    embeddings, novelties = head(features)
    standardized = ((features - features.mean(0)) / features.std(0)).double().numpy()
    pca = PCA(EMBEDDING_SIZE, svd_solver="full").fit(standardized)
    components = pca.transform(standardized)
    np.testing.assert_allclose(pdist(embeddings[:50]), pdist(components[:50]), rtol=1e-3)
    expected_novelties = np.square(standardized - pca.inverse_transform(components)).sum(1)
    np.testing.assert_allclose(novelties, expected_novelties, atol=0.02)
    assert embeddings.std(0).max() < 2 * embeddings.std(0).min()


def test_encoded_embedding_saturates_instead_of_wrapping():
    decoded = decode_embeddings([encode_embedding(np.linspace(-50, 50, EMBEDDING_SIZE))])[0]
    assert (np.diff(decoded) >= 0).all()
    assert decoded[0] < -10 < 10 < decoded[-1]


def test_quality_head_recovers_the_coefficients_of_noisy_targets():
    head = QualityHead()
    coefficients = torch.linspace(-0.5, 0.5, len(head.coefficients))
    features = torch.randn(5000, len(coefficients))
    head.fit(features, torch.bernoulli((features @ coefficients + 1).sigmoid()))
    torch.testing.assert_close(head.coefficients, coefficients, atol=0.1, rtol=0)
    assert head.intercept.item() == pytest.approx(1, abs=0.1)


def test_quality_falls_only_for_images_far_from_the_lesions():
    head = QualityHead()
    head.fit_novelty_limit(torch.tensor([8.0, 10, 15]))
    qualities = head(torch.zeros(3, len(head.coefficients)), torch.tensor([10.0, 15, 100]))
    assert qualities.tolist() == pytest.approx([0.5, 0.5, 0], abs=0.005)


@torch.no_grad()
def test_rounded_weights_are_on_the_grid_and_beat_nearest_rounding():
    def generate_images():
        return nn.functional.interpolate(torch.randn(32, 1, 4, 4), size=16, mode="bilinear") + torch.rand(32, 8, 1, 1)

    def compute_levels(weight):
        return 64 * weight / weight.abs().amax((1, 2, 3), keepdim=True)

    layers = [nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8), nn.Conv2d(8, 6, 3), nn.BatchNorm2d(6)]
    network = nn.Sequential(*layers).eval()
    compensated, nearest = copy.deepcopy(network), copy.deepcopy(network)
    round_weights(compensated, generate_images())
    for index in (0, 2):
        levels = compute_levels(compensated[index].weight)
        torch.testing.assert_close(levels, levels.round(), atol=1e-4, rtol=0)
        weight = nearest[index].weight
        weight *= compute_levels(weight).round() / compute_levels(weight)
    images = generate_images()
    compensated_error, nearest_error = (
        (rounded(images) - network(images)).norm() for rounded in (compensated, nearest)
    )
    assert compensated_error < 0.6 * nearest_error
