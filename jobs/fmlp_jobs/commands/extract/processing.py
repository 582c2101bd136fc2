"""The driver's loop: stream a plan's work through the workers and into the writer."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_jobs.commands.extract.chunks import WorkChunk, create_segmentation_chunk, split_into_chunks
from fmlp_jobs.commands.extract.circuit_breaker import CircuitBreaker
from fmlp_jobs.commands.extract.corrections import Corrections
from fmlp_jobs.commands.extract.executors import Executor
from fmlp_jobs.commands.extract.failures import find_reprocessing_failures
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.commands.extract.statistics import ExtractionStatistics
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.tables.columns import set_column, to_boolean_mask
from fmlp_jobs.tables.row_status import RowStatus
from fmlp_jobs.tables.writer import FeaturesWriter, create_row_updates


def process_images(
    work: pa.Table,
    inputs: ExtractionInputs,
    corrections: Corrections,
    *,
    executor: Executor,
    writer: FeaturesWriter,
    result: ExtractResult,
    run: RunContext,
) -> None:
    """Process every image in `work` and commit its row. If the job fails or is interrupted, finished rows are kept.

    Args:
        work: `ExtractionPlan.work`.
        inputs: The inputs that the plan was created from.
        corrections: The corrected masks and exclusions to apply.
        executor: Runs the stages.
        writer: Receives the rows.
        result: Receives the counts and timings, also if the job fails.
        run: The current run.
    """
    circuit_breaker, statistics = CircuitBreaker(), ExtractionStatistics()
    has_job_succeeded = False

    def enqueue_results(rows: pa.Table) -> None:
        if (is_failure := find_reprocessing_failures(rows)).any():
            failed_rows, rows = rows.filter(is_failure), rows.filter(~is_failure)
            statistics.add_reprocessing_failures(failed_rows)
            writer.enqueue_updates(create_row_updates(failed_rows, retry=True))
        writer.enqueue_rows(_complete_rows(rows, inputs, corrections, run.id))

    with (
        run.time_stage("extract"),
        writer.commit_periodically(),
        track_progress("Extracting", len(work), "images") as advance_progress,
    ):
        try:
            for rows in _generate_results(work, inputs, corrections, executor, writer):
                statistics.add_results(rows)
                enqueue_results(circuit_breaker.admit_rows(rows))
                advance_progress(len(rows))
                circuit_breaker.check_for_outage()
            circuit_breaker.check_for_outage(is_final=True)
            has_job_succeeded = True
        finally:
            try:
                for rows in circuit_breaker.get_deferred_rows(has_job_succeeded=has_job_succeeded):
                    enqueue_results(rows)
            finally:
                statistics.update_result(result)
                result.operators, result.gpus = executor.operator_names, executor.gpu_count


def _generate_results(
    work: pa.Table, inputs: ExtractionInputs, corrections: Corrections, executor: Executor, writer: FeaturesWriter
) -> Iterator[pa.Table]:
    """Yield one result for each row of `work`, with the planned columns.

    Corrections are keyed by content, which is known only after a new or changed file is read. An image whose
    `content_hash` maps to a different correction than the planned one is processed a second time.
    """

    def process_chunk(chunk: WorkChunk) -> Iterator[pa.Table]:
        return map(chunk.add_planned_columns, executor.process_chunk(chunk))

    repeated_batches = []
    for chunk in split_into_chunks(work, inputs, corrections, writer.table):
        for rows in process_chunk(chunk):
            expected_corrections = corrections.get_mask_hashes(rows["content_hash"]).fill_null("")
            is_repeated = to_boolean_mask(rows["content_hash"].is_valid()) & to_boolean_mask(
                pc.not_equal(expected_corrections, rows["correction"].fill_null(""))
            )
            if is_repeated.any():
                repeated_batches.append(rows.select(["plan_index", "content_hash"]).filter(is_repeated))
                rows = rows.filter(~is_repeated)
            yield rows
    if repeated_batches:
        repeated_rows = pa.concat_tables(repeated_batches)
        rows = work.take(repeated_rows["plan_index"]).append_column("plan_index", repeated_rows["plan_index"])
        yield from process_chunk(create_segmentation_chunk(rows, repeated_rows["content_hash"], inputs, corrections))


def _complete_rows(rows: pa.Table, inputs: ExtractionInputs, corrections: Corrections, run_id: str) -> pa.Table:
    """Return results with their provenance and exclusions, as they are stored."""
    is_excluded = corrections.find_excluded(rows["content_hash"])
    rows = set_column(rows, "status", pc.if_else(is_excluded, RowStatus.EXCLUDED, rows["status"]))
    rows = set_column(rows, "correction", pc.if_else(rows["content_hash"].is_valid(), rows["correction"], None))
    if inputs.uses_masks:  # so that the row is up to date, also if the segmenter computes no embedding
        is_new_mask = pc.invert(rows["uses_stored_mask"])
        rows = set_column(rows, "encoder", pc.if_else(is_new_mask, inputs.encoder_id, rows["encoder"]))
    for name, value in {"source": inputs.source_name, "measure_version": MEASURE_VERSION, "run": run_id}.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    return rows
