"""Compare `fmlp extract` with stock Ray Data, Daft and a bare loop, as whole processes that run the same network.

Two thirds of the given JPEGs are reserved for tuning. By default the benchmark uses the other third.
"""

import argparse
import os
import statistics
import sys
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from benchmarks.latency import serve_delay_proxy
from benchmarks.pipelines import read_extract_result, time_extract, time_stock_pipeline
from benchmarks.timing import Timing, time_command
from benchmarks.workspace import (
    DATA_DIRECTORY,
    count_cores,
    create_checkout_environment,
    create_hard_links,
    list_benchmark_images,
    open_workspace,
)
from fmlp_jobs.runtime.results.extract import ExtractResult
from tests.support.s3 import serve_s3

CASE_TITLES = {
    "ray": "stock Ray Data",
    "daft": "Daft",
    "fmlp": "fmlp extract",
    "previous": "the checkout in --previous",
    "loop": "bare loop",
    "minio": "fmlp extract, MinIO + 30 ms",
    "minio-previous": "the checkout in --previous, MinIO + 30 ms",
    "zip": "fmlp extract, a deflated zip",
    "minio-zip": "fmlp extract, that zip on MinIO + 30 ms",
    "large": "fmlp extract, ten times the images",
    "startup": "fmlp extract, start-up alone",
}
STARTUP_IMAGE_COUNT = 8
SMALL_IMAGE_SIZE = (600, 450)  # as in HAM10000
S3_LATENCY_SECONDS = 0.03


def write_small_images(files: list[Path], directory: Path) -> list[Path]:
    """Write a JPEG of `SMALL_IMAGE_SIZE` for each of `files`, and return their paths."""
    directory.mkdir()
    for file in files:
        with Image.open(file) as image:
            image.resize(SMALL_IMAGE_SIZE).save(directory / file.name, quality=95)
    return sorted(directory.iterdir())


def write_zip_file(directory: Path, path: Path) -> Path:
    """Write the files of `directory` to the zip file `path`, with `ZIP_DEFLATED`, the slower case for a reader."""
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(directory.iterdir()):
            archive.write(file, file.name)
    return path


def time_case(
    case: str, source: object, output_directory: Path, image_count: int, environment: Mapping[str, str] | None
) -> Timing:
    if case == "loop":
        timing = time_command([sys.executable, "-m", "benchmarks.bare_loop", source])
        return timing._replace(seconds=float(timing.output))
    if case in ("ray", "daft"):
        return time_stock_pipeline(case, source, output_directory, image_count)
    return time_extract(source, output_directory, image_count, environment=environment)


