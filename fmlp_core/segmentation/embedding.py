"""The stored form of an image's embedding: one signed byte per dimension."""

from collections.abc import Iterable

import numpy as np

EMBEDDING_SIZE = 256
_LEVELS_PER_UNIT = 12.0  # a dimension's standard deviation is about 1.7 units, so a byte spans ±6 of them


def encode_embedding(embedding: np.ndarray) -> bytes:
    """Quantize the `EMBEDDING_SIZE` floats that a network returns for one image."""
    return np.clip(np.rint(embedding * _LEVELS_PER_UNIT), -127, 127).astype(np.int8).tobytes()


def decode_embeddings(embeddings: Iterable[bytes]) -> np.ndarray:
    """Convert values of the `embedding` column to an N×`EMBEDDING_SIZE` float32 matrix.

    The columns are a random rotation of principal components: they have no order, and similar variances.
    Embeddings are comparable only if the same segmenter made them.

    >>> decode_embeddings([encode_embedding(np.full(EMBEDDING_SIZE, -1.5))])[:, :2]
    array([[-1.5, -1.5]], dtype=float32)
    """
    levels = np.frombuffer(b"".join(embeddings), np.int8).reshape(-1, EMBEDDING_SIZE)
    return np.divide(levels, _LEVELS_PER_UNIT, dtype=np.float32)
