"""Compare the listed images with the stored rows, to determine what a run must do."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_jobs.commands.extract.corrections import Corrections
from fmlp_jobs.commands.extract.fingerprints import (
    UNVERIFIED_PREFIX,
    get_image_versions,
    get_mask_versions,
    replace_image_versions,
)
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.commands.extract.moves import Moves
from fmlp_jobs.commands.extract.stored_rows import NO_ROW, is_parent_source
from fmlp_jobs.runtime.results.extract import WorkReason
from fmlp_jobs.tables.columns import to_boolean_mask
from fmlp_jobs.tables.features import USER_MASKS_SEGMENTER, count_values
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN
from fmlp_jobs.tables.row_status import RowStatus
from fmlp_jobs.tables.writer import UNASSIGNED_PART_INDEX, create_row_updates

_UP_TO_DATE = -1  # the sentinel index into `WorkReason` for an image that needs no processing
_STATUSES = list(RowStatus)


@dataclass(frozen=True)
class ExtractionPlan:
    """The changes that a run makes to `features/`.

    Attributes:
        work: The images to process, sorted by `part_index`. It has the listing's columns, and:
            `part_index` and `reason`;
            `stored_hash`, the `content_hash` of the stored row;
            `has_results`, whether there is a stored row that is not an error;
            `is_image_changed`, whether the image's version differs from the stored one;
            `has_failed_before`, whether the last attempt failed;
            `has_unvalidated_mask`, whether the stored mask is invalid if this attempt finds no valid mask file;
            `uses_stored_mask`, whether the image is measured from its stored mask, without the segmenter.
        unverified: The images whose rows are up to date if their content equals `stored_hash`. It has the columns of
            `work`, and `fingerprint` is the value to store in that case.
        updates: Row updates that need no processing: of `status`, `source` and `retry`, and deletions.
        unchanged_count: The number of listed images that are in neither `work` nor `unverified`.
        without_mask_count: The number of listed images that have no --masks file and keep their rows.
        missing_count: The number of rows that become `missing`.
        unreachable_count: The number of rows under a broken link to a directory, which are left unchanged.
        restored_count: The number of `missing` rows whose unchanged files are listed again.
        pruned_count: The number of rows that --prune deletes.
        source_row_count: The number of stored rows of this SOURCE.
    """

    work: pa.Table
    unverified: pa.Table
    updates: pa.Table
    unchanged_count: int
    without_mask_count: int
    missing_count: int
    unreachable_count: int
    restored_count: int
    pruned_count: int
    source_row_count: int

    @property
    def reason_counts(self) -> dict[WorkReason, int]:
        """The number of images to process for each reason that occurs."""
        counts = count_values(self.work["reason"])
        return {reason: counts[reason] for reason in WorkReason if reason in counts}


def create_plan(
    inputs: ExtractionInputs, moves: Moves, corrections: Corrections, *, prune: bool, allow_verification: bool = True
) -> ExtractionPlan:
    """Return the plan that brings the stored rows up to date with `inputs`. Nothing is written.

    Args:
        inputs: The listed images.
        moves: The stored rows, matched with the listed images.
        corrections: The corrected masks and exclusions to apply.
        prune: Whether to delete the rows of removed files, instead of marking them as `missing`.
        allow_verification: Whether `unverified` may have rows. If not, those images are part of `work`.
    """
    stored_rows, comparison = moves.stored_rows, _RowComparison(inputs, moves, corrections)
    reason_indices = comparison.select_reasons()
    is_unverified = comparison.find_verifiable_images() & allow_verification
    needs_processing = reason_indices != _UP_TO_DATE

    def select_rows(is_image_selected: np.ndarray) -> np.ndarray:
        """Convert a mask of the listed images to a mask of their stored rows."""
        is_row_selected = np.zeros(len(stored_rows), bool)
        is_row_selected[moves.row_indices[is_image_selected & comparison.has_row]] = True
        return is_row_selected

    is_listed = select_rows(comparison.has_row)
    is_from_this_source = to_boolean_mask(pc.equal(stored_rows["source"], inputs.source_name))
    is_duplicate = _find_duplicate_rows(stored_rows["uri"], is_listed)
    is_removed = is_from_this_source & ~is_listed & ~is_duplicate & inputs.is_complete_listing
    broken_link_uris = inputs.listing.skipped_files.broken_link_uris
    is_unreachable = _find_unreachable_rows(stored_rows["uri"], is_removed, broken_link_uris)
    is_removed &= ~is_unreachable
    is_pruned = is_removed & prune

    was_missing = to_boolean_mask(pc.equal(stored_rows["status"], RowStatus.MISSING))
    is_restored = was_missing & select_rows(~comparison.is_image_changed)
    statuses = _derive_statuses(stored_rows, corrections, is_missing=is_removed | (was_missing & ~is_restored))
    has_new_status = to_boolean_mask(pc.not_equal(statuses, stored_rows["status"]))
    # `retry` is cleared if a file that was unreadable in the last run is listed with its stored version.
    is_recovered = select_rows(~needs_processing & comparison.has_results & comparison.has_failed_before)

    # A run on a subdirectory of an earlier SOURCE leaves the rows assigned to that SOURCE.
    stored_sources = pc.unique(stored_rows["source"]).drop_null().to_pylist()
    parent_sources = [name for name in stored_sources if is_parent_source(name, inputs.source_name)]
    is_from_parent = to_boolean_mask(pc.is_in(stored_rows["source"], pa.array(parent_sources, pa.large_string())))
    is_reassigned = is_listed & ~is_from_this_source & ~is_from_parent & inputs.is_complete_listing

    is_updated = has_new_status | is_recovered | is_reassigned | is_pruned | is_duplicate
    updates = create_row_updates(
        stored_rows.filter(is_updated),
        status=statuses.filter(is_updated),
        source=pc.if_else(is_reassigned[is_updated], inputs.source_name, None),
        retry=pc.if_else(is_recovered[is_updated], False, None),
        is_deleted=pa.array((is_pruned | is_duplicate)[is_updated]),
    )
    return ExtractionPlan(
        work=comparison.create_work(needs_processing & ~is_unverified, reason_indices),
        unverified=comparison.create_work(is_unverified, reason_indices, retain_mask_versions=True),
        updates=updates,
        unchanged_count=int((~needs_processing).sum()),
        without_mask_count=int((comparison.has_retained_mask & (~comparison.is_image_changed | is_unverified)).sum()),
        missing_count=int((is_removed & ~was_missing & ~is_pruned).sum()),
        unreachable_count=int(is_unreachable.sum()),
        restored_count=int(is_restored.sum()),
        pruned_count=int(is_pruned.sum()),
        source_row_count=int(is_from_this_source.sum()),
    )


def _find_duplicate_rows(uris: pa.ChunkedArray, is_listed: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the duplicate rows of listed images, which arise if a replaced part is restored."""
    is_duplicate, unlisted_uris = ~is_listed, uris.filter(~is_listed)
    if len(unlisted_uris):
        repeated_uris = uris.filter(is_listed & to_boolean_mask(pc.is_in(uris, unlisted_uris)))
        is_duplicate[~is_listed] = to_boolean_mask(pc.is_in(unlisted_uris, repeated_uris))
    return is_duplicate


