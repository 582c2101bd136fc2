"""Grouping of related images, which must not be divided between a training and a test set."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.inputs.repeat_photographs import find_repeat_pairs

GROUP_FEATURE_COLUMNS = ("content_hash", "perceptual_hash", "embedding", "encoder")


class Groups(NamedTuple):
    """A group id for each image, numbered consecutively from 0, and messages that count copies and repeats."""

    ids: np.ndarray
    notes: list[str]


def find_groups(rows: pa.Table) -> Groups:
    """Group related `rows`. Each of the columns named below is optional.

    Groups are the connected components of the graph that links rows with an equal `patient`, `lesion`, `group` or
    `label_row`, copies of one photograph (`content_hash`, `perceptual_hash`), and likely repeat photographs
    (`embedding`, `encoder`) if either row has no patient, lesion or group id. A blank value creates no edge.
    """
    patient_ids, lesion_ids, group_keys, label_row_keys = (
        _get_keys(rows, name) for name in ("patient", "lesion", "group", "label_row")
    )
    # A lesion id may be unique only per patient, so it is a key only if it occurs in a row without a patient id.
    lesion_keys = pc.if_else(pc.is_in(lesion_ids, lesion_ids.filter(pc.equal(patient_ids, ""))), lesion_ids, "")
    copy_links = find_copies(rows)
    links = [copy_links, *map(_link_equal_keys, (patient_ids, lesion_keys, group_keys, label_row_keys))]

    notes, row_indices = [], np.arange(len(rows))
    if copy_count := np.count_nonzero(copy_links != row_indices):
        notes.append(f"{copy_count:,} image(s) are copies of another, and share its group.")
    has_no_id = np.all([pc.equal(keys, "") for keys in (patient_ids, lesion_ids, group_keys)], axis=0)
    if "embedding" in rows.column_names and has_no_id.any():
        repeat_links = _link_repeat_photographs(rows, copy_links == row_indices)
        links.append(np.where(has_no_id, repeat_links, row_indices))
        group_count = len(np.unique(_find_components(links[:-1])))
        if pair_count := group_count - len(np.unique(_find_components(links))):
            notes.append(f"{pair_count:,} pair(s) of images look like photographs of one lesion, and share a group.")
    return Groups(_find_components(links), notes)


def assign_group_ids(rows: pa.Table) -> np.ndarray:
    """Return a group id for each of `rows`, numbered consecutively from 0. See `find_groups`."""
    return find_groups(rows).ids


def find_copies(rows: pa.Table) -> np.ndarray:
    """Return, for each row, the index of the first row that is a copy by `content_hash` or `perceptual_hash`."""
    links = _link_equal_keys(_get_keys(rows, "content_hash"))
    if "perceptual_hash" not in rows.column_names:
        return links
    from fmlp_core.imaging.copies import find_copy_groups

    component_ids = _find_components([links, find_copy_groups(rows["perceptual_hash"].to_pylist())])
    return np.unique(component_ids, return_index=True)[1][component_ids]


def count_groups_by_class(class_indices: np.ndarray, group_ids: np.ndarray, class_count: int = 2) -> tuple[int, ...]:
    """Return, for each class, the number of distinct `group_ids` in its rows. False and True are classes 0 and 1."""
    return tuple(len(np.unique(group_ids[class_indices == index])) for index in range(class_count))


def _get_keys(rows: pa.Table, column: str) -> pa.ChunkedArray:
    cells = rows[column] if column in rows.column_names else pa.chunked_array([pa.nulls(len(rows))])
    return cells.cast(pa.string()).fill_null("")


def _link_equal_keys(keys: pa.ChunkedArray) -> np.ndarray:
    """Return the index of the first row with each row's key, or its own index if its key is blank."""
    return np.where(pc.equal(keys, "").to_numpy(), np.arange(len(keys)), pc.index_in(keys, keys).to_numpy())


def _link_repeat_photographs(rows: pa.Table, is_candidate: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of a likely repeat photograph where `is_candidate` is True, or its own index."""
    from fmlp_core.segmentation.embedding import decode_embeddings

    links = np.arange(len(rows))
    is_candidate = is_candidate & rows["embedding"].is_valid().to_numpy()
    encoders = _get_keys(rows, "encoder")
    for encoder in pc.unique(encoders.filter(is_candidate)):  # embeddings of different encoders are not comparable
        indices = np.flatnonzero(is_candidate & pc.equal(encoders, encoder).to_numpy())
        links[indices] = indices[find_repeat_pairs(decode_embeddings(rows["embedding"].take(indices).to_pylist()))]
    return links


def _find_components(links: Iterable[np.ndarray]) -> np.ndarray:
    """Return the component of each row, in the graph with an edge from row `i` to row `link[i]` for every link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    target_indices = np.stack(list(links))
    source_indices = np.broadcast_to(np.arange(target_indices.shape[1]), target_indices.shape)
    is_edge = source_indices != target_indices
    edges = (source_indices[is_edge], target_indices[is_edge])
    graph = coo_array((np.ones(is_edge.sum(), bool), edges), shape=(target_indices.shape[1],) * 2)
    return connected_components(graph, directed=False)[1]
