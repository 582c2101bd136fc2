"""Time one extraction pipeline as a whole process, and check that it produced a row for each image."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.timing import Timing, time_command
from fmlp_jobs.runtime.record import RunRecord, iterate_run_records
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.row_status import RowStatus
from tests.support.command import FMLP_COMMAND


def read_last_run_record(output_directory: Path) -> RunRecord:
    return next(iterate_run_records(resolve_location(str(output_directory))))


def read_extract_result(output_directory: Path) -> ExtractResult:
    return read_last_run_record(output_directory).extract


def check_row_count(row_count: int, image_count: int) -> None:
    if row_count != image_count:
        raise RuntimeError(f"The pipeline produced {row_count} results for {image_count} images.")


def time_extract(
    source: object,
    output_directory: Path,
    image_count: int,
    options: Sequence[object] = (),
    environment: Mapping[str, str] | None = None,
    timeout_seconds: float | None = None,
) -> Timing:
    """Time `fmlp extract` with the command-line `options`."""
    timing = time_command([*FMLP_COMMAND, "extract", source, output_directory, *options], environment, timeout_seconds)
    statuses = read_extract_result(output_directory).statuses
    check_row_count(statuses.get(RowStatus.OK, 0) + statuses.get(RowStatus.NO_LESION, 0), image_count)
    return timing


def time_stock_pipeline(
    engine: str, source: object, output_directory: Path, image_count: int, timeout_seconds: float | None = None
) -> Timing:
    """Time the baseline of `engine`, which is `ray` or `daft`, with the shipped network."""
    script = Path(__file__).with_name("stock_pipeline.py")
    command = [sys.executable, script, engine, source, output_directory, "--network", "fmlp_core:load_network"]
    timing = time_command(command, timeout_seconds=timeout_seconds)
    check_row_count(pq.read_table(output_directory).num_rows, image_count)
    return timing
