"""Time `fmlp train` on the real border labels with the default grid. Each release extracts its own features."""

import argparse
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

from benchmarks.timing import time_command
from benchmarks.workspace import BORDER_LABEL_FILE, copy_labeled_images, create_checkout_environment, open_workspace
from tests.support.command import FMLP_COMMAND


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--previous", type=Path, help="a checkout of another release, to time in the same run")
    options = parser.parse_args()
    environments: dict[str, dict[str, str]] = {"current": {}}
    if options.previous:
        environments["previous"] = create_checkout_environment(options.previous)
    seconds_by_release = defaultdict(list)
    with open_workspace() as workspace:
        image_directory = copy_labeled_images(workspace / "images")
        for release, environment in environments.items():
            time_command([*FMLP_COMMAND, "extract", image_directory, workspace / release], environment)
        for repeat_index in range(options.repeats):
            for release, environment in environments.items():
                output_directory = shutil.copytree(workspace / release, workspace / f"{release}-{repeat_index}")
                command = [*FMLP_COMMAND, "train", output_directory, "--labels", BORDER_LABEL_FILE]
                timing = time_command(command, environment)
                seconds_by_release[release].append(timing.seconds)
                print(f"{release}: {timing.seconds:.1f} s, {timing.peak_bytes / 1e9:.2f} GB")
                print(timing.output, flush=True)  # includes the metrics and their confidence intervals
    median_times = {release: statistics.median(seconds) for release, seconds in seconds_by_release.items()}
    for release, seconds in median_times.items():
        print(
            f"`train`, {release}: {seconds:.1f} s; {seconds / median_times['current']:.2f} times the current release's."
        )


if __name__ == "__main__":
    main()
