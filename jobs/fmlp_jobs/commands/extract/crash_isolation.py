"""Rerun the rows that are lost in worker crashes, and identify the images that cause the crashes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from ray.exceptions import RayError

from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs.commands.extract.chunks import WorkChunk
from fmlp_jobs.commands.extract.image_record import deserialize_records, serialize_records
from fmlp_jobs.commands.extract.pipeline import ExtractionPipeline
from fmlp_jobs.errors import JobError
from fmlp_jobs.runtime.results.extract import WorkReason

MAX_ISOLATED_ROWS = 2_000  # above this count, lost rows are first rerun in full-size blocks
ISOLATED_ATTEMPT_COUNT = 2
MAX_CONSECUTIVE_DATASET_FAILURES = 4

_CRASH_DETAIL = "the image ended its worker each time that it was tried"


def process_with_crash_isolation(pipeline: ExtractionPipeline, chunk: WorkChunk) -> Iterator[pa.Table]:
    """Yield batches of serialized `ImageRecord`s, with exactly one record for each row of `chunk`.

    A worker that crashes loses whole blocks. The lost rows are rerun one per task, and a row that is lost in every
    such attempt becomes a `crashed` error.

    Raises:
        JobError: The workers fail regardless of the image.
    """
    work = chunk.create_pipeline_input()
    is_pending = np.ones(len(work), bool)

    def run_attempt(*, isolate_rows: bool) -> Iterator[pa.Table]:
        """Process the pending rows, and clear `is_pending` for each one that yields a result.

        Ray Data aborts a dataset if an actor dies while it starts, or a result is lost with its node. A new dataset
        then continues with the remaining rows.
        """
        failure_count = 0  # since the last result
        while is_pending.any():
            try:
                for results in pipeline.process_rows(work.filter(is_pending), chunk.weights, isolate_rows=isolate_rows):
                    work_indices = results["work_index"].to_numpy()
                    new_results = results.filter(is_pending[work_indices])  # a retried task may repeat a row
                    is_pending[work_indices] = False
                    failure_count = 0
                    yield new_results
                return
            except RayError as error:
                failure_count += 1
                if failure_count == MAX_CONSECUTIVE_DATASET_FAILURES:
                    cause = str(error).strip().rpartition("\n")[2]
                    raise JobError(f"The workers failed: {cause} Add --verbose for their logs.") from error

    yield from run_attempt(isolate_rows=False)
    while (pending_count := is_pending.sum()) > MAX_ISOLATED_ROWS:
        yield from run_attempt(isolate_rows=False)
        if is_pending.sum() == pending_count:
            raise JobError("The workers crash repeatedly, possibly for lack of memory. Add --verbose for their logs.")
    for _ in range(ISOLATED_ATTEMPT_COUNT):
        yield from run_attempt(isolate_rows=True)
    if is_pending.any():
        yield _create_crash_results(work.filter(is_pending))


def _create_crash_results(failed_rows: pa.Table) -> pa.Table:
    """Return `crashed` errors. A node failure is a possible cause, so only a crash in a retry is permanent."""
    records = deserialize_records(failed_rows.select(["work_index", "uri", "size"]))
    for record, reason in zip(records, failed_rows["reason"].to_pylist(), strict=True):
        record.set_error(ErrorKind.CRASHED, _CRASH_DETAIL, retry=reason != WorkReason.RETRY)
    return serialize_records(records)
