"""Time the same jobs from the command line, from Python, and through `fmlp submit` to a cluster on this machine."""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from benchmarks.commands import EVALUATION_LABEL_COUNT, write_generated_table
from benchmarks.timing import time_command
from benchmarks.workspace import DATA_DIRECTORY, count_cores, create_hard_links, list_benchmark_images, open_workspace
from tests.support.command import FMLP_COMMAND
from tests.support.feature_tables import write_border_labels
from tests.support.ray_cluster import start_ray_cluster

PYTHON_SCRIPT = "import sys, fmlp_jobs; fmlp_jobs.run_job(sys.argv[1])"


def generate_jobs(workspace: Path, image_count: int, row_count: int) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the title and the options of each job, in an order in which each finds the results that it needs."""
    files = list_benchmark_images(DATA_DIRECTORY / "fullsize/images")
    source = create_hard_links(files, workspace / "images", image_count)
    yield f"`extract`, {image_count:,} images", {"command": "extract", "source": source, "out": workspace / "extracted"}
    output_directory = write_generated_table(workspace / "table", row_count)
    labels = write_border_labels(workspace / "labels.csv", EVALUATION_LABEL_COUNT)
    for command, job_options in {
        "predict": {},
        "report": {},
        "evaluate": {"labels": labels},
        "export": {"file": workspace / "export.parquet"},
        "train": {"labels": labels},
    }.items():
        yield f"`{command}`, {row_count:,} rows", {"command": command, "out": output_directory, **job_options}


def time_interface(interface: str, workspace: Path, image_count: int, row_count: int) -> Mapping[str, float]:
    """Return the seconds of each job, run in the new directory `workspace`. A cluster's start-up is not included."""
    job_file, environment, seconds_by_job = workspace / "job.yaml", {}, {}
    with ExitStack() as stack:
        command = [*FMLP_COMMAND, "run", "--job", job_file]
        if interface == "Python":
            command = [sys.executable, "-c", PYTHON_SCRIPT, job_file]
        elif interface == "`submit`":
            cluster = stack.enter_context(start_ray_cluster(count_cores(), enable_jobs_api=True))
            command = [*FMLP_COMMAND, "submit", job_file, "--address", cluster.dashboard_url]
            environment = cluster.auth_environment
        for title, job_options in generate_jobs(workspace, image_count, row_count):
            job_file.write_text(json.dumps(job_options, default=str))
            seconds_by_job[title] = time_command(command, environment).seconds
    shutil.rmtree(workspace)
    return seconds_by_job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    interfaces = ("Command line", "Python", "`submit`")
    timings: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with open_workspace() as workspace:
        for interface in interfaces * options.repeats:
            for title, seconds in time_interface(interface, workspace / "run", options.images, options.rows).items():
                timings[title][interface].append(seconds)
    print(f"| Job | {' | '.join(interfaces)} |\n|---|---|---|---|")
    for title, seconds_by_interface in timings.items():
        print(f"| {title} | {' | '.join(f'{statistics.median(runs):.1f}' for runs in seconds_by_interface.values())} |")


if __name__ == "__main__":
    main()
