"""The search for pairs of photographs of one lesion among embeddings, without comparing all pairs."""

import numpy as np

# These values favor precision over recall. docs/labels.md lists the resulting rates.
_MIN_COSINE_SIMILARITY = 0.75
_WHITENING_SHRINKAGE = 1.0  # the multiple of the mean eigenvalue that is added to each eigenvalue

_MAX_LEAF_SIZE = 512
_TREE_COUNT = 8


def find_repeat_pairs(embeddings: np.ndarray) -> np.ndarray:
    """Return, for each row of `embeddings`, the index of a likely photograph of the same lesion, or its own index.

    Two rows are paired if they are mutual nearest neighbors after whitening, and their cosine similarity exceeds
    `_MIN_COSINE_SIMILARITY`. Each row is in at most one pair, so false positives cannot form a large group. Neighbors
    are searched within the leaves of random projection trees.
    """
    row_indices = np.arange(len(embeddings))
    if len(embeddings) < 2 or not np.ptp(embeddings, axis=0).any():
        return row_indices
    vectors = _whiten_to_unit_length(embeddings)
    neighbor_indices, best_similarities = row_indices.copy(), np.full(len(vectors), _MIN_COSINE_SIMILARITY, np.float32)
    rng = np.random.default_rng(0)
    for _ in range(_TREE_COUNT if len(vectors) > _MAX_LEAF_SIZE else 1):
        for leaf_indices in _split_into_leaves(vectors, rng):
            leaf_vectors = vectors[leaf_indices]
            similarities = leaf_vectors @ leaf_vectors.T
            np.fill_diagonal(similarities, -1)
            nearest_indices = similarities.argmax(axis=1)
            nearest_similarities = similarities[np.arange(len(leaf_indices)), nearest_indices]
            is_better = nearest_similarities > best_similarities[leaf_indices]
            neighbor_indices[leaf_indices[is_better]] = leaf_indices[nearest_indices[is_better]]
            best_similarities[leaf_indices[is_better]] = nearest_similarities[is_better]
    return np.where(neighbor_indices[neighbor_indices] == row_indices, neighbor_indices, row_indices)


def _whiten_to_unit_length(embeddings: np.ndarray) -> np.ndarray:
    """Return `embeddings` whitened and L2-normalized, which suppresses high-variance directions such as color."""
    centered_embeddings = embeddings - embeddings.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered_embeddings.T @ centered_embeddings)
    vectors = centered_embeddings @ (eigenvectors / np.sqrt(eigenvalues + _WHITENING_SHRINKAGE * eigenvalues.mean()))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return vectors


def _split_into_leaves(vectors: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return subsets of at most `_MAX_LEAF_SIZE` row indices, split recursively at the median of random projections."""
    depth = max(int(np.ceil(np.log2(len(vectors) / _MAX_LEAF_SIZE))), 0)
    subsets = [np.arange(len(vectors))]
    for projections in rng.standard_normal((depth, vectors.shape[1]), np.float32) @ vectors.T:
        subsets = [
            child_subset
            for subset in subsets
            for child_subset in np.array_split(subset[projections[subset].argsort()], 2)
        ]
    return subsets
