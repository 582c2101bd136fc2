"""Detection of copies of a photograph from perceptual hashes, without comparing all pairs.

Each pair of keypoints in a hash gives a token that is invariant to flips, rotations and cropping. Sorting the tokens
finds the hashes with a common token. Its keypoint pair determines the transform between the two images, which are
copies if the transform aligns at least `_MIN_ALIGNED_COUNT` keypoints.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fmlp_core.imaging.perceptual_hash import (
    DIRECTION_STEPS,
    KEYPOINT_COUNT,
    KEYPOINT_DTYPE,
    POSITION_STEPS_PER_PIXEL,
)

# Lengths are in pixels of the hash's thumbnail, and colors in 8-bit levels.
_MIN_PAIR_DISTANCE = 6  # a shorter pair determines the transform too imprecisely
_COLOR_AXES = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0, 1, -1]], np.float32)  # brightness and two chromas
_COLOR_CELL_SIZES = np.array([8, 5, 5], np.float32)
_ANGLE_CELL_SIZE = np.pi / 6
_LOG_DISTANCE_CELL_SIZE = 0.4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing

_MAX_TRANSFORMS_PER_PAIR = 20  # for each pair of hashes, because exact copies share every token
_POSITION_TOLERANCE = 1.75
_MIN_DIRECTION_COSINE = 0.85
_MIN_ALIGNED_COUNT = 9
_MIN_SIMILAR_COLOR_COUNT = 5  # of the keypoints of a query, in `find_matches`
_CHUNK_SIZE = 500  # hashes or candidates per chunk, so that intermediate arrays stay in the cache

_PAIR_STARTS, _PAIR_ENDS = np.triu_indices(KEYPOINT_COUNT, 1)
_ENTRIES_PER_HASH = KEYPOINT_COUNT**2  # an entry is the flat index of (hash, start keypoint, end keypoint)
_UNIT_VECTORS = np.exp(2j * np.pi * np.arange(DIRECTION_STEPS) / DIRECTION_STEPS).astype(np.complex64)


class _Keypoints(NamedTuple):
    """Decoded hashes. Every array starts with the axes (hash, keypoint)."""

    positions: np.ndarray  # complex
    colors: np.ndarray  # along `_COLOR_AXES`, in units of `_COLOR_CELL_SIZES`
    kinds: np.ndarray  # 0 for padding
    directions: np.ndarray  # indices into `_UNIT_VECTORS`


def find_copy_groups(hashes: Sequence[bytes | None]) -> np.ndarray:
    """Group the images that are copies of one photograph, directly or through other copies.

    Args:
        hashes: For each image, the result of `compute_perceptual_hash`, or None if it has none.

    Returns:
        For each image, the smallest index in its group. An image without a copy or a hash has its own index.
    """
    first_index_by_hash: dict[bytes, int] = {}
    group_ids = np.array(
        [
            index if hash_bytes is None else first_index_by_hash.setdefault(hash_bytes, index)
            for index, hash_bytes in enumerate(hashes)
        ],
        np.int64,
    )
    if not first_index_by_hash:
        return group_ids
    keypoints = _decode_hashes(first_index_by_hash)
    copy_pairs = [np.empty((2, 0), np.int64)]
    for entries in _find_candidates(keypoints):
        is_copy = _count_aligned_keypoints(keypoints, entries) >= _MIN_ALIGNED_COUNT
        if is_copy.any():
            copy_pairs.append(entries[:, is_copy] // _ENTRIES_PER_HASH)
    edges = np.array(list(first_index_by_hash.values()))[np.concatenate(copy_pairs, axis=1)]
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(len(group_ids),) * 2)
    _, component_ids = connected_components(graph, directed=False)
    _, first_indices = np.unique(component_ids, return_index=True)
    return first_indices[component_ids[group_ids]]


def find_matches(query_hashes: Sequence[bytes | None], reference_hashes: Sequence[bytes | None]) -> np.ndarray:
    """Return True for each of `query_hashes` that is a copy of one of `reference_hashes`. None matches nothing.

    Only the queries whose colors occur in the references are indexed, so this is fast for few references.
    """
    valid_references = [hash_bytes for hash_bytes in reference_hashes if hash_bytes is not None]
    valid_queries = [hash_bytes for hash_bytes in query_hashes if hash_bytes is not None]
    reference_keypoints, query_keypoints = _decode_hashes(valid_references), _decode_hashes(valid_queries)
    reference_codes = [
        _encode_cells(reference_keypoints.kinds, reference_keypoints.colors + offset)
        for offset in product((-0.5, 0.5), repeat=len(_COLOR_AXES))
    ]
    is_similar = np.isin(_encode_cells(query_keypoints.kinds, query_keypoints.colors), reference_codes, kind="table")
    candidate_hashes = list(compress(valid_queries, is_similar.sum(axis=1) >= _MIN_SIMILAR_COLOR_COUNT))
    is_match = find_copy_groups(valid_references + candidate_hashes)[len(valid_references) :] < len(valid_references)
    matching_hashes = set(compress(candidate_hashes, is_match))
    return np.array([hash_bytes in matching_hashes for hash_bytes in query_hashes], bool)


def _decode_hashes(hashes: Iterable[bytes]) -> _Keypoints:
    records = np.frombuffer(b"".join(hashes), KEYPOINT_DTYPE).reshape(-1, KEYPOINT_COUNT)
    positions = (records["x"] + np.complex64(1j) * records["y"]) / POSITION_STEPS_PER_PIXEL
    colors = records["color"].reshape(-1, 3) @ (_COLOR_AXES.T / _COLOR_CELL_SIZES)
    kinds, directions = np.divmod(records["kind_and_direction"], DIRECTION_STEPS)
    return _Keypoints(positions, colors.reshape(*records.shape, 3), kinds, directions)


def _encode_cells(codes: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Return 24-bit integers that combine 6-bit `codes` with the floor of each of the three `colors`, modulo 64."""
    cells = np.floor(colors).astype(np.int32) & 63
    return codes.astype(np.int32) << 18 | cells[..., 0] << 12 | cells[..., 1] << 6 | cells[..., 2]