def print_table(timings: dict[str, list[Timing]], image_counts: dict[str, int], result: ExtractResult) -> None:
    median_seconds = {case: statistics.median(timing.seconds for timing in runs) for case, runs in timings.items()}
    rates = {case: image_counts[case] / median_seconds[case] for case in median_seconds}
    print("| Pipeline | Images | Seconds (range) | Images/s | Time an image, over fmlp's | Peak GB |")
    print("|---|---|---|---|---|---|")
    for case, runs in timings.items():
        time_range = f"{min(run.seconds for run in runs):.1f} to {max(run.seconds for run in runs):.1f}"
        rate_cells = f"{rates[case]:.1f} | {rates['fmlp'] / rates[case]:.2f}" if case != "startup" else " | "
        peak_gigabytes = statistics.median(run.peak_bytes for run in runs) / 1e9
        print(
            f"| {CASE_TITLES[case]} | {image_counts[case]:,} | {median_seconds[case]:.1f} ({time_range}) "
            f"| {rate_cells} | {peak_gigabytes:.2f} |"
        )
    if {"loop", "startup"} <= median_seconds.keys():
        steady_rate = (image_counts["fmlp"] - STARTUP_IMAGE_COUNT) / (
            median_seconds["fmlp"] - median_seconds["startup"]
        )
        print(f"\nAfter start-up, fmlp runs at {steady_rate / rates['loop']:.0%} of the bare loop's rate.")
    if "minio" in median_seconds:
        print(f"From MinIO, it runs at {rates['minio'] / rates['fmlp']:.0%} of its rate from a directory.")
    if {"minio", "minio-previous"} <= median_seconds.keys():
        print(f"From MinIO, it has {rates['minio'] / rates['minio-previous']:.2f} times the rate of --previous.")
    for zip_case, directory_case, storage in (("zip", "fmlp", "a local disk"), ("minio-zip", "minio", "MinIO")):
        if {zip_case, directory_case} <= median_seconds.keys():
            print(f"On {storage}, a zip runs at {rates[zip_case] / rates[directory_case]:.0%} of a directory's rate.")
    stage_descriptions = (
        f"{stage} {1e3 * total_seconds / result.processed:.1f}"
        for stage, total_seconds in result.worker_seconds.items()
    )
    print("Worker ms an image:", ", ".join(stage_descriptions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default=DATA_DIRECTORY / "fullsize/images", help="JPEGs")
    parser.add_argument("--images", type=int, default=2010)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tuning", action="store_true", help="use the images that are reserved for tuning")
    parser.add_argument("--previous", type=Path, help="a checkout of another release, to time in the same run")
    parser.add_argument("--small", action="store_true", help="reduce the images to 600×450 first")
    parser.add_argument("--cases", nargs="*", default=CASE_TITLES, choices=CASE_TITLES, help="besides fmlp")
    options = parser.parse_args()
    files = list_benchmark_images(options.directory, is_tuning=options.tuning)
    if not files:
        parser.error(f"{options.directory} must hold at least 3 JPEGs")
    requested_cases = {"fmlp", *options.cases}
    cases = [case for case in CASE_TITLES if case in requested_cases and ("previous" not in case or options.previous)]
    image_count_overrides = {"large": 10 * options.images, "startup": STARTUP_IMAGE_COUNT}
    image_counts = {case: image_count_overrides.get(case, options.images) for case in cases}

    with ExitStack() as stack:
        workspace = stack.enter_context(open_workspace())
        if options.small:
            files = write_small_images(files, workspace / "small")
        directory_by_image_count = {
            link_count: create_hard_links(files, workspace / f"images-{link_count}", link_count)
            for link_count in {*image_counts.values()}
        }
        sources: dict[str, object] = {case: directory_by_image_count[image_counts[case]] for case in cases}
        environments = {}
        if options.previous:
            environments["previous"] = create_checkout_environment(options.previous)
        if {"zip", "minio-zip"} & {*cases}:
            zip_path = sources["zip"] = write_zip_file(
                directory_by_image_count[options.images], workspace / "zip/images.zip"
            )
        if any(case.startswith("minio") for case in cases):
            server = stack.enter_context(serve_s3(workspace / "s3"))
            bucket_uri = server.create_bucket()
            if {"minio", "minio-previous"} & {*cases}:
                images_uri = server.upload_directory(directory_by_image_count[options.images], f"{bucket_uri}/images")
                sources["minio"] = sources["minio-previous"] = images_uri
            if "minio-zip" in cases:
                server.client.upload_file(str(zip_path), bucket_uri.removeprefix("s3://"), zip_path.name)
                sources["minio-zip"] = f"{bucket_uri}/{zip_path.name}"
            proxy_url = stack.enter_context(serve_delay_proxy(server.port, S3_LATENCY_SECONDS))
            environments["minio"] = environments["minio-zip"] = server.environment | {"AWS_ENDPOINT_URL": proxy_url}
            environments["minio-previous"] = environments["minio"] | environments.get("previous", {})
        os.sync()
        timings = defaultdict(list)
        for repeat_index in range(options.repeats):
            for case in cases:
                output_directory = workspace / f"out-{case}-{repeat_index}"
                timing = time_case(case, sources[case], output_directory, image_counts[case], environments.get(case))
                timings[case].append(timing)
                print(f"{CASE_TITLES[case]}: {timing.seconds:.1f} s", file=sys.stderr, flush=True)
        mean_megabytes = statistics.mean(file.stat().st_size for file in files) / 1e6
        print(f"\n{count_cores()} cores; links to {len(files)} JPEGs of {mean_megabytes:.2f} MB on average.\n")
        print_table(timings, image_counts, read_extract_result(workspace / "out-fmlp-0"))


if __name__ == "__main__":
    main()
