"""Batched fuzzy c-means with two clusters and fuzzifier 2 (Eq. 8 and 9)."""

import torch

EPSILON = 1e-30  # prevents division by zero, and is representable in float32
_MAX_ITERATIONS = 300
_MAX_DIRECT_DIMENSIONS = 8  # with more dimensions, distances use a faster but less precise matrix product


def square_in_place(values: torch.Tensor) -> torch.Tensor:
    """Square `values` in place. `Tensor.square_` dispatches through `pow_`, which is slower on small tensors."""
    return values.mul_(values)


class FuzzyCMeans:
    """Clusters several independent point sets at once, and keeps the centers between calls as a warm start.

    A point's *membership margin* is |u₁ − u₂|², where u₁ and u₂ are its memberships of the two clusters. It is 0 midway
    between the centers, where the point is most ambiguous, and 1 at a center.

    All methods take the same two tensors:
        points: sets × (1 + dimensions) × rows. Coordinate 0 is the constant 1 that multiplies a layer's bias. Its
            weighted sum is the denominator of Eq. 8, so one matrix product gives numerator and denominator.
        row_weights: sets × 1 × rows. A row of weight 0 does not affect the centers.
    """

    def __init__(self, points: torch.Tensor, row_weights: torch.Tensor) -> None:
        """Initialize the centers symmetrically about the mean, halfway to the farthest point."""
        total_weight = row_weights.sum(dim=2, keepdim=True).clamp(min=EPSILON)
        mean = (points * row_weights).sum(dim=2, keepdim=True) / total_weight
        centered_points = points - mean
        squared_distances = centered_points.square().sum(dim=1, keepdim=True) * (row_weights > 0)
        center_offset = centered_points.take_along_dim(squared_distances.argmax(dim=2, keepdim=True), dim=2) / 2
        self.centers = torch.cat([mean + center_offset, mean - center_offset], dim=2).mT.contiguous()
        # Identical centers are a fixed point of the iteration, so every update perturbs one of them.
        self._perturbation = torch.zeros_like(self.centers[:1])
        self._perturbation[:, 0, 1:] = 10 * torch.finfo(points.dtype).eps
        self._difference_matrix = points.new_tensor([[[1, -1]]]).repeat(len(points), 1, 1)  # u₁ − u₂ in one operation
        self._epsilon = torch.tensor(EPSILON, dtype=points.dtype)

    def update_centers(self, points: torch.Tensor, row_weights: torch.Tensor) -> torch.Tensor:
        """Run one iteration, and return the membership margins (sets × 1 × rows) under the previous centers."""
        squared_distances = self._compute_squared_distances(points).add_(self._epsilon)
        # With two clusters, u₁ = d₂² / (d₁² + d₂²). This computes u₂ first, so the centers swap indices in each
        # iteration, which does not affect the margin.
        memberships = squared_distances.div_(squared_distances.sum(dim=1, keepdim=True))
        margins = square_in_place(torch.bmm(self._difference_matrix, memberships))
        weighted_sums = torch.bmm(square_in_place(memberships).mul_(row_weights), points.mT).add_(self._epsilon)
        self.centers = torch.addcdiv(self._perturbation, weighted_sums, weighted_sums[:, :, :1])
        return margins

    def fit(self, points: torch.Tensor, row_weights: torch.Tensor, tolerance: float = 1e-4) -> torch.Tensor:
        """Iterate until no membership margin changes by `tolerance`, and return the margins (sets × 1 × rows)."""
        margins = self.update_centers(points, row_weights)
        for _ in range(_MAX_ITERATIONS):
            previous_margins, margins = margins, self.update_centers(points, row_weights)
            if (margins - previous_margins).abs_().max() < tolerance:
                break
        return margins

    def _compute_squared_distances(self, points: torch.Tensor) -> torch.Tensor:
        """Return the squared distance of each point from each center, as sets × 2 × rows."""
        if points.shape[1] <= 1 + _MAX_DIRECT_DIMENSIONS:
            return square_in_place(points.unsqueeze(1) - self.centers.unsqueeze(3)).sum(dim=2)
        distinct_points = points[:1] if points.stride(0) == 0 else points  # an expanded tensor repeats one set
        squared_norms = distinct_points.square().sum(dim=1, keepdim=True) + self.centers.square().sum(2, keepdim=True)
        return squared_norms.baddbmm_(self.centers, points, alpha=-2).clamp_min_(0)
