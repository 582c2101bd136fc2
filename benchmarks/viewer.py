"""Time `fmlp view` on a generated table: python -m benchmarks.viewer [ROW_COUNT]

Every column has a realistic size. Only the rows of the first page have image files.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import requests

import fmlp_jobs
from benchmarks.generated_source import generate_distinct_columns
from benchmarks.workspace import open_workspace
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import FEATURES_SCHEMA, ROWS_PER_PART, open_features_table
from tests.support.browser import launch_chromium, open_page
from tests.support.viewer import create_lesion_row, run_view_command

TEMPLATE_COUNT = 8
PAGE_SIZE = 60
QUERIES = {
    "Search by name": {"search": "0042"},
    "Filter on a measure": {"where": "convexity<0.95"},
    "Filter on a flag and a score": {"where": ["tiny=false", "p_irregular>0.8"]},
    "Sort by a measure": {"sort": "-solidity"},
    "Sort by name": {"sort": "-image_id"},
    "Sort by mask quality, page 100": {"sort": "mask_quality", "offset": 99 * PAGE_SIZE},
}


def write_table(directory: Path, row_count: int) -> Path:
    """Write an output directory with `row_count` rows and their predictions, and return its path."""
    rng = np.random.default_rng(0)
    rows = [create_lesion_row(directory / "images", seed, tiny=False, encoder="0") for seed in range(TEMPLATE_COUNT)]
    template_rows = pa.Table.from_pylist(rows, FEATURES_SCHEMA)
    features_table = open_features_table(resolve_location(str(directory / "out")))
    for part_index, start_index in enumerate(range(0, row_count, ROWS_PER_PART)):
        part_row_count = min(ROWS_PER_PART, row_count - start_index)
        part = template_rows.take(np.arange(part_row_count) % TEMPLATE_COUNT)
        image_ids = [f"ISIC_{index:07d}" for index in range(start_index, start_index + part_row_count)]
        uris = [f"{directory}/images/{image_id}.jpg" for image_id in image_ids]
        columns = generate_distinct_columns(part, rng) | {"image_id": image_ids, "uri": uris}
        if part_index == 0:  # the first page has image files
            for index, image_id in enumerate(image_ids[:PAGE_SIZE]):
                row = create_lesion_row(directory / "images", index, image_id)
                columns["content_hash"][index] = row["content_hash"]
        features_table.write_part(part_index, pa.table(columns, FEATURES_SCHEMA))
    fmlp_jobs.predict(directory / "out", model="shipped")
    return directory / "out"


def main() -> None:
    row_count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with open_workspace() as directory:
        measure_viewer(write_table(directory, row_count))


def measure_viewer(output_directory: Path) -> None:
    """Print the wall time and the server's CPU time of each step, and the server's peak memory."""
    with launch_chromium() as browser:
        start_time = time.perf_counter()
        with run_view_command(output_directory) as (url, process):
            server = psutil.Process(process.pid)
            print_result("Start the server", time.perf_counter() - start_time, sum(server.cpu_times()[:2]))

            @contextmanager
            def time_step(name: str) -> Iterator[None]:
                step_start_time, start_cpu_seconds = time.perf_counter(), sum(server.cpu_times()[:2])
                yield
                print_result(
                    name, time.perf_counter() - step_start_time, sum(server.cpu_times()[:2]) - start_cpu_seconds
                )

            def send_request(path: str, **parameters: object) -> requests.Response:
                response = requests.get(f"{url}api/{path}", parameters)
                response.raise_for_status()
                return response

            with open_page(browser, "about:blank") as page:
                with time_step("First screen, to its first image"):
                    page.goto(url)
                    page.wait_for_function("() => document.querySelector('.tile img')?.naturalWidth")
                with time_step("Then its outlines and the sidebar's counts"):
                    page.wait_for_selector(".facet")
                    page.wait_for_selector(".tile svg")
            for name, parameters in QUERIES.items():
                for repetition in ("first", "again"):
                    with time_step(f"{name} ({repetition})"):
                        rows = send_request("rows", **parameters).json()["rows"]
            with time_step("Outlines of that page"):
                requests.post(f"{url}api/outlines", json={"rows": rows}).raise_for_status()
            for path in ("lesion", "distributions", "related", "label-queue"):
                with time_step(f"Route {path}"):
                    send_request(path, uri=rows[0]["uri"], part=rows[0]["part"])
            print(f"Peak memory: {read_peak_megabytes(process.pid):,.0f} MB")
            with time_step("Export all rows, sorted"):
                for _ in requests.get(f"{url}api/export?sort=convexity", stream=True).iter_content(2**20):
                    pass
            print(f"Peak memory with the export: {read_peak_megabytes(process.pid):,.0f} MB")


def print_result(name: str, seconds: float, cpu_seconds: float) -> None:
    print(f"{name:<48}{seconds:6.2f} s, server CPU {cpu_seconds:5.2f} s", flush=True)


def read_peak_megabytes(process_id: int) -> float:
    """Return the peak resident set size of a Linux process."""
    status_fields = dict(line.split(":", 1) for line in Path(f"/proc/{process_id}/status").read_text().splitlines())
    return int(status_fields["VmHWM"].split()[0]) * 1024 / 10**6


if __name__ == "__main__":
    main()
