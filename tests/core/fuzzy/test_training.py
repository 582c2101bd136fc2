"""The F-MLP's update, compared with scikit-fuzzy, finite differences, torch's Adam and a reference implementation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fmlp_core.evaluation.paper_protocol import PAPER_CONFIG
from fmlp_core.fuzzy.backprop import Backpropagation
from fmlp_core.fuzzy.cmeans import FuzzyCMeans
from fmlp_core.fuzzy.config import TrainingConfig
from fmlp_core.fuzzy.networks import NetworkStack
from fmlp_core.fuzzy.training import initialize_layers, train_networks
from tests.support.reference_fmlp import apply_reference_step, compute_reference_margins

ROW_COUNT = 60
LAYER_SIZES = [2, 4, 2, 1]
UNIT_WEIGHTS = np.ones((1, ROW_COUNT))
FUZZY_CONFIG = TrainingConfig(exponent=2, ambiguity="layer")


def generate_two_clusters(seed, dimension_count=2):
    """Return the points of two Gaussian clusters, and their cluster indices as a column of targets."""
    targets = (np.arange(ROW_COUNT) % 2)[:, np.newaxis].astype(float)
    return np.random.default_rng(seed).normal(size=(ROW_COUNT, dimension_count)) + 3 * targets - 1.5, targets


def convert_to_batch_tensor(points):
    """Return `points` (rows × dimensions) as 1 × (1 + dimensions) × rows, with the constant bias input first."""
    return torch.from_numpy(np.vstack([np.ones(len(points)), points.T]))[np.newaxis]


@given(st.integers(0, 1000), st.integers(1, 12))
def test_weighted_cmeans_matches_scikit_fuzzy_on_repeated_rows(seed, dimension_count):
    points, _ = generate_two_clusters(seed, dimension_count)
    repeat_counts = np.random.default_rng(seed).integers(0, 3, ROW_COUNT)
    batch, row_weights = convert_to_batch_tensor(points), torch.from_numpy(repeat_counts.astype(float)).view(1, 1, -1)
    margins = FuzzyCMeans(batch, row_weights).fit(batch, row_weights, tolerance=1e-10).numpy().ravel()
    expected = compute_reference_margins(points.repeat(repeat_counts, axis=0))
    np.testing.assert_allclose(margins.repeat(repeat_counts), expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("exponent", [1, 2, 0.5, 3.7, 1 / 3.7])
def test_gradients_match_finite_differences(exponent, loss):
    rng = np.random.default_rng(0)
    inputs, targets, loss_weights = rng.normal(size=(9, 3)), rng.integers(0, 2, (2, 9)), rng.random(9)
    layers = [rng.normal(size=shape) for shape in ((1, 4, 4), (1, 2, 5), (1, 2, 3))]

    def compute_loss():
        outputs = NetworkStack(tuple(layers), exponent).predict(inputs)[0]
        if loss == "squared_error":
            return (loss_weights * (outputs - targets) ** 2 / 2).sum()
        return (loss_weights * -np.log(np.where(targets, outputs, 1 - outputs))).sum()

    gradients = [torch.zeros(layer.shape, dtype=torch.float64) for layer in layers]
    backpropagation = Backpropagation([torch.from_numpy(layer) for layer in layers], exponent, loss, row_count=9)
    batch = convert_to_batch_tensor(inputs)
    backpropagation.forward(batch)
    backpropagation.backward(batch, torch.tensor(targets), torch.tensor(loss_weights), gradients)
    epsilon = 1e-6
    for layer, gradient in zip(layers, gradients, strict=True):
        for index in np.ndindex(layer.shape):
            weight = layer[index]
            layer[index] = weight + epsilon
            loss_above = compute_loss()
            layer[index] = weight - epsilon
            loss_below = compute_loss()
            layer[index] = weight
            expected = (loss_above - loss_below) / (2 * epsilon)
            assert gradient[index].item() == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("ambiguity", ["layer", "sample"])
@pytest.mark.parametrize("exponent", [2, 0.5])
def test_paper_config_matches_reference_implementation(exponent, ambiguity):
    inputs, targets = generate_two_clusters(seed=1)
    initial_matrices = [layer[0, :, 1:].T for layer in initialize_layers(LAYER_SIZES, network_count=1, seed=3)]
    expected_matrices = initial_matrices
    for _ in range(5):
        expected_matrices = apply_reference_step(
            expected_matrices, inputs, targets, exponent, learning_rate=0.001, weight_samples=ambiguity == "sample"
        )
    config = replace(PAPER_CONFIG, exponent=exponent, ambiguity=ambiguity, step_count=5)
    network = train_networks(inputs, targets, UNIT_WEIGHTS, l2=0.0, config=config, seed=3)
    for layer, expected, initial in zip(network.layers, expected_matrices, initial_matrices, strict=True):
        assert not layer[0, :, 0].any()
        np.testing.assert_allclose(layer[0, :, 1:].T - initial, expected - initial, rtol=0.005)


def test_plain_mlp_matches_autograd_with_torch_adam():
    inputs, targets = generate_two_clusters(seed=4)
    layers = [torch.tensor(layer[0], requires_grad=True) for layer in initialize_layers(LAYER_SIZES, 1, seed=0)]
    optimizer = torch.optim.Adam(layers, lr=0.1, betas=(0.9, 0.99), eps=1e-12)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (30 - step) / 10))
    for _ in range(30):
        outputs = torch.tensor(inputs)
        for layer in layers:
            outputs = torch.sigmoid(outputs @ layer[:, 1:].T + layer[:, 0])
        loss = torch.nn.functional.binary_cross_entropy(outputs, torch.tensor(targets), reduction="sum")
        for layer, l2 in zip(layers, (2.0, 0.02, 0.02), strict=True):
            loss += l2 / 2 * layer[:, 1:].square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    network = train_networks(inputs, targets, UNIT_WEIGHTS, l2=2.0, config=TrainingConfig(step_count=30), seed=0)
    for layer, expected in zip(network.layers, layers, strict=True):
        np.testing.assert_allclose(layer[0], expected.detach().numpy(), atol=1e-5)


def test_mean_membership_margin_scales_adam_step():
    inputs, targets = generate_two_clusters(seed=2)
    initial_layer = initialize_layers(LAYER_SIZES, network_count=1, seed=0)[0]

    def compute_first_step(ambiguity):
        config = TrainingConfig(ambiguity=ambiguity, step_count=1)
        return train_networks(inputs, targets, UNIT_WEIGHTS, l2=0.0, config=config, seed=0).layers[0] - initial_layer

    step_ratio = compute_first_step("layer") / compute_first_step("none")
    np.testing.assert_allclose(step_ratio, compute_reference_margins(inputs).mean(), rtol=1e-3)


def test_rows_with_zero_weight_do_not_affect_training():
    inputs, targets = generate_two_clusters(seed=3)
    sample_weights, config = UNIT_WEIGHTS.copy(), replace(FUZZY_CONFIG, step_count=40)
    sample_weights[0, 50:] = 0
    inputs[50:] *= -9
    network = train_networks(inputs, targets, sample_weights, l2=1.0, config=config, seed=0)
    expected = train_networks(inputs[:50], targets[:50], sample_weights[:, :50], l2=1.0, config=config, seed=0)
    np.testing.assert_allclose(network.predict(inputs), expected.predict(inputs), atol=1e-4)


def test_training_converges_within_default_step_count():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 3))
    targets = (inputs[:, :1] + rng.logistic(size=(400, 1)) / 2 > 0).astype(float)
    default_outputs, converged_outputs = (
        train_networks(inputs, targets, np.ones((1, 400)), l2=4.0, config=config, seed=0).predict(inputs)
        for config in (FUZZY_CONFIG, replace(FUZZY_CONFIG, step_count=8 * FUZZY_CONFIG.step_count))
    )
    assert np.abs(default_outputs - converged_outputs).mean() < 0.02
