"""Conversion of features (measures, the embedding and metadata columns) to a model's input matrix."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fmlp_core.border.measures import MEASURES, build_feature_matrix
from fmlp_core.segmentation.embedding import EMBEDDING_SIZE, decode_embeddings

EMBEDDING = "embedding"
MEASURE_NAMES = frozenset(measure.name for measure in MEASURES)

_MAX_NULL_FRACTION = 0.5  # of a lesion's inputs


def count_inputs(feature_names: Sequence[str]) -> int:
    """Return the number of columns of the input matrix for `feature_names`."""
    return sum(EMBEDDING_SIZE if name == EMBEDDING else 1 for name in feature_names)


def build_input_matrix(columns: Mapping[str, ArrayLike | None], feature_names: Sequence[str]) -> np.ndarray:
    """Return the unscaled inputs (lesions × `count_inputs(feature_names)`), with NaN for each null.

    Args:
        columns: For each feature, an array of values or a single lesion's value. An embedding is bytes or None.
        feature_names: The features, in column order.
    """
    column_blocks = []
    for name in feature_names:
        if name == EMBEDDING:
            column_blocks.append(_decode_nullable_embeddings(np.atleast_1d(np.asarray(columns[name], dtype=object))))
        else:
            values = np.atleast_1d(np.asarray(columns[name], dtype=float))
            column_blocks.append(build_feature_matrix({name: values}, [name]) if name in MEASURE_NAMES else values)
    return np.column_stack(column_blocks)


def is_mostly_null(inputs: np.ndarray) -> np.ndarray:
    """Return True for each row of `inputs` that has too many nulls to be scored or trained on."""
    return np.isnan(inputs).mean(axis=1) > _MAX_NULL_FRACTION


def _decode_nullable_embeddings(embeddings: np.ndarray) -> np.ndarray:
    is_present = np.fromiter((embedding is not None for embedding in embeddings), bool, len(embeddings))
    matrix = np.full((len(embeddings), EMBEDDING_SIZE), np.nan, np.float32)
    if is_present.any():
        matrix[is_present] = decode_embeddings(embeddings[is_present])
    return matrix
