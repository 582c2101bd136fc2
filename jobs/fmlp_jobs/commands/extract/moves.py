"""Detect images that were moved, remounted or uploaded, and update the `uri` of their rows without reprocessing.

A listed image without a row is paired by path with an unlisted row. The content of a sample of the pairs decides
whether they are the same files. A pair outside the sample whose version differs is moved as unverified, and
`verification.py` checks its content later.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.commands.extract.content_hashes import hash_images
from fmlp_jobs.commands.extract.fingerprints import (
    get_file_sizes,
    get_image_versions,
    mark_unverified,
    replace_image_versions,
)
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.commands.extract.path_matching import get_path_suffixes, pair_paths
from fmlp_jobs.commands.extract.stored_rows import NO_ROW, is_parent_source
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.local import BROKEN_LINK_VERSION
from fmlp_jobs.tables.columns import set_column, to_boolean_mask
from fmlp_jobs.tables.features import split_source_name
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN
from fmlp_jobs.tables.row_status import RowStatus
from fmlp_jobs.tables.writer import create_row_updates

SAMPLE_SIZE = 16  # the number of files that are read, or probed for existence, for each decision
# The listed SOURCE replaces an earlier one, even if that still exists, if more than this fraction of its rows moved.
MIN_MOVED_FRACTION = 0.5


@dataclass
class Moves:
    """The stored rows that belong to listed images at other URIs.

    Attributes:
        stored_rows: The planning columns as they are after `updates`.
        row_indices: The index of each listed image in `stored_rows`, or `NO_ROW`.
        is_image_moved: For each listed image, whether its row is moved to it.
        updates: Row updates, in an order that lets a later run complete the move after an interruption.
        moved_counts: The number of moved rows, by their previous `source`.
        replaced_sources: The earlier SOURCEs that the listed one replaces. Their metadata describes its images.
        remaining_counts: The number of unmoved rows of each of `replaced_sources`.
    """

    stored_rows: pa.Table
    row_indices: np.ndarray
    is_image_moved: np.ndarray
    updates: list[pa.Table] = field(default_factory=list)
    moved_counts: dict[str, int] = field(default_factory=dict)
    replaced_sources: list[str] = field(default_factory=list)
    remaining_counts: dict[str, int] = field(default_factory=dict)


class _Comparison(NamedTuple):
    """Whether paired rows and images are the same files. The masks have one element for each pair."""

    is_verified: np.ndarray  # the contents or the versions are equal
    is_probable: np.ndarray  # verified, or in a group whose sample had no hash mismatch
    estimated_match_count: float


class _Pairs(NamedTuple):
    """Stored rows, in ascending order, and the images that they move to, with the masks of their `_Comparison`."""

    row_indices: np.ndarray
    image_indices: np.ndarray
    is_verified: np.ndarray
    is_probable: np.ndarray


def match_uris(inputs: ExtractionInputs, stored_rows: pa.Table) -> Moves:
    """Match the listed images with `stored_rows` by `uri` alone."""
    row_indices = pc.index_in(inputs.images["uri"], stored_rows["uri"]).fill_null(NO_ROW).to_numpy().copy()
    return Moves(stored_rows, row_indices, np.zeros(len(row_indices), bool))


def find_moves(inputs: ExtractionInputs, stored_rows: pa.Table) -> Moves:
    """Match the listed images with `stored_rows` by `uri`, and the others by path and content. Nothing is written."""
    moves = match_uris(inputs, stored_rows)
    is_unlisted = np.ones(len(stored_rows), bool)
    is_unlisted[moves.row_indices[moves.row_indices != NO_ROW]] = False
    if not is_unlisted.any() or not len(image_indices := _find_images_without_results(moves)):
        return moves

    for source_name in _find_sources_with_names(stored_rows, is_unlisted, inputs.images["uri"].take(image_indices)):
        is_from_source = to_boolean_mask(pc.equal(stored_rows["source"], source_name))
        _move_rows_of_source(moves, inputs, source_name, np.flatnonzero(is_unlisted & is_from_source))

    # Drop the error rows that moved rows have replaced.
    is_retained = is_unlisted
    is_retained[moves.row_indices[moves.row_indices != NO_ROW]] = True
    if not is_retained.all():
        moves.stored_rows = moves.stored_rows.filter(is_retained)
        moves.row_indices = np.where(moves.row_indices == NO_ROW, NO_ROW, is_retained.cumsum()[moves.row_indices] - 1)
    return moves


def count_duplicated_rows(inputs: ExtractionInputs, moves: Moves) -> dict[str, int]:
    """Return the row count of each other SOURCE that has mostly copies of listed rows, and whose files are deleted.

    Release 0.1.0 left such rows after every move.
    """
    rows = moves.stored_rows.select(["uri", "source", "status"])
    is_candidate = to_boolean_mask(pc.not_equal(rows["status"], RowStatus.MISSING))
    is_candidate[moves.row_indices[moves.row_indices != NO_ROW]] = False
    row_counts = {}
    for source_name in pc.unique(rows["source"].filter(is_candidate)).drop_null().to_pylist():
        if source_name != inputs.source_name and source_name not in moves.replaced_sources:
            row_indices = np.flatnonzero(is_candidate & to_boolean_mask(pc.equal(rows["source"], source_name)))
            if _are_files_deleted(rows, row_indices, source_name, inputs) and (
                _count_copied_rows(moves, row_indices) > MIN_MOVED_FRACTION * len(row_indices)
            ):
                row_counts[source_name] = len(row_indices)
    return row_counts


def _find_sources_with_names(stored_rows: pa.Table, is_unlisted: np.ndarray, uris: pa.ChunkedArray) -> list[str]:
    """Return the `source` of each unlisted row whose file has the name of one of `uris`."""
    rows = stored_rows.select(["uri", "source"]).filter(is_unlisted)
    has_matching_name = pc.is_in(get_path_suffixes(rows["uri"], 1), get_path_suffixes(uris, 1))
    return pc.unique(rows["source"].filter(has_matching_name)).drop_null().to_pylist()


def _find_images_without_results(moves: Moves) -> np.ndarray:
    """Return the indices of the listed images that have no row, or a row only because they could not be read."""
    rows = moves.stored_rows
    is_unread = to_boolean_mask(pc.and_(rows["retry"], rows["content_hash"].is_null()))
    return np.flatnonzero(((moves.row_indices == NO_ROW) | is_unread[moves.row_indices]) & ~moves.is_image_moved)


def _move_rows_of_source(
    moves: Moves, inputs: ExtractionInputs, source_name: str, unlisted_indices: np.ndarray
) -> None:
    """Add to `moves` the rows at `unlisted_indices`, all from `source_name`, whose images have moved."""
    stored_rows, image_indices = moves.stored_rows, _find_images_without_results(moves)
    old_pair_indices, new_pair_indices = pair_paths(
        stored_rows["uri"].take(unlisted_indices),
        split_source_name(source_name)[1],
        inputs.images["uri"].take(image_indices),
        inputs.source.uri,
    )
    pa.default_memory_pool().release_unused()
    row_indices, image_indices = unlisted_indices[old_pair_indices], image_indices[new_pair_indices]
    comparison = _compare_files(stored_rows, row_indices, inputs, image_indices)
    if not comparison.estimated_match_count:
        return

    is_same_source = source_name == inputs.source_name
    is_related_source = is_same_source or is_parent_source(source_name, inputs.source_name)
    present_count = np.count_nonzero(pc.not_equal(stored_rows["status"], RowStatus.MISSING).take(unlisted_indices))
    remaining_indices = np.delete(unlisted_indices, old_pair_indices)
    # The match count is extrapolated to the images that --where and --limit omit.
    match_count = comparison.estimated_match_count * len(inputs.listing.images) / len(inputs.images)
    is_majority_moved = match_count + _count_copied_rows(moves, remaining_indices) > MIN_MOVED_FRACTION * present_count
    is_majority_matched = match_count > MIN_MOVED_FRACTION * len(inputs.listing.images)
    if not is_related_source and (
        is_majority_moved or (is_majority_matched and _are_files_deleted(stored_rows, row_indices, source_name, inputs))
    ):
        moves.replaced_sources.append(source_name)
        is_moved = np.ones(len(row_indices), bool)  # including the files that were edited since the last run
        if inputs.is_complete_listing and len(remaining_indices):
            if is_majority_moved and _are_files_deleted(stored_rows, remaining_indices, source_name, inputs):
                _reassign_rows(moves, remaining_indices, inputs.source_name)  # so the plan marks them as missing
            else:
                moves.remaining_counts[source_name] = len(remaining_indices)
    elif (is_same_source and inputs.is_complete_listing) or _are_files_deleted(
        stored_rows, row_indices[comparison.is_probable], source_name, inputs
    ):
        is_moved = comparison.is_probable
    else:
        return  # the images are copies, and get rows of their own

    if is_moved.any():
        moves.moved_counts[source_name] = int(is_moved.sum())
        pairs = _Pairs(row_indices, image_indices, comparison.is_verified, comparison.is_probable)
        new_source_name = source_name if is_related_source else inputs.source_name
        _move_rows(moves, inputs.images, _Pairs(*(values[is_moved] for values in pairs)), new_source_name)


def _count_copied_rows(moves: Moves, row_indices: np.ndarray) -> int:
    """Count the rows at `row_indices` with the `content_hash` of a listed image's row, as in an incremental upload."""
    if not len(row_indices):
        return 0
    content_hashes = moves.stored_rows["content_hash"]
    listed_hashes = content_hashes.take(moves.row_indices[moves.row_indices != NO_ROW])
    return int(np.count_nonzero(pc.is_in(content_hashes.take(row_indices), listed_hashes, skip_nulls=True)))


