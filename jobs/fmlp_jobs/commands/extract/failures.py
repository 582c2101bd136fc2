"""Classify failures. An error replaces a stored row only if the file's content changed or the row's mask is invalid."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs.tables.columns import to_boolean_mask


def find_transient_failures(rows: pa.Table) -> np.ndarray:
    """Return a boolean mask of the `rows` that have `retry` set or whose `error_kind` is `crashed`."""
    return to_boolean_mask(rows["retry"]) | to_boolean_mask(pc.equal(rows["error_kind"], ErrorKind.CRASHED))


def find_reprocessing_failures(rows: pa.Table) -> np.ndarray:
    """Return a boolean mask of the errors in `rows` that must not overwrite the stored mask and measures.

    Args:
        rows: Results, with the columns of `ExtractionPlan.work`.
    """
    was_read = to_boolean_mask(rows["content_hash"].is_valid())
    has_same_hash = to_boolean_mask(pc.equal(rows["content_hash"], rows["stored_hash"]))
    # A file that is empty or too large is rejected without being read. A different `content_hash` with an unchanged
    # version indicates a corrupt read.
    has_changed_content = to_boolean_mask(rows["is_image_changed"]) & np.where(
        was_read, ~has_same_hash, ~find_transient_failures(rows)
    )
    is_mask_error = to_boolean_mask(pc.is_in(rows["error_kind"], pa.array([ErrorKind.NO_MASK, ErrorKind.BAD_MASK])))
    has_invalid_mask = is_mask_error & to_boolean_mask(rows["has_unvalidated_mask"])
    has_valid_results = to_boolean_mask(rows["has_results"]) & ~has_changed_content & ~has_invalid_mask
    return to_boolean_mask(rows["error_kind"].is_valid()) & has_valid_results
