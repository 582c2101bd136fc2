"""Accumulate the counts and timings of an extraction, for the run record."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.commands.extract.image_record import STAGES_WITH_WORKER, Stage, Worker
from fmlp_jobs.runtime.results.extract import ExtractResult, WorkerSummary
from fmlp_jobs.tables.features import count_values
from fmlp_jobs.tables.row_status import RowStatus

_MAX_REPROCESSING_ERRORS = 20


class ExtractionStatistics:
    """Running totals over the pipeline's results."""

    def __init__(self) -> None:
        self._status_counts: Counter[str] = Counter()
        self._failed_reprocessing_count = 0
        self._reprocessing_errors: dict[str, str] = {}
        self._stage_seconds = dict.fromkeys(Stage, 0.0)
        self._image_counts_by_worker: dict[Stage, Counter[Worker]] = {stage: Counter() for stage in STAGES_WITH_WORKER}

    def add_results(self, results: pa.Table) -> None:
        """Add a batch of serialized `ImageRecord`s to the totals."""
        self._status_counts += count_values(results["status"])
        for stage in Stage:
            self._stage_seconds[stage] += pc.sum(results[stage.seconds_column], min_count=0).as_py()
        for stage, image_counts in self._image_counts_by_worker.items():
            # The columns are null for images that did not pass through the stage.
            columns = (results[name].cast(pa.string()) for name in stage.worker_columns)
            for key, count in count_values(pc.binary_join_element_wise(*columns, " ")).items():
                node_id, pid, device = key.split(" ")
                image_counts[Worker(node_id, int(pid), device)] += count

    def add_reprocessing_failures(self, rows: pa.Table) -> None:
        """Count `rows`, which are failures that leave their stored rows in place."""
        self._failed_reprocessing_count += len(rows)
        for row in rows.select(["uri", "error"])[
            : _MAX_REPROCESSING_ERRORS - len(self._reprocessing_errors)
        ].to_pylist():
            self._reprocessing_errors[row["uri"]] = row["error"]

    def update_result(self, result: ExtractResult) -> None:
        """Copy the totals to `result`."""
        result.processed = self._status_counts.total()
        result.failed_reprocessing_count, result.reprocessing_errors = (
            self._failed_reprocessing_count,
            self._reprocessing_errors,
        )
        result.statuses = {RowStatus(status): count for status, count in self._status_counts.items()}
        result.worker_seconds = {stage.value: round(seconds, 3) for stage, seconds in self._stage_seconds.items()}
        result.workers = [
            WorkerSummary(
                stage=stage.value, node=worker.node_id, pid=str(worker.pid), device=worker.device, images=count
            )
            for stage, image_counts in self._image_counts_by_worker.items()
            for worker, count in image_counts.items()
        ]