def _reassign_rows(moves: Moves, row_indices: np.ndarray, source_name: str) -> None:
    rows = moves.stored_rows.select(["uri", PART_INDEX_COLUMN]).take(row_indices)
    moves.updates.append(create_row_updates(rows, source=source_name))
    moves.stored_rows = _set_values(moves.stored_rows, row_indices, source=source_name)


def _move_rows(moves: Moves, images: pa.Table, pairs: _Pairs, source_name: str) -> None:
    """Give each row of `pairs` the `uri` of its image, and delete the error row that the image may have."""
    row_keys = moves.stored_rows.select(["uri", PART_INDEX_COLUMN])
    fingerprints = moves.stored_rows["fingerprint"].take(pairs.row_indices)
    fingerprints = pc.if_else(
        pairs.is_verified,
        replace_image_versions(fingerprints, images["fingerprint"].take(pairs.image_indices)),
        mark_unverified(fingerprints),
    )
    uris, image_ids = (images[name].take(pairs.image_indices) for name in ("uri", "image_id"))
    updates = create_row_updates(
        row_keys.take(pairs.row_indices), new_uri=uris, image_id=image_ids, fingerprint=fingerprints, source=source_name
    )
    error_row_indices = moves.row_indices[pairs.image_indices]
    moves.updates += [
        create_row_updates(row_keys.take(error_row_indices[error_row_indices != NO_ROW]), is_deleted=True),
        updates.filter(~pairs.is_probable),  # first, because they are inferred from the probable pairs
        updates,  # a no-op for the rows of the previous update, whose `uri` has changed
    ]
    moves.row_indices[pairs.image_indices], moves.is_image_moved[pairs.image_indices] = pairs.row_indices, True
    moves.stored_rows = _set_values(
        moves.stored_rows, pairs.row_indices, uri=uris, fingerprint=fingerprints, source=source_name
    )


