"""A segmenter's result for one image, on any device."""

from typing import NamedTuple

import numpy as np

from fmlp_core.segmentation.embedding import encode_embedding


class Prediction(NamedTuple):
    """The outputs for one image. The architectures `light` and `paper` have only `logits`.

    Attributes:
        logits: 256×256, positive on the lesion.
        mask_quality: The predicted Jaccard index of the mask, from 0 to 1.
        embedding: The image's appearance, as `encode_embedding` returns it. Also set if there is no lesion.
    """

    logits: np.ndarray
    mask_quality: float | None = None
    embedding: bytes | None = None


def create_predictions(
    logits: np.ndarray, mask_qualities: np.ndarray | None = None, embeddings: np.ndarray | None = None
) -> list[Prediction]:
    """Split a network's outputs for a batch into one `Prediction` per image."""
    if mask_qualities is None or embeddings is None:
        return [Prediction(image_logits) for image_logits in logits]
    return list(map(Prediction, logits, mask_qualities.tolist(), map(encode_embedding, embeddings)))