def _find_unreachable_rows(uris: pa.ChunkedArray, is_unlisted: np.ndarray, broken_link_uris: set[str]) -> np.ndarray:
    """Return a boolean mask of the unlisted rows that are under one of `broken_link_uris`."""
    is_unreachable = np.zeros_like(is_unlisted)
    if broken_link_uris:
        directories = pc.replace_substring_regex(uris.filter(is_unlisted), r"[/\\][^/\\]*$", "")
        unreachable_directories = [
            directory
            for directory in pc.unique(directories).to_pylist()
            if not broken_link_uris.isdisjoint([directory, *map(str, PurePath(directory).parents)])
        ]
        is_unreachable[is_unlisted] = to_boolean_mask(
            pc.is_in(directories, pa.array(unreachable_directories, uris.type))
        )
    return is_unreachable


def _find_error_rows(stored_rows: pa.Table) -> np.ndarray:
    """Return a boolean mask of the rows that are errors, or were errors before they became `missing` or `excluded`."""
    return to_boolean_mask(pc.or_(pc.equal(stored_rows["status"], RowStatus.ERROR), stored_rows["error"].is_valid()))


def _find_rows_with_masks(stored_rows: pa.Table) -> np.ndarray:
    """Return a boolean mask of the rows that have a lesion mask: `status` is `ok`, or the flag `tiny` is not null."""
    return to_boolean_mask(pc.or_(pc.equal(stored_rows["status"], RowStatus.OK), stored_rows["tiny"].is_valid()))


