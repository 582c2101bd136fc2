"""Time the planning of an extraction, as a dry run of a whole process, on a table whose SOURCE has or has not moved."""

import argparse
import resource
import sys
from pathlib import Path

import fmlp_jobs
from benchmarks.generated_source import serve_source, write_table
from benchmarks.timing import time_command
from benchmarks.workspace import open_workspace

NEW_FILE_COUNT = 50
# By case name: (name of the SOURCE directory, subdirectory of the files, modification time of the files).
CASES = {
    "unchanged": ("archive", "", 0),
    "renamed": ("renamed", "", 0),
    "copied": ("copied", "", 1),
    "nested": ("nested", "2026/", 1),
}


def plan_case(case: str, workspace: Path, row_count: int) -> None:
    source_name, subdirectory, modification_time = CASES[case]
    with serve_source(workspace / source_name, row_count + NEW_FILE_COUNT, subdirectory, modification_time):
        result = fmlp_jobs.extract(workspace / source_name, workspace / "out", dry_run=True)["extract"]
    if (result["reasons"], result["moved_row_count"]) != (
        {"new": NEW_FILE_COUNT},
        0 if case == "unchanged" else row_count,
    ):
        raise RuntimeError(f"The plan is wrong: {result}")
    resource_usage = resource.getrusage(resource.RUSAGE_SELF)
    print(f"{resource_usage.ru_utime + resource_usage.ru_stime:.1f} | {resource_usage.ru_maxrss * 1024 / 1e9:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--case", nargs=2, metavar=("NAME", "WORKSPACE"), help="Plan one case in this process.")
    options = parser.parse_args()
    if options.case:
        plan_case(options.case[0], Path(options.case[1]), options.rows)
        return
    print("| SOURCE | Rows | Seconds | CPU seconds | Peak GB |\n|---|---|---|---|---|")
    with open_workspace() as workspace:
        write_table(workspace / "out", workspace / "archive", options.rows)
        for case in CASES:
            command = [sys.executable, "-m", "benchmarks.planning", "--rows", options.rows, "--case", case, workspace]
            timing = time_command(command)
            print(
                f"| {case} | {options.rows:,} | {timing.seconds:.1f} | {timing.output.splitlines()[-1]} |", flush=True
            )


if __name__ == "__main__":
    main()