def _compare_files(
    stored_rows: pa.Table, row_indices: np.ndarray, inputs: ExtractionInputs, image_indices: np.ndarray
) -> _Comparison:
    """Compare the rows and the images at the parallel indices, reading at most twice `SAMPLE_SIZE` images."""
    rows = stored_rows.select(["fingerprint", "content_hash"]).take(row_indices)
    images = inputs.images.select(["fingerprint", "size"]).take(image_indices)
    has_equal_version = to_boolean_mask(
        pc.equal(get_image_versions(rows["fingerprint"]), get_image_versions(images["fingerprint"]))
    ) & ~to_boolean_mask(pc.starts_with(images["fingerprint"], BROKEN_LINK_VERSION))
    has_different_size = to_boolean_mask(pc.not_equal(get_file_sizes(rows["fingerprint"]), images["size"]))
    has_hash = to_boolean_mask(rows["content_hash"].is_valid())
    is_verified, is_probable, estimated_match_count = np.zeros(len(rows), bool), np.zeros(len(rows), bool), 0.0

    # Equal versions are sampled too: some file systems give every file the same modification time.
    for is_in_group, is_version_trusted in (
        (has_equal_version, True),
        (~has_equal_version & ~has_different_size & has_hash, False),
    ):
        sample_indices = _select_sample(np.flatnonzero(is_in_group & has_hash))
        content_hashes = hash_images(inputs.images.take(image_indices[sample_indices]), inputs.s3_options)[
            "content_hash"
        ]
        is_equal = pc.equal(content_hashes, rows["content_hash"].take(sample_indices))
        match_count, readable_count = to_boolean_mask(is_equal).sum(), len(is_equal.drop_null())
        match_fraction = match_count / readable_count if readable_count else float(is_version_trusted)
        estimated_match_count += match_fraction * is_in_group.sum()
        is_verified[sample_indices[to_boolean_mask(is_equal)]] = True
        if match_fraction == 1:
            is_probable |= is_in_group
            is_verified |= is_in_group & is_version_trusted
    return _Comparison(is_verified, is_probable | is_verified, estimated_match_count)


