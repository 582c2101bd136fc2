"""Time whole commands on generated tables, at one size and at ten times that size."""

import argparse
import shutil
import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks.timing import time_command
from benchmarks.workspace import create_checkout_environment, open_workspace
from fmlp_core.imaging.masks import pack_mask
from fmlp_core.segmentation.weights import compute_segmenter_hash, read_shipped_weights
from fmlp_jobs.tables.features import compute_content_hash
from tests.support.archive import get_generated_lesion
from tests.support.command import FMLP_COMMAND
from tests.support.feature_tables import generate_feature_rows, write_border_labels, write_features

TABLE_HEADER = "| Command | Rows | Seconds | Peak GB |\n|---|---|---|---|"
MAX_REPORT_BYTES = 10_000_000
EVALUATION_LABEL_COUNT = 1_000


def write_generated_table(output_directory: Path, row_count: int) -> Path:
    rows = generate_feature_rows(
        row_count,
        mask=pack_mask(get_generated_lesion(1, (512, 384))[1]),
        content_hash=[compute_content_hash(b"%d" % index) for index in range(row_count)],
        width=512,
        height=384,
        source="/archive",
        segmenter=compute_segmenter_hash(read_shipped_weights()),
        run="0",
        retry=False,
    )
    write_features(output_directory, rows)
    return output_directory


def print_timing_row(
    title: str,
    row_count: int,
    command: list[object],
    repeat_count: int,
    result_directory: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> None:
    """Print the median time of `command`. `result_directory` is deleted before each run, so that no work is skipped."""
    timings = []
    for _ in range(repeat_count):
        if result_directory:
            shutil.rmtree(result_directory, ignore_errors=True)
        timings.append(time_command(command, environment))
    seconds = statistics.median(timing.seconds for timing in timings)
    peak_gigabytes = max(timing.peak_bytes for timing in timings) / 1e9
    print(f"| {title} | {row_count:,} | {seconds:.2f} | {peak_gigabytes:.2f} |", flush=True)


def benchmark_quick_command(
    arguments: list[object], row_count: int, repeat_count: int, previous_checkout: Path | None
) -> None:
    """Time a command whose duration is dominated by start-up, and repeat it in `previous_checkout` if given."""
    title, command, repeat_count = f"`{arguments[0]}`", [*FMLP_COMMAND, *arguments], max(repeat_count, 5)
    print_timing_row(title, row_count, command, repeat_count)
    if previous_checkout:
        environment = create_checkout_environment(previous_checkout)
        print_timing_row(f"{title}, --previous", row_count, command, repeat_count, environment=environment)


def benchmark_table_commands(output_directory: Path, row_count: int, repeat_count: int) -> None:
    label_file = write_border_labels(output_directory.with_suffix(".csv"), min(row_count, EVALUATION_LABEL_COUNT))
    for name, options, result_directory in (
        ("predict", [], output_directory / "predictions"),
        ("report", [], output_directory / "reports"),
        ("review", [], None),
        ("evaluate", ["--labels", label_file], None),
        ("export", [output_directory.with_suffix(".parquet")], None),
    ):
        command = [*FMLP_COMMAND, name, output_directory, *options]
        print_timing_row(f"`{name}`", row_count, command, repeat_count, result_directory)
    if (report_bytes := (output_directory / "reports/index.html").stat().st_size) > MAX_REPORT_BYTES:
        raise RuntimeError(f"The report has {report_bytes:,} bytes; the limit is {MAX_REPORT_BYTES:,}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--labels", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--previous", type=Path, help="a checkout of another release, for --help and status")
    options = parser.parse_args()
    print(TABLE_HEADER)
    with open_workspace() as workspace:
        benchmark_quick_command(["--help"], 0, options.repeats, options.previous)
        for row_count in options.rows:
            output_directory = write_generated_table(workspace / f"rows-{row_count}", row_count)
            benchmark_quick_command(["status", output_directory], row_count, options.repeats, options.previous)
            benchmark_table_commands(output_directory, row_count, options.repeats)
        for row_count in options.labels:
            output_directory = write_generated_table(workspace / f"labels-{row_count}", row_count)
            label_file = write_border_labels(workspace / "labels.csv", row_count)
            command = [*FMLP_COMMAND, "train", output_directory, "--labels", label_file]
            print_timing_row("`train`", row_count, command, options.repeats, output_directory / "reports")


if __name__ == "__main__":
    main()
