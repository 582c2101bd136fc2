"""Distinguishes an OUT from another directory, so that no command overwrites a file that fmlp did not write."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.record import RUNS_DIRECTORY_NAME
from fmlp_jobs.storage import CorruptFileError, ForeignFileError, Location
from fmlp_jobs.storage.formats import read_json, read_parquet
from fmlp_jobs.storage.lock import LOCK_FILE_NAME

_RUN_RECORD_PATTERN = re.compile(r"\d{8}T\d{6}\.\d{3}-[0-9a-f]{4}\.json")
_PART_PATTERN = r"part-\d{5}\.parquet"
_TARGET_PATTERNS = {
    "models": r"current\.json",
    "predictions": _PART_PATTERN,
    "reports": (
        r"(paper/)?(index\.html|summary\.json|metrics\.parquet)|review\.html"
        r"|(\.chart-cache|drift|evaluation|review|scoring)\.json|(heldout|labels|submitted_labels)\.parquet"
    ),
}


@dataclass(frozen=True)
class OutputLayout:
    """The files with fixed names that a family of commands may replace. Names that contain a hash cannot collide.

    Attributes:
        is_present: Returns True if one of these commands has written to a directory, so that fmlp owns the files.
        file_names: The files directly in OUT.
        patterns_by_directory: For each subdirectory of OUT, a regular expression for the paths under it.
    """

    is_present: Callable[[Location], bool]
    file_names: tuple[str, ...]
    patterns_by_directory: dict[str, str]

    def find_files(self, directory: Location) -> Iterator[str]:
        """Yield the relative path of each file of this layout that exists in `directory`."""
        yield from (name for name in self.file_names if (directory / name).get_version())
        for name, pattern in self.patterns_by_directory.items():
            yield from (f"{name}/{path}" for path in _list_paths(directory / name) if re.fullmatch(pattern, path))


def _list_paths(directory: Location) -> Iterator[str]:
    with suppress(NotADirectoryError):
        yield from (entry.path for entry in directory.walk())


def _is_written_by_fmlp(file: Location) -> bool:
    """Return True if the JSON or Parquet `file` exists and has fmlp's format tag."""
    try:
        return (read_parquet(file, []) if file.uri.endswith(".parquet") else read_json(file)) is not None
    except (FileNotFoundError, NotADirectoryError, CorruptFileError, ForeignFileError):
        return False


def _list_run_records(directory: Location) -> Iterator[Location]:
    runs_directory = directory / RUNS_DIRECTORY_NAME  # other tools, such as TensorBoard, use this name too
    return (runs_directory / path for path in _list_paths(runs_directory) if _RUN_RECORD_PATTERN.fullmatch(path))


def _has_pipeline_results(directory: Location) -> bool:
    for record_file in _list_run_records(directory):
        with suppress(CorruptFileError, ForeignFileError):
            if not (read_json(record_file) or {}).get("command", "segmenter").startswith("segmenter"):
                return True
    part_paths = (path for path in _list_paths(directory / "features") if re.fullmatch(_PART_PATTERN, path))
    has_features = any(_is_written_by_fmlp(directory / "features" / path) for path in part_paths)
    return has_features or _is_written_by_fmlp(directory / "models" / "current.json")


_PIPELINE_LAYOUT = OutputLayout(
    _has_pipeline_results,
    file_names=("features.json",),
    patterns_by_directory={
        **_TARGET_PATTERNS,
        "corrections": r"imported-(masks|exclusions)\.parquet",
        "features": _PART_PATTERN,
        "labels": r"border\.csv",
        "metadata": r"index\.json",
        "targets": "|".join(f"[^/]+/{name}/({pattern})" for name, pattern in _TARGET_PATTERNS.items()),
    },
)
_LAYOUTS_BY_COMMAND = {
    "segmenter train": OutputLayout(
        lambda directory: _is_written_by_fmlp(directory / "training.json"),
        file_names=("training.json", "segmenter.safetensors", "checkpoint.safetensors"),
        patterns_by_directory={},
    ),
    "segmenter evaluate": OutputLayout(
        lambda directory: _is_written_by_fmlp(directory / "scores.parquet"),
        file_names=("scores.parquet", "summary.json", "worst.jpg"),
        patterns_by_directory={},
    ),
}


def get_output_layout(command: str) -> OutputLayout:
    """Return the layout of the files that `command` writes."""
    return _LAYOUTS_BY_COMMAND.get(command, _PIPELINE_LAYOUT)


def has_results(directory: Location) -> bool:
    """Return True if any command has stored a run record, features or a model in `directory`."""
    return any(_list_run_records(directory)) or _has_pipeline_results(directory)


def require_no_foreign_files(directory: Location, command: str) -> None:
    """Raise `UsageError` if `directory` is not an OUT, and has a file that `command` or a later one would replace.

    All commands of a layout are considered, because after any of them has run, the others skip this check.
    """
    layout = get_output_layout(command)
    if layout.is_present(directory):
        return
    foreign_paths = list(layout.find_files(directory))
    # An empty lock file is not foreign: a power failure during the first run can leave one.
    lock_file = directory / LOCK_FILE_NAME
    if lock_file.read_if_exists() and not _is_written_by_fmlp(lock_file) and not has_results(directory):
        foreign_paths.append(LOCK_FILE_NAME)
    if foreign_paths:
        suffix = f" and {len(foreign_paths) - 1:,} other file(s)" if len(foreign_paths) > 1 else ""
        raise UsageError(
            f"{directory} contains {min(foreign_paths)}{suffix}, which fmlp would overwrite, but it is not an OUT of "
            f"`fmlp {command}`. Choose another OUT, or move the file(s) out of it."
        )
