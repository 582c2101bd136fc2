"""Time a dry run on a zip file of many members, which lists them and plans their extraction."""

import argparse
import zipfile

from benchmarks.timing import time_command
from benchmarks.workspace import open_workspace
from tests.support.command import FMLP_COMMAND


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=400_000)
    member_count = parser.parse_args().members
    with open_workspace() as workspace:
        with zipfile.ZipFile(workspace / "images.zip", "w") as archive:
            for index in range(member_count):
                archive.writestr(f"ISIC_2024_Training_Input/ISIC_{index:07d}.jpg", b"")
        timing = time_command([*FMLP_COMMAND, "extract", workspace / "images.zip", workspace / "out", "--dry-run"])
    if f"Found {member_count:,} image(s)" not in timing.output:
        raise RuntimeError(f"The dry run did not list {member_count:,} images:\n{timing.output}")
    print(f"A zip of {member_count:,} members: {timing.seconds:.1f} s, {timing.peak_bytes / 1e9:.2f} GB.")


if __name__ == "__main__":
    main()
