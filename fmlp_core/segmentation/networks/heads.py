"""The two linear heads of the architecture `mobile` that are fitted after training, not by gradient descent."""

import torch
from torch import Tensor, nn

from fmlp_core.segmentation.embedding import EMBEDDING_SIZE

_MIN_STANDARD_DEVIATION = 1e-3
# Before calibration, the quality is the first feature: the Jaccard logit that the network learned in training.
_INITIAL_COEFFICIENTS = (1.0, 0.0)
_PRIOR_STRENGTH = 0.25  # the L2 penalty towards the previous coefficients, against a loss summed over the samples
_NOVELTY_LIMIT_FACTOR = 3.0  # times the median novelty of images of lesions
_NOVELTY_STEEPNESS = 8


class EmbeddingHead(nn.Module):
    """Standardizes `feature_count` pooled encoder features, and projects them onto their principal subspace."""

    mean: Tensor
    scale: Tensor
    basis: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))
        self.register_buffer("basis", torch.eye(feature_count, EMBEDDING_SIZE))

    def fit(self, features: Tensor) -> None:
        """Fit the standardization and the subspace to N×`feature_count` `features`."""
        self.mean.copy_(features.mean(0))
        self.scale.copy_(1 / features.std(0).clamp(min=_MIN_STANDARD_DEVIATION))
        _, eigenvectors = torch.linalg.eigh(torch.cov(((features - self.mean) * self.scale).T))
        # A random rotation gives all dimensions a similar variance. One step size then quantizes them all, and a model
        # that standardizes its inputs does not amplify the minor components.
        gaussian = torch.randn(EMBEDDING_SIZE, EMBEDDING_SIZE, generator=torch.Generator().manual_seed(0))
        self.basis.copy_(eigenvectors[:, -EMBEDDING_SIZE:] @ torch.linalg.qr(gaussian).Q)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings, and each image's novelty: its squared distance from the subspace."""
        standardized = (features - self.mean) * self.scale
        embeddings = (standardized @ self.basis).float()
        return embeddings, (standardized.square().sum(1) - embeddings.square().sum(1)).relu()


class QualityHead(nn.Module):
    """Predicts a mask's Jaccard index by logistic regression, reduced for images that resemble no lesion."""

    coefficients: Tensor
    intercept: Tensor
    novelty_scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.tensor(_INITIAL_COEFFICIENTS))
        self.register_buffer("intercept", torch.zeros(1))
        self.register_buffer("novelty_scale", torch.zeros(1))

    def fit(self, features: Tensor, jaccards: Tensor) -> None:
        """Fit the regression to the `features` and true `jaccards` of images that the network was not trained on."""
        design = torch.cat([features, torch.ones(len(features), 1)], 1)
        prior = torch.cat([self.coefficients, self.intercept])
        parameters = prior.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([parameters], max_iter=200, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(design @ parameters, jaccards, reduction="sum")
            loss = loss + _PRIOR_STRENGTH * (parameters - prior).square().sum()
            loss.backward()
            return loss

        optimizer.step(compute_loss)
        self.coefficients.copy_(parameters.detach()[:-1])
        self.intercept.copy_(parameters.detach()[-1:])

    def fit_novelty_limit(self, novelties: Tensor) -> None:
        """Set the novelty that halves the quality, from the `novelties` of lesions outside the embedding's sample."""
        self.novelty_scale.fill_(1 / (_NOVELTY_LIMIT_FACTOR * novelties.median()))

    def forward(self, features: Tensor, novelties: Tensor) -> Tensor:
        """Return N qualities from 0 to 1."""
        jaccards = ((features * self.coefficients).sum(1) + self.intercept).sigmoid()
        return jaccards / (1 + (novelties * self.novelty_scale) ** _NOVELTY_STEEPNESS)
