"""The temporary directory, environment and input files of a benchmark."""

import csv
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from tests.support.loopback import create_loopback_environment

DATA_DIRECTORY = Path(os.environ.get("FMLP_DATA", "../shared/data")).resolve()
BORDER_LABEL_FILE = DATA_DIRECTORY / "labels/border.csv"


@contextmanager
def open_workspace() -> Iterator[Path]:
    """Yield a temporary directory, and restrict Ray and S3 clients in child processes to this machine."""
    with tempfile.TemporaryDirectory(prefix="fmlp-bench-", ignore_cleanup_errors=True) as directory:
        os.environ.update(create_loopback_environment(Path(directory)))
        os.environ.pop("RAY_ADDRESS", None)
        yield Path(directory)


def list_benchmark_images(directory: Path, *, is_tuning: bool = False) -> list[Path]:
    """Return every third JPEG of `directory`, or with `is_tuning` the others, so that no reported image is tuned on."""
    return [file for index, file in enumerate(sorted(directory.glob("*.jpg"))) if (index % 3 < 2) == is_tuning]


def create_hard_links(files: Sequence[Path], directory: Path, link_count: int) -> Path:
    """Create `directory` with `link_count` numbered files, which are hard links to copies of `files`."""
    directory.mkdir(parents=True)
    paths = [directory / f"{index:07d}{file.suffix}" for index, file in zip(range(link_count), cycle(files))]
    copied_paths = [shutil.copyfile(file, path) for file, path in zip(files, paths, strict=False)]
    for path, copied_path in zip(paths[len(copied_paths) :], cycle(copied_paths)):
        path.hardlink_to(copied_path)
    return directory


def copy_labeled_images(directory: Path) -> Path:
    """Create `directory` with a copy of each ISIC 2017 image that is listed in `BORDER_LABEL_FILE`."""
    directory.mkdir(parents=True)
    with BORDER_LABEL_FILE.open() as file:
        for row in csv.DictReader(file):
            shutil.copy(DATA_DIRECTORY / f"isic2017/train/images/{row['isic_id']}.jpg", directory)
    return directory


def create_checkout_environment(checkout: Path) -> dict[str, str]:
    """Return the environment variables that make a child process import fmlp from `checkout`."""
    root = checkout.resolve()
    # Ray's workers import from the driver's working directory first.
    return {"PYTHONPATH": os.pathsep.join(map(str, (root, root / "jobs"))), "PWD": str(root)}


def count_cores() -> int:
    return len(os.sched_getaffinity(0))
