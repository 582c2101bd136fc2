"""Pair the old and new URIs of moved files by the trailing segments of their paths."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MAX_SUFFIX_SEGMENTS = 32


def get_path_suffixes(uris: pa.ChunkedArray, segment_count: int) -> pa.ChunkedArray:
    """Return the last `segment_count` segments of each URI. With 1, that is the file name."""
    segments = pc.split_pattern(uris, "/", max_splits=segment_count, reverse=True)
    return pc.binary_join(pc.list_slice(segments, 1), pa.scalar("/", uris.type))


def pair_paths(
    old_uris: pa.ChunkedArray, old_root: str, new_uris: pa.ChunkedArray, new_root: str
) -> tuple[np.ndarray, np.ndarray]:
    """Pair URIs that have the same path relative to their root, and then those that share the longest path suffix.

    The second rule covers renamed subdirectories, manifests, and archives that contain a top-level directory.
    A URI with several matches of the same suffix length stays unpaired.

    Returns:
        The indices of the pairs in `old_uris` and in `new_uris`.

    >>> old_uris, new_uris = pa.chunked_array([["/a/p/1", "/a/q/1"]]), pa.chunked_array([["/b/x/q/1", "/b/x/p/1"]])
    >>> pair_paths(old_uris, "/a", new_uris, "/b")
    (array([0, 1]), array([1, 0]))
    """
    matched_new_indices = np.full(len(old_uris), -1)
    is_new_paired = np.zeros(len(new_uris), bool)

    def pair_unique_keys(
        old_indices: np.ndarray, old_keys: pa.ChunkedArray, new_indices: np.ndarray, new_keys: pa.ChunkedArray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Record the pairs whose key occurs once on each side, and return the indices that have ambiguous keys."""
        keys = pa.chunked_array([*old_keys.chunks, *new_keys.chunks], old_keys.type).dictionary_encode()
        codes = np.concatenate([np.empty(0, np.int32), *(chunk.indices.to_numpy() for chunk in keys.chunks)])
        old_codes, new_codes = np.split(codes, [len(old_keys)])
        pair_counts = np.bincount(old_codes, minlength=len(codes)) * np.bincount(new_codes, minlength=len(codes))
        new_indices_by_code = np.empty(len(codes), int)
        new_indices_by_code[new_codes] = new_indices
        is_unique = pair_counts[old_codes] == 1
        matched_new_indices[old_indices[is_unique]] = paired_indices = new_indices_by_code[old_codes[is_unique]]
        is_new_paired[paired_indices] = True
        return old_indices[pair_counts[old_codes] > 1], new_indices[pair_counts[new_codes] > 1]

    pair_unique_keys(
        np.arange(len(old_uris)),
        pc.replace_substring(old_uris, f"{old_root}/", "", max_replacements=1),
        np.arange(len(new_uris)),
        pc.replace_substring(new_uris, f"{new_root}/", "", max_replacements=1),
    )
    # An iteration may leave one old and one new URI with the same file name, which the next iteration pairs.
    previous_pair_count = -1
    while previous_pair_count < (previous_pair_count := int(is_new_paired.sum())):
        old_indices, new_indices = np.flatnonzero(matched_new_indices < 0), np.flatnonzero(~is_new_paired)
        for segment_count in range(1, _MAX_SUFFIX_SEGMENTS + 1):
            if not (len(old_indices) and len(new_indices)):
                break
            old_keys = get_path_suffixes(old_uris.take(old_indices), segment_count)
            new_keys = get_path_suffixes(new_uris.take(new_indices), segment_count)
            old_indices, new_indices = pair_unique_keys(old_indices, old_keys, new_indices, new_keys)
    old_indices = np.flatnonzero(matched_new_indices >= 0)
    return old_indices, matched_new_indices[old_indices]
