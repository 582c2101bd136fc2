"""Refuse a --prune that is large enough to be the result of an unmounted or partly copied SOURCE."""

MAX_PRUNED_FRACTION = 0.1
MAX_PRUNED_COUNT = 1_000
MIN_GUARDED_COUNT = 6  # fewer rows need confirmation only if they are at least half of the SOURCE's rows


def find_prune_refusal(pruned_count: int, source_row_count: int, confirmed_count: int | None) -> str | None:
    """Return the reason for refusing to delete `pruned_count` of a SOURCE's rows, or None if it is permitted.

    Args:
        pruned_count: The number of rows that --prune would delete.
        source_row_count: The number of stored rows of the SOURCE.
        confirmed_count: The value of --confirm-prune, or None if it was not given.
    """
    max_count = min(MAX_PRUNED_FRACTION * source_row_count, MAX_PRUNED_COUNT)
    is_at_least_half = pruned_count > 1 and 2 * pruned_count >= source_row_count
    needs_confirmation = is_at_least_half or (pruned_count >= MIN_GUARDED_COUNT and pruned_count > max_count)
    if not needs_confirmation or pruned_count <= (confirmed_count or 0):
        return None
    return (
        f"--prune would delete {pruned_count:,} of the {source_row_count:,} rows of this SOURCE. Check that all of it "
        f"is mounted; if the files were deleted on purpose, add --confirm-prune {pruned_count}."
    )
