"""Distinguish individual bad files, which become error rows, from an outage, which stops the job."""

from collections import Counter, deque

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs.commands.extract.failures import find_reprocessing_failures, find_transient_failures
from fmlp_jobs.errors import JobError
from fmlp_jobs.runtime.results.extract import WorkReason
from fmlp_jobs.storage.local import BROKEN_LINK_VERSION
from fmlp_jobs.tables.columns import to_boolean_mask

WINDOW_SIZE = 200  # the number of most recent images over which the failure rate is computed
MAX_FAILURE_RATE = 0.5
MIN_FAILURE_COUNT = 5  # fewer failures never stop a job, regardless of its image count


class CircuitBreaker:
    """Stops the job when most recent images fail with transient errors or crashes.

    Such error rows are deferred until the job ends, so that an outage does not fill the table with them.
    """

    def __init__(self) -> None:
        self._deferred_batches: list[pa.Table] = []
        self._recent_errors: deque[str | None] = deque(maxlen=WINDOW_SIZE)  # None: no transient error or crash
        self._credentials_error: str | None = None

    def admit_rows(self, rows: pa.Table) -> pa.Table:
        """Add `rows` to the window, defer the transient errors and crashes among them, and return the others.

        Args:
            rows: Results with the columns `error`, `error_kind`, `error_detail`, `retry`, `fingerprint` and
                `has_failed_before`.
        """
        is_deferred = find_transient_failures(rows)
        # A file that failed in an earlier run, a broken symbolic link or an archived object indicates no outage.
        is_expected_failure = (
            rows["has_failed_before"].to_numpy()
            | pc.match_substring(rows["fingerprint"], BROKEN_LINK_VERSION).to_numpy()
            | to_boolean_mask(pc.equal(rows["error_kind"], ErrorKind.ARCHIVED))
        )
        self._recent_errors.extend(pc.if_else(is_deferred, rows["error"], None).to_numpy()[~is_expected_failure])
        if not is_deferred.any():
            return rows
        self._deferred_batches.append(rows.filter(is_deferred))
        if error_details := rows["error_detail"].filter(pc.equal(rows["error_kind"], ErrorKind.CREDENTIALS)):
            self._credentials_error = error_details[0].as_py()
        return rows.filter(~is_deferred)

    def check_for_outage(self, *, is_final: bool = False) -> None:
        """Raise `JobError` if credentials have expired or the failure rate exceeds `MAX_FAILURE_RATE`.

        Args:
            is_final: Whether all images are processed. The rate is then also computed over a partly filled window.
        """
        if self._credentials_error:
            raise JobError(
                f"Cannot continue reading images: {self._credentials_error}. "
                "Finished work is kept; renew the credentials and run the same command."
            )
        error_counts = Counter(filter(None, self._recent_errors))
        failure_count = error_counts.total()
        window_size = len(self._recent_errors) if is_final else WINDOW_SIZE
        if failure_count > MAX_FAILURE_RATE * window_size and failure_count >= MIN_FAILURE_COUNT:
            most_common_error, _ = error_counts.most_common(1)[0]
            raise JobError(
                f"{failure_count} of the last {len(self._recent_errors)} images failed ({most_common_error}). "
                "Finished work is kept; fix the cause and run the same command."
            )

    def get_deferred_rows(self, *, has_job_succeeded: bool) -> list[pa.Table]:
        """Return the batches of deferred error rows to commit at the end of the job.

        Unless `has_job_succeeded`, only errors that overwrite no stored results are returned: those of new files, and
        reprocessing failures. The next run sets `has_failed_before` for these files, so that they cannot trip the
        circuit breaker again.
        """
        if has_job_succeeded:
            return self._deferred_batches
        if self._credentials_error:
            return []
        return [
            rows.filter(to_boolean_mask(pc.equal(rows["reason"], WorkReason.NEW)) | find_reprocessing_failures(rows))
            for rows in self._deferred_batches
        ]
