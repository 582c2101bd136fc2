"""A lesion's copies, by content and perceptual hash, and its most similar lesions, by embedding."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.copies import find_matches
from fmlp_core.segmentation.embedding import decode_embeddings
from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.viewer.grid import read_tiles
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.query import sort_partially

_MAX_SIMILAR_LESIONS = 12
_MAX_COPIES = 24
_MAX_COPY_CANDIDATES = 20_000  # the most similar rows; comparing perceptual hashes costs more than embeddings


def find_related_rows(snapshot: Snapshot, address: RowAddress) -> dict[str, Any]:
    """Return the tiles of a row's `copies` and of its `similar` lesions, which are None if it has no embedding."""
    row = snapshot.read_row(address, ["uri", "content_hash", "perceptual_hash", "embedding", "encoder"])
    part_similarities = snapshot.map_parts(lambda part_index: _compute_similarities(snapshot, part_index, row))
    similarities = np.concatenate(part_similarities)
    ranked_row_numbers = _find_most_similar(similarities, _MAX_COPY_CANDIDATES)
    # A row without a comparable embedding has the similarity NaN, and is always a candidate.
    min_similarity = similarities[ranked_row_numbers].min(initial=1)
    candidate_indices_by_part = {
        part_index: np.flatnonzero(~(values < min_similarity))
        for part_index, values in zip(snapshot.part_indices, part_similarities, strict=True)
    }
    is_copy = np.concatenate(
        snapshot.map_parts(lambda index: _find_copies(snapshot, index, candidate_indices_by_part[index], row))
    )
    copy_tiles = read_tiles(snapshot, np.flatnonzero(is_copy)[: _MAX_COPIES + 1])
    similar_row_numbers = ranked_row_numbers[~is_copy[ranked_row_numbers]][:_MAX_SIMILAR_LESIONS]
    similar_tiles = [
        tile | {"similarity": float(similarities[row_number])}
        for tile, row_number in zip(read_tiles(snapshot, similar_row_numbers), similar_row_numbers, strict=True)
    ]
    return {
        "copies": [tile for tile in copy_tiles if tile["uri"] != row["uri"]][:_MAX_COPIES],
        "copy_count": max(0, int(is_copy.sum()) - 1),
        "similar": None if row["embedding"] is None else similar_tiles,
    }


def _find_most_similar(similarities: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the highest `similarities` in descending order, omitting NaN."""
    indices = sort_partially(pa.chunked_array([pa.array(similarities, from_pandas=True)]), True, max_count)
    return indices[~np.isnan(similarities[indices])]


def _find_copies(snapshot: Snapshot, part_index: int, candidate_indices: np.ndarray, row: dict[str, Any]) -> np.ndarray:
    """Return a boolean mask of `row` and its copies. Perceptual hashes are compared only at `candidate_indices`."""
    content_hashes = snapshot.read_part(part_index, ["content_hash"])["content_hash"]
    is_copy = np.array(pc.equal(content_hashes, row["content_hash"] or "").fill_null(False))
    if row["perceptual_hash"] is not None and len(candidate_indices):
        hashes = snapshot.read_part(part_index, ["perceptual_hash"])["perceptual_hash"].take(candidate_indices)
        is_copy[candidate_indices] |= find_matches(hashes.to_pylist(), [row["perceptual_hash"]])
    return is_copy


def _compute_similarities(snapshot: Snapshot, part_index: int, row: dict[str, Any]) -> np.ndarray:
    """Return the cosine similarity of `row` to each row of one part; NaN where another segmenter made the embedding."""
    encoders = snapshot.read_part(part_index, ["encoder"])["encoder"]
    similarities = np.full(len(encoders), np.nan, np.float32)
    if row["embedding"] is None:
        return similarities
    encoded_embeddings = snapshot.read_part(part_index, ["embedding"])["embedding"]
    indices = np.flatnonzero(
        pc.and_(pc.equal(encoders, row["encoder"]), encoded_embeddings.is_valid()).fill_null(False).to_numpy()
    )
    [query_embedding], embeddings = (
        decode_embeddings([row["embedding"]]),
        decode_embeddings(encoded_embeddings.take(indices).to_pylist()),
    )
    norm_products = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings) * (query_embedding @ query_embedding))
    similarities[indices] = np.einsum("ij,j->i", embeddings, query_embedding) / np.maximum(
        norm_products, np.finfo(np.float32).tiny
    )
    return similarities