def _find_candidates(keypoints: _Keypoints) -> Iterator[np.ndarray]:
    """Yield chunks of 2 × N entries that have equal tokens and belong to different hashes.

    Only entries that are adjacent in sort order are paired, so the number of candidates is linear in the token count.
    """
    hash_count = len(keypoints.kinds)
    entry_mask = np.uint64((1 << (hash_count * _ENTRIES_PER_HASH).bit_length()) - 1)
    sort_keys, key_count = np.empty(hash_count * len(_PAIR_STARTS), np.uint64), 0
    for start in range(0, hash_count, _CHUNK_SIZE):
        tokens, entries = _compute_tokens(_Keypoints(*(array[start : start + _CHUNK_SIZE] for array in keypoints)))
        entries = (entries + start * _ENTRIES_PER_HASH).astype(np.uint64)
        sort_keys[key_count : key_count + len(tokens)] = (tokens & ~entry_mask) | entries
        key_count += len(tokens)
    sort_keys = sort_keys[:key_count]
    sort_keys.sort()

    equal_token_indices = np.flatnonzero((sort_keys[:-1] ^ sort_keys[1:]) <= entry_mask)
    entries = np.stack([sort_keys[equal_token_indices + offset] & entry_mask for offset in (0, 1)]).view(np.int64)
    del sort_keys
    first_indices, second_indices = entries // _ENTRIES_PER_HASH
    pair_ids = first_indices * hash_count + second_indices
    sort_order = np.argsort(pair_ids, kind="stable")
    pair_ids, is_selected = pair_ids[sort_order], (first_indices != second_indices)[sort_order]
    is_selected[_MAX_TRANSFORMS_PER_PAIR:] &= (
        pair_ids[_MAX_TRANSFORMS_PER_PAIR:] != pair_ids[:-_MAX_TRANSFORMS_PER_PAIR]
    )
    selected_indices = sort_order[is_selected]
    for start in range(0, len(selected_indices), _CHUNK_SIZE):
        yield entries[:, selected_indices[start : start + _CHUNK_SIZE]]


def _compute_tokens(keypoints: _Keypoints) -> tuple[np.ndarray, np.ndarray]:
    """Return a uint64 token, whose high bits are uniformly distributed, and an entry for each usable keypoint pair."""
    pair_vectors = keypoints.positions[:, _PAIR_ENDS] - keypoints.positions[:, _PAIR_STARTS]
    distances = np.maximum(np.abs(pair_vectors), 1)
    start_shape_codes, end_shape_codes = (
        _encode_shapes(keypoints.kinds[:, indices], keypoints.directions[:, indices], sign * pair_vectors)
        for indices, sign in ((_PAIR_STARTS, 1), (_PAIR_ENDS, -1))
    )
    distance_cells = (np.log(distances) / _LOG_DISTANCE_CELL_SIZE).astype(np.uint64)
    # The color grid has a different offset for each geometry. With a fixed grid, all tokens of a nearly uniform
    # photograph would change when recompression moves its color into the adjacent cell.
    geometry_hashes = ((start_shape_codes + end_shape_codes) + (distance_cells << 8)) * _HASH_MULTIPLIER
    color_grid_offsets = np.ascontiguousarray(geometry_hashes)[..., None].view(np.uint8)[..., -3:] * np.float32(1 / 256)
    start_codes, end_codes = (
        _encode_cells(shape_codes, keypoints.colors[:, indices] + color_grid_offsets).astype(np.uint64)
        for shape_codes, indices in ((start_shape_codes, _PAIR_STARTS), (end_shape_codes, _PAIR_ENDS))
    )
    # Ordering both keypoints by code makes the token independent of their order in the hash.
    tokens = distance_cells << 48 | np.minimum(start_codes, end_codes) << 24 | np.maximum(start_codes, end_codes)
    pair_indices = np.where(
        start_codes > end_codes, _PAIR_ENDS * KEYPOINT_COUNT + _PAIR_STARTS, _PAIR_STARTS * KEYPOINT_COUNT + _PAIR_ENDS
    )
    entries = np.arange(len(tokens))[:, None] * _ENTRIES_PER_HASH + pair_indices
    is_usable = (distances >= _MIN_PAIR_DISTANCE) & (keypoints.kinds[:, _PAIR_ENDS] > 0)
    return tokens[is_usable] * _HASH_MULTIPLIER, entries[is_usable]


