"""A reference implementation of one F-MLP training step: the paper's equations, with scikit-fuzzy's c-means."""

import numpy as np
import skfuzzy


def compute_reference_margins(points):
    """Return |u₁ − u₂|² for each row of `points`, with the convergence tolerance of the paper's code."""
    memberships = skfuzzy.cmeans(points.T, c=2, m=2, error=1e-8, maxiter=1000, seed=0)[1]
    return (memberships[0] - memberships[1]) ** 2


def apply_reference_step(weight_matrices, inputs, targets, exponent, learning_rate, weight_samples=False):
    """Return `weight_matrices` (each inputs × units, without biases) after Eq. 13 on the squared error."""
    activations, sigmoids = [inputs], []
    for matrix in weight_matrices:
        sigmoids.append(1 / (1 + np.exp(-activations[-1] @ matrix)))
        activations.append(sigmoids[-1] ** exponent)
    margins_by_layer = [compute_reference_margins(layer_inputs) for layer_inputs in activations[:-1]]
    error = activations[-1] - targets
    if weight_samples:
        error *= np.mean([margins / margins.mean() for margins in margins_by_layer], axis=0)[:, np.newaxis]
    updated_matrices = []
    for index in reversed(range(len(weight_matrices))):
        logit_gradient = error * exponent * activations[index + 1] * (1 - sigmoids[index])
        weight_update = margins_by_layer[index].mean() * learning_rate * activations[index].T @ logit_gradient
        updated_matrices.insert(0, weight_matrices[index] - weight_update)
        error = logit_gradient @ weight_matrices[index].T
    return updated_matrices