def _are_files_deleted(
    stored_rows: pa.Table, row_indices: np.ndarray, source_name: str, inputs: ExtractionInputs
) -> bool:
    """Return True if the files of a sample of the rows, which are from `source_name`, are known not to exist.

    An object store is queried only if it contains this run's SOURCE, since the run may have no access to other stores.
    """
    is_same_store = split_source_name(source_name)[0] == inputs.s3_options.endpoint and _is_in_s3(inputs.source.uri)
    for uri in stored_rows["uri"].take(_select_sample(row_indices)).to_pylist():
        if _is_in_s3(uri) and not is_same_store:
            return False
        try:
            if resolve_location(uri, inputs.s3_options).get_version() is not None:
                return False
        except (OSError, UsageError):
            return False
    return True


def _is_in_s3(uri: str) -> bool:
    return uri.startswith("s3://")


def _select_sample(indices: np.ndarray) -> np.ndarray:
    """Return at most `SAMPLE_SIZE` evenly spaced elements of `indices`."""
    return indices[np.linspace(0, len(indices) - 1, min(SAMPLE_SIZE, len(indices)), dtype=int)]


def _set_values(rows: pa.Table, row_indices: np.ndarray, **values: pa.ChunkedArray | str) -> pa.Table:
    """Return `rows` with the string columns in `values` set at the ascending `row_indices`."""
    is_set = np.zeros(len(rows), bool)
    is_set[row_indices] = True
    for name, value in values.items():
        pa.default_memory_pool().release_unused()  # otherwise the pool retains each temporary copy of a column
        replacements = pa.scalar(value, pa.large_string()) if isinstance(value, str) else value.combine_chunks()
        column = pc.replace_with_mask(rows[name].combine_chunks(), pa.array(is_set), replacements)
        rows = set_column(rows, name, column)
    return rows