def _encode_shapes(kinds: np.ndarray, directions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return 5-bit integers of each keypoint's kind, and the unsigned angle between its direction and its vector."""
    angles = np.abs(np.angle(_UNIT_VECTORS[directions] * vectors.conj()))
    return kinds << 3 | (angles / _ANGLE_CELL_SIZE).astype(np.uint8)


def _count_aligned_keypoints(keypoints: _Keypoints, entries: np.ndarray) -> np.ndarray:
    """Map one hash onto another for each of 2 × N `entries`, and count the keypoints that then coincide.

    The transform is the similarity that maps the first entry's keypoints onto the second's, with or without a
    reflection, whichever aligns more keypoints. Aligned keypoints must also match in kind, direction and color.
    """
    hash_indices, pair_indices = np.divmod(entries, _ENTRIES_PER_HASH)
    start_indices, end_indices = np.divmod(pair_indices, KEYPOINT_COUNT)
    candidate_count = entries.shape[1]
    origins = keypoints.positions[hash_indices, start_indices]
    source_vectors, target_vectors = keypoints.positions[hash_indices, end_indices] - origins
    # Candidates are on the last axis, along which numpy's loops are vectorized.
    source_points, target_points = (keypoints.positions[hash_indices] - origins[..., None]).swapaxes(1, 2)
    kinds, colors, directions = keypoints.kinds.ravel(), keypoints.colors.reshape(-1, 3), keypoints.directions.ravel()
    aligned_counts = []
    for reflect in (np.positive, np.conjugate):
        similarity_factors = target_vectors / reflect(source_vectors)
        near_indices = np.flatnonzero(_are_near(reflect(source_points) * similarity_factors, target_points))
        keypoint_pairs, candidate_indices = np.divmod(near_indices, candidate_count)
        source_ids, target_ids = hash_indices[:, candidate_indices] * KEYPOINT_COUNT + np.divmod(
            keypoint_pairs, KEYPOINT_COUNT
        )
        relative_directions = (
            reflect(_UNIT_VECTORS[directions[source_ids]])
            * similarity_factors[candidate_indices]
            / _UNIT_VECTORS[directions[target_ids]]
        )
        is_aligned = (kinds[source_ids] == kinds[target_ids]) & (kinds[source_ids] > 0)
        is_aligned &= relative_directions.real >= _MIN_DIRECTION_COSINE * np.abs(relative_directions)
        for color_differences in np.abs(colors.take(source_ids, axis=0) - colors.take(target_ids, axis=0)).T:
            is_aligned &= color_differences <= 1
        aligned_counts.append(np.bincount(candidate_indices[is_aligned], minlength=candidate_count))
    return np.maximum(*aligned_counts)


def _are_near(first_points: np.ndarray, second_points: np.ndarray) -> np.ndarray:
    """Given two K × N arrays of complex points, return K × K × N: True where both coordinates are within tolerance."""
    steps_per_tolerance = 8  # quantization steps of an int16 coordinate in `_POSITION_TOLERANCE`
    is_near = np.ones((len(first_points), *second_points.shape), bool)
    for get_coordinate in (np.real, np.imag):
        first_values, second_values = (
            np.rint(get_coordinate(points) * (steps_per_tolerance / _POSITION_TOLERANCE)).astype(np.int16, order="C")
            for points in (first_points, second_points)
        )
        # A negative difference wraps around to a large uint16 value.
        is_near &= (first_values[:, None] + steps_per_tolerance - second_values).view(
            np.uint16
        ) <= 2 * steps_per_tolerance
    return is_near
