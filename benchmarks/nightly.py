"""Time `fmlp run --labels` with a few new images in a large directory, as a whole process that includes the report.

The labeled images are really extracted. The other files are hard links to them, with generated rows.
"""

import argparse
import os
import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.generated_source import generate_distinct_columns
from benchmarks.pipelines import read_last_run_record
from benchmarks.timing import time_command
from benchmarks.workspace import BORDER_LABEL_FILE, DATA_DIRECTORY, copy_labeled_images, open_workspace
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import FEATURES_SCHEMA, ROWS_PER_PART, open_features_table
from tests.support.command import FMLP_COMMAND

NEW_IMAGE_COUNT = 50


def add_linked_images(source: Path, output_directory: Path, row_count: int) -> None:
    """Extend the one-part table to `row_count` rows. Each new part gets a subdirectory of hard links in `source`."""
    table, rng = open_features_table(resolve_location(str(output_directory))), np.random.default_rng(0)
    template_rows = table.read_part(0)
    for part_index, start_index in enumerate(range(len(template_rows), row_count, ROWS_PER_PART), 1):
        row_indices = np.arange(start_index, min(start_index + ROWS_PER_PART, row_count))
        rows, image_ids = (
            template_rows.take(row_indices % len(template_rows)),
            [f"IMG_{index:08d}" for index in row_indices],
        )
        (directory := source / f"{part_index:05d}").mkdir()
        uris = [f"{directory}/{image_id}.jpg" for image_id in image_ids]
        for template_uri, uri in zip(rows["uri"].to_pylist(), uris, strict=True):
            os.link(template_uri, uri)
        columns = generate_distinct_columns(rows, rng) | {"image_id": image_ids, "uri": uris}
        table.write_part(part_index, pa.table(columns, FEATURES_SCHEMA))


def add_new_images(source: Path, batch_index: int) -> None:
    """Add full-size JPEGs to `source`, each with a unique content hash."""
    (directory := source / f"new-{batch_index}").mkdir()
    for file in sorted((DATA_DIRECTORY / "fullsize/images").glob("*.jpg"))[:NEW_IMAGE_COUNT]:
        (directory / f"new_{batch_index}_{file.name}").write_bytes(file.read_bytes() + bytes(batch_index + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with open_workspace() as workspace:
        source, output_directory = copy_labeled_images(workspace / "images"), workspace / "out"
        # Only the first, untimed run trains, so `--seeds 2` shortens the setup without affecting the timings.
        command = [*FMLP_COMMAND, "run", source, output_directory, "--labels", BORDER_LABEL_FILE, "--seeds", 2]
        time_command(command)
        add_linked_images(source, output_directory, options.rows)
        time_command([*FMLP_COMMAND, "predict", output_directory])
        timings = []
        for repeat_index in range(options.repeats):
            add_new_images(source, repeat_index)
            os.sync()
            timings.append(time_command(command))
            record = read_last_run_record(output_directory)
            if record.extract.processed != NEW_IMAGE_COUNT or not record.train.skipped:
                raise RuntimeError(f"Expected {NEW_IMAGE_COUNT} new images and no training:\n{timings[-1].output}")
            stage_summary = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in record.seconds.items())
            print(f"{timings[-1].seconds:.1f} s: {stage_summary}", flush=True)
    seconds = statistics.median(timing.seconds for timing in timings)
    peak_gigabytes = max(timing.peak_bytes for timing in timings) / 1e9
    print(f"`run`, {NEW_IMAGE_COUNT} new images among {options.rows:,}: {seconds:.1f} s, {peak_gigabytes:.2f} GB.")


if __name__ == "__main__":
    main()
