"""CPU time and peak memory of `fmlp export` on a generated table with stored metadata.

Usage: python benchmarks/export.py [--rows N]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa

from fmlp_core.border.measures import MEASURES
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import ROWS_PER_PART, open_features_table
from fmlp_jobs.tables.metadata import MetadataFile, store_metadata


def write_tables(output_path: Path, row_count: int) -> None:
    """Write a features table with random measures, and a metadata file with a row for each image."""
    output_directory, rng = resolve_location(str(output_path)), np.random.default_rng(0)
    features_table = open_features_table(output_directory)
    image_ids = pa.array(f"ISIC_{index:07}" for index in range(row_count))
    for part_index, start_index in enumerate(range(0, row_count, ROWS_PER_PART)):
        part_image_ids = image_ids[start_index : start_index + ROWS_PER_PART].to_pylist()
        columns = {"image_id": part_image_ids, "uri": [f"/archive/{image_id}.jpg" for image_id in part_image_ids]}
        columns |= {measure.name: rng.random(len(part_image_ids)) for measure in MEASURES}
        features_table.write_part(part_index, pa.table(columns | {"status": ["ok"] * len(part_image_ids)}))
    metadata = {
        "isic_id": image_ids,
        "lesion_id": pa.array(f"L{index // 2}" for index in range(row_count)),
        "age": pa.array(rng.integers(90, size=row_count)).cast(pa.string()),
    }
    store_metadata(
        output_directory, [MetadataFile("metadata.csv", pa.table(metadata), "isic_id", np.zeros(row_count, bool))]
    )


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000, show_default=True)
def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_tables(Path(directory, "out"), rows)
        for file_name in ("table.parquet", "table.csv"):
            command = [sys.executable, "-m", "fmlp_jobs", "export", "out", file_name]
            _, wait_status, usage = os.wait4(subprocess.Popen(command, cwd=directory).pid, 0)
            if wait_status:
                raise click.ClickException(f"The export of {file_name} failed.")
            print(f"{file_name}: {usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
