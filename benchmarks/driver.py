"""Measure the rate at which the driver takes rows from Ray Data into the table, with workers that do no work.

The workers share this machine's cores with the driver, so a dedicated head reaches at least the wall-clock rate.
"""

import argparse
import resource
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

import fmlp_jobs
from benchmarks.generated_source import generate_results, serve_source, write_table
from benchmarks.workspace import open_workspace
from fmlp_jobs.commands.extract import command, pipeline
from fmlp_jobs.commands.extract.blocks import MAX_BLOCK_ROWS, MAX_BLOCK_SCALE
from fmlp_jobs.commands.extract.image_record import STAGES_WITH_WORKER, ImageRecord, Worker, serialize_records
from fmlp_jobs.tables.columns import set_column

STORED_BLOCK_COUNT = 24  # gives more than `ROWS_PER_PART` rows, so that no value repeats within a part


class ReturnStoredRows:
    """A stub for `SegmentAndMeasure` that returns pregenerated rows for each block."""

    def __init__(self, *arguments: object) -> None:
        row_count = STORED_BLOCK_COUNT * MAX_BLOCK_SCALE * MAX_BLOCK_ROWS
        workers = dict.fromkeys(STAGES_WITH_WORKER, Worker("0" * 56, 1, "cpu"))
        rows = serialize_records([ImageRecord(0, "", 0, content_hash="0" * 32, workers=workers)])
        rows = rows.take(np.zeros(row_count, int))
        for name, values in generate_results(row_count, np.random.default_rng()).items():
            rows = set_column(rows, name, values.cast(rows[name].type))
        self._rows, self._offset = rows, 0

    def __call__(self, batch: pa.Table) -> pa.Table:
        start_index = self._offset if self._offset + len(batch) <= len(self._rows) else 0
        rows, self._offset = self._rows.take(np.arange(start_index, start_index + len(batch))), start_index + len(batch)
        for name in ("work_index", "uri"):
            rows = set_column(rows, name, batch[name].cast(rows[name].type))
        return rows


def measure_case(title: str, source: Path, output_directory: Path, file_count: int) -> None:
    process_images, cpu_seconds = command.process_images, []

    def time_process_images(*arguments: object, **options: object) -> None:
        start_cpu_seconds = time.process_time()
        process_images(*arguments, **options)
        cpu_seconds.append(time.process_time() - start_cpu_seconds)

    with (
        serve_source(source, file_count),
        mock.patch.object(pipeline, "SegmentAndMeasure", ReturnStoredRows),
        mock.patch.object(command, "process_images", time_process_images),
    ):
        record = fmlp_jobs.extract(source, output_directory, gpus=0)
    row_count = record["extract"]["statuses"]["ok"]
    if fmlp_jobs.status(output_directory)["rows"] != file_count:
        raise RuntimeError(f"The table does not have {file_count:,} rows.")
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    rate_cells = f"{row_count / record['seconds']['extract']:,.0f} | {row_count / cpu_seconds[0]:,.0f}"
    print(f"| {title} | {row_count:,} | {rate_cells} | {peak_gigabytes:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count = parser.parse_args().rows
    print("| Work | Rows | Rows/s | Rows a CPU second of the driver | Driver's peak GB |\n|---|---|---|---|---|")
    with open_workspace() as workspace:
        source, output_directory = workspace / "archive", workspace / "out"
        write_table(output_directory, source, row_count, segmenter_hash="earlier")
        measure_case("Replace every row", source, output_directory, row_count)
        measure_case("Append new rows", source, output_directory, row_count + row_count // 2)


if __name__ == "__main__":
    main()
