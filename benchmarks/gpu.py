"""Test and time the GPU path on this machine, within eight minutes, and print one table.

    python -m benchmarks.gpu IMAGES

IMAGES holds full-size JPEGs. A step that fails or times out gets a row that says so, and its output goes to stderr;
the other steps still run, and the exit status is 1. `--simulate` checks the script itself on a machine without a GPU.
"""

import argparse
import json
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.pipelines import read_extract_result, time_extract, time_stock_pipeline
from benchmarks.timing import time_command
from benchmarks.workspace import DATA_DIRECTORY, count_cores, create_hard_links, open_workspace
from fmlp_core.border.measures import FEATURE_SETS
from fmlp_core.imaging.masks import unpack_mask
from fmlp_core.segmentation.scores import score_mask
from tests.support.archive import write_lesion_images
from tests.support.command import FMLP_COMMAND

TOTAL_TIMEOUT_SECONDS = 465
STEP_TIMEOUT_SECONDS = 150
MIN_MASK_JACCARD = 0.98
COMPARED_ROW_COUNT = 1000
TRAINING_EPOCH_COUNT = 2


@dataclass
class GpuBenchmark:
    """The steps of the benchmark. Each returns the text of its table cell."""

    workspace: Path
    image_directory: Path
    image_count: int
    is_simulated: bool
    deadline: float
    gpu_seconds: float | None = field(default=None, init=False)

    @property
    def device(self) -> str:
        return "cpu" if self.is_simulated else "cuda"

    @property
    def timeout_seconds(self) -> float:
        return min(STEP_TIMEOUT_SECONDS, max(self.deadline - time.monotonic(), 0))

    def run_python(self, *arguments: object) -> str:
        """Run Python with `arguments`, and return the last line of its output."""
        output = time_command([sys.executable, *arguments], timeout_seconds=self.timeout_seconds).output
        return output.strip().rpartition("\n")[2]

    def describe_machine(self) -> str:
        gpu_name_expression = "'no GPU'" if self.is_simulated else "torch.cuda.get_device_name()"
        versions = self.run_python(
            "-c", f"import torch; print({gpu_name_expression}, 'torch ' + torch.__version__, sep=', ')"
        )
        return f"{count_cores()} cores, {versions}, Python {sys.version.split()[0]}"

    def run_gpu_tests(self) -> str:
        test_files = sorted(file for file in Path("tests").rglob("test_*.py") if "mark.gpu" in file.read_text())
        return self.run_python("-m", "pytest", "--quiet", "-m", "gpu", *test_files)

    def describe_time(self, seconds: float) -> str:
        ratio_text = f", {seconds / self.gpu_seconds:.2f} times the GPU run's time" if self.gpu_seconds else ""
        return f"{seconds:.1f} s, {self.image_count / seconds:,.0f} images/s{ratio_text}"

    def run_extract(self, name: str, gpu_count: int, environment: dict[str, str] | None = None) -> tuple[float, str]:
        output_directory = self.workspace / name
        options = ["--gpus", gpu_count]
        seconds = time_extract(
            self.image_directory, output_directory, self.image_count, options, environment, self.timeout_seconds
        ).seconds
        stage_seconds = read_extract_result(output_directory).worker_seconds
        stage_summary = ", ".join(
            f"{stage} {1e3 * total_seconds / self.image_count:.2f}" for stage, total_seconds in stage_seconds.items()
        )
        return seconds, f"{self.describe_time(seconds)}; worker ms an image: {stage_summary}"

    def time_gpu_extract(self) -> str:
        simulation_environment = {"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 1})} if self.is_simulated else None
        seconds, description = self.run_extract("gpu", 1, simulation_environment)
        workers = read_extract_result(self.workspace / "gpu").workers
        if (devices := {worker.device for worker in workers if worker.stage == "segment"}) != {self.device}:
            raise RuntimeError(f"The network ran on {sorted(devices)}; expected {self.device}.")
        self.gpu_seconds = seconds
        return description

    def time_cpu_extract(self) -> str:
        return self.run_extract("cpu", 0)[1]

    def compare_results(self) -> str:
        cpu_rows, gpu_rows = (
            pq.read_table(self.workspace / name / "features").sort_by("uri")[:COMPARED_ROW_COUNT].to_pandas()
            for name in ("cpu", "gpu")
        )
        if mismatch_count := (cpu_rows["status"] != gpu_rows["status"]).sum():
            raise RuntimeError(f"{mismatch_count} of {len(cpu_rows)} rows differ in status.")
        mask_pairs = zip(cpu_rows["mask"].dropna(), gpu_rows["mask"].dropna(), strict=True)
        jaccards = np.array([score_mask(*map(unpack_mask, pair)).jaccard for pair in mask_pairs])
        measure_names = list(FEATURE_SETS["paper"])
        max_differences = (cpu_rows[measure_names] - gpu_rows[measure_names]).abs().max()
        description = (
            f"mask Jaccard {jaccards.mean():.4f} on average, {jaccards.min():.4f} at least; largest difference: "
            + ", ".join(f"{name} {difference:.4f}" for name, difference in max_differences.items())
        )
        if jaccards.mean() < MIN_MASK_JACCARD:
            raise RuntimeError(description)
        return description

    def time_stock_ray_data(self) -> str:
        arguments = (self.image_directory, self.workspace / "stock", self.image_count, self.timeout_seconds)
        return self.describe_time(time_stock_pipeline("ray", *arguments).seconds)

    def measure_stage_rate(self, stage: str) -> str:
        rate = self.run_python("-m", "benchmarks.device_rates", stage, self.device, self.image_directory)
        return f"{float(rate):,.0f} images/s"

    def time_segmenter_training(self) -> str:
        image_directory, mask_directory, output_directory = (
            self.workspace / name for name in ("pairs", "masks", "segmenter")
        )
        pair_count = 16 if self.is_simulated else 320
        write_lesion_images(image_directory, range(pair_count), mask_directory=mask_directory)
        options = ["--init=shipped", f"--epochs={TRAINING_EPOCH_COUNT}", f"--gpus={int(not self.is_simulated)}"]
        command = [*FMLP_COMMAND, "segmenter", "train", image_directory, mask_directory, output_directory, *options]
        seconds = time_command(command, timeout_seconds=self.timeout_seconds).seconds
        jaccard = json.loads((output_directory / "training.json").read_text())["epochs"][-1]["jaccard"]
        return f"{pair_count} generated pairs: {seconds:.1f} s, validation Jaccard {jaccard:.3f}"


def main() -> None:
    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", metavar="IMAGES", nargs="?", type=Path, default=DATA_DIRECTORY / "fullsize/images")
    parser.add_argument("--images", type=int, default=20_000, help="number of links to extract")
    parser.add_argument("--simulate", action="store_true", help="declare a GPU to Ray, and compute on the CPU")
    options = parser.parse_args()
    if not (files := sorted(options.directory.glob("*.jpg"))):
        parser.error(f"{options.directory} holds no JPEG")

    has_failed = False
    with open_workspace() as workspace:
        image_directory = create_hard_links(files, workspace / "images", options.images)
        benchmark = GpuBenchmark(workspace, image_directory, options.images, options.simulate, deadline)
        mean_megabytes = np.mean([file.stat().st_size for file in files]) / 1e6
        print("| Step | Result |\n|---|---|")
        print(f"| Input | {options.images:,} links to {len(files)} JPEGs of {mean_megabytes:.2f} MB on average |")
        for title, run_step in {
            "Machine": benchmark.describe_machine,
            "GPU tests": benchmark.run_gpu_tests,
            "`extract --gpus 1`": benchmark.time_gpu_extract,
            "`extract --gpus 0`": benchmark.time_cpu_extract,
            "CPU against GPU results": benchmark.compare_results,
            "Network alone": lambda: benchmark.measure_stage_rate("network"),
            "JPEG decoding alone, by torchcodec": lambda: benchmark.measure_stage_rate("jpeg"),
            f"`segmenter train`, {TRAINING_EPOCH_COUNT} epochs": benchmark.time_segmenter_training,
            "Stock Ray Data": benchmark.time_stock_ray_data,
        }.items():
            try:
                result = run_step()
            except Exception as error:
                traceback.print_exc()
                result, has_failed = f"FAILED: {str(error).partition('\n')[0]}", True
            print(f"| {title} | {result} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