def _derive_statuses(stored_rows: pa.Table, corrections: Corrections, is_missing: np.ndarray) -> pa.Array:
    """Return the `status` that each stored row must have."""
    conditions = {
        RowStatus.MISSING: is_missing,
        RowStatus.EXCLUDED: corrections.find_excluded(stored_rows["content_hash"]),
        RowStatus.ERROR: _find_error_rows(stored_rows),
        RowStatus.OK: _find_rows_with_masks(stored_rows),
    }
    status_indices = np.select(
        list(conditions.values()), list(map(_STATUSES.index, conditions)), _STATUSES.index(RowStatus.NO_LESION)
    )
    return pa.array(_STATUSES, pa.large_string()).take(status_indices)


class _RowComparison:
    """Compares each listed image with its stored row. Every mask has one element for each listed image."""

    def __init__(self, inputs: ExtractionInputs, moves: Moves, corrections: Corrections) -> None:
        self._inputs, self._corrections, self._stored_rows = inputs, corrections, moves.stored_rows
        self.has_row = moves.row_indices != NO_ROW
        self._row_indices = pa.array(moves.row_indices, mask=~self.has_row)
        self._stored_fingerprints = self._take_stored("fingerprint")
        self.has_results = self._take_mask(pa.array(~_find_error_rows(self._stored_rows)))
        self.has_failed_before = self._take_mask(self._stored_rows["retry"])
        self._has_stored_mask = self._take_mask(pa.array(_find_rows_with_masks(self._stored_rows)))
        listed_versions = get_image_versions(inputs.images["fingerprint"])
        self.is_image_changed = ~to_boolean_mask(
            pc.equal(get_image_versions(self._stored_fingerprints), listed_versions)
        )

    @cached_property
    def _has_unvalidated_mask(self) -> np.ndarray:
        """True for each image that release 0.1.0 measured from a mask file that --masks still lists under its name.

        That release validated neither a mask's encoding nor its directory, and stored no `encoder`.
        """
        rows, images = self._stored_rows, self._inputs.images
        if not self._inputs.uses_masks:
            return np.zeros_like(self.has_row)
        has_given_mask = pc.and_(pc.equal(rows["segmenter"], USER_MASKS_SEGMENTER), rows["encoder"].is_null())
        if not (is_unvalidated := self._take_mask(has_given_mask) & self.has_results).any():
            return is_unvalidated
        stored_keys, listed_keys = (
            pc.binary_join_element_wise(
                images["image_id"], get_mask_versions(fingerprints), pa.scalar("", pa.large_string())
            )
            for fingerprints in (self._stored_fingerprints, images["fingerprint"])
        )
        return is_unvalidated & to_boolean_mask(pc.is_in(stored_keys, listed_keys))

    @cached_property
    def has_retained_mask(self) -> np.ndarray:
        """True for each image without a --masks file whose stored row has results or was processed by a segmenter."""
        if not self._inputs.uses_masks:
            return np.zeros_like(self.has_row)
        is_segmented = self._take_mask(pc.not_equal(self._stored_rows["segmenter"], USER_MASKS_SEGMENTER))
        has_no_mask_file = to_boolean_mask(self._inputs.images["mask_uri"].is_null())
        return has_no_mask_file & (self.has_results | is_segmented) & ~self._has_unvalidated_mask

    @cached_property
    def _has_changed_segmenter(self) -> np.ndarray:
        is_current = pc.equal(self._stored_rows["segmenter"], self._inputs.segmenter_id)
        if self._inputs.uses_masks:
            is_current = pc.and_(is_current, pc.equal(self._stored_rows["encoder"], self._inputs.encoder_id))
        return ~self._take_mask(is_current) & ~self.has_retained_mask

    def select_reasons(self) -> np.ndarray:
        """Return the index of the first `WorkReason` that applies to each image, or `_UP_TO_DATE`."""
        rows = self._stored_rows
        has_same_fingerprint = to_boolean_mask(pc.equal(self._stored_fingerprints, self._inputs.images["fingerprint"]))
        correction_hashes = self._corrections.get_mask_hashes(rows["content_hash"])
        has_changed_correction = self._take_mask(
            pc.not_equal(correction_hashes.fill_null(""), rows["correction"].fill_null(""))
        )
        can_obtain_mask = ~self.has_retained_mask | self._take_mask(correction_hashes.is_valid())
        has_outdated_measures = self.has_results & self._take_mask(
            pc.not_equal(rows["measure_version"], MEASURE_VERSION)
        )
        conditions = {
            WorkReason.NEW: ~self.has_row,
            WorkReason.PREVIOUSLY_MISSING: self.is_image_changed
            & self._take_mask(pc.equal(rows["status"], RowStatus.MISSING)),
            WorkReason.CHANGED: np.where(self.has_retained_mask, self.is_image_changed, ~has_same_fingerprint),
            WorkReason.SEGMENTER_CHANGED: self._has_changed_segmenter,
            WorkReason.CORRECTION: has_changed_correction & can_obtain_mask,
            WorkReason.RETRY: self.has_failed_before & ~self.has_results,
            WorkReason.MEASURES_OUTDATED: has_outdated_measures & (self._has_stored_mask | can_obtain_mask),
        }
        return np.select([conditions[reason] for reason in WorkReason], range(len(WorkReason)), _UP_TO_DATE)

    def find_verifiable_images(self) -> np.ndarray:
        """Return a boolean mask of the images that are up to date if their `content_hash` equals the stored one.

        These are moved images, and images with `has_retained_mask` whose version has changed.
        """
        is_moved = to_boolean_mask(pc.starts_with(self._stored_fingerprints, UNVERIFIED_PREFIX))
        has_hash = self._take_mask(self._stored_rows["content_hash"].is_valid())
        is_verifiable = (
            (is_moved | self.has_retained_mask) & self.is_image_changed & has_hash & ~self._has_changed_segmenter
        )
        listed_fingerprints = self._inputs.images["fingerprint"].filter(is_verifiable)
        fingerprints = replace_image_versions(self._stored_fingerprints.filter(is_verifiable), listed_fingerprints)
        has_same_mask_version = to_boolean_mask(pc.equal(fingerprints, listed_fingerprints))
        is_verifiable[is_verifiable] = has_same_mask_version | self.has_retained_mask[is_verifiable]
        return is_verifiable

    def create_work(
        self, is_selected: np.ndarray, reason_indices: np.ndarray, *, retain_mask_versions: bool = False
    ) -> pa.Table:
        """Return the selected images with the columns of `ExtractionPlan.work`."""
        work = self._inputs.images.filter(is_selected)
        row_indices, reason_indices = self._row_indices.filter(is_selected), reason_indices[is_selected]
        is_remeasured = reason_indices == list(WorkReason).index(WorkReason.MEASURES_OUTDATED)
        uses_stored_mask = is_remeasured & self._has_stored_mask[is_selected]
        stored_fingerprints = self._stored_fingerprints.filter(is_selected)
        if retain_mask_versions:
            fingerprints = replace_image_versions(stored_fingerprints, work["fingerprint"])
        else:
            fingerprints = pc.if_else(uses_stored_mask, stored_fingerprints, work["fingerprint"])
        columns = {
            "fingerprint": fingerprints,
            PART_INDEX_COLUMN: self._stored_rows[PART_INDEX_COLUMN].take(row_indices).fill_null(UNASSIGNED_PART_INDEX),
            "reason": pa.array(list(WorkReason)).take(reason_indices),
            "stored_hash": self._stored_rows["content_hash"].take(row_indices),
            "has_results": pa.array(self.has_results[is_selected]),
            "is_image_changed": pa.array(self.is_image_changed[is_selected]),
            "has_failed_before": pa.array(self.has_failed_before[is_selected]),
            "has_unvalidated_mask": pa.array(self._has_unvalidated_mask[is_selected]),
            "uses_stored_mask": pa.array(uses_stored_mask),
        }
        work = work.drop_columns("fingerprint")
        for name, column in columns.items():
            work = work.append_column(name, column)
        return work.sort_by(PART_INDEX_COLUMN)

    def _take_stored(self, column: str) -> pa.ChunkedArray:
        return self._stored_rows[column].take(self._row_indices)

    def _take_mask(self, condition: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Convert a condition on the stored rows to a mask of the listed images, which is False without a row."""
        return to_boolean_mask(condition.take(self._row_indices))
