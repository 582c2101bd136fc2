"""Local paths in a submitted job, which are written on the submitting machine and resolved on the cluster."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

from pydantic import JsonValue

from fmlp_jobs.config import Config, PathString
from fmlp_jobs.config.fields import wrap_in_list
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import Location, resolve_location
from fmlp_jobs.storage.archive import ArchiveLocation
from fmlp_jobs.storage.local import LocalLocation

_OUTPUT_KEYS = ("out", "directory", "file", "figures")
_NAME_OR_PATH_KEYS = ("model", "init", "baseline")  # these also accept a model version, or "shipped"


class BaseDirectory(NamedTuple):
    """The directory that a relative path starts from. `inode` distinguishes it from another machine's `path`."""

    path: str
    inode: int


def resolve_relative_paths(config: Config) -> tuple[dict[str, JsonValue], dict[str, BaseDirectory]]:
    """Make the job's local paths absolute, because its working directory on the cluster is a temporary one.

    Returns:
        The job's options by key, and the base directory of each path that was relative, by its absolute path.
    """
    job_options = {"command": config.command, **config.model_dump(mode="json", by_alias=True, exclude_unset=True)}
    base_directories = {}
    for key, path in _iterate_local_paths(config):
        if "://" not in path and not Path(path).is_absolute():
            base_path = Path.home() if path.startswith("~") else Path.cwd()
            absolute_path = str(Path(path).expanduser().absolute())
            base_directories[absolute_path] = BaseDirectory(str(base_path), base_path.stat().st_ino)
            if isinstance(values := job_options[key], list):
                job_options[key] = [absolute_path if value == path else value for value in values]
            else:
                job_options[key] = absolute_path
    return job_options, base_directories


def validate_local_paths(config: Config, base_directories: dict[str, BaseDirectory]) -> None:
    """Check, on the head node, that the job's local inputs exist and that its local outputs are on shared storage.

    Each command checks for itself that the worker nodes can access the inputs that they read.

    Raises:
        UsageError: The cluster cannot access one of the paths.
    """
    keys_and_paths = list(_iterate_local_paths(config))
    if not keys_and_paths:
        return
    from fmlp_jobs.cluster.connection import connect_to_ray
    from fmlp_jobs.cluster.shared_paths import SHARED_STORAGE_REMEDY, require_shared_path

    for key, path in keys_and_paths:
        location = _resolve_file(path)
        assert isinstance(location, LocalLocation)
        is_base_missing = path in base_directories and not _has_inode(*base_directories[path])
        # The rows of a SOURCE that no longer exists can still be removed.
        is_input = key not in _OUTPUT_KEYS and config.command != "remove-source"
        if is_base_missing or (is_input and not _matches_any_file(location.path)):
            raise UsageError(f"The cluster cannot access '{key}', {path}. {SHARED_STORAGE_REMEDY}")
    if output_paths := [path for key, path in keys_and_paths if key in _OUTPUT_KEYS]:
        # Results on the head node's own disk would be lost when the cluster is deleted.
        with connect_to_ray(config.verbose) as cluster:
            for path in output_paths:
                require_shared_path(cluster, resolve_location(path))


def _iterate_local_paths(config: Config) -> Iterator[tuple[str, str]]:
    """Yield the key and the value of each local path in `config`. A repeatable option may have several."""
    annotations = get_type_hints(type(config), include_extras=True)
    for key, value in config:
        if value and _contains_path_type(annotations[key]):
            for path in wrap_in_list(value):
                is_name = key in _NAME_OR_PATH_KEYS and "/" not in path and not Path(path).exists()
                if not is_name and isinstance(_resolve_file(path), LocalLocation):
                    yield key, path


def _resolve_file(path: str) -> Location:
    """Return the location of `path`, or of the archive that contains it."""
    location = resolve_location(path)
    return location.archive if isinstance(location, ArchiveLocation) else location


def _contains_path_type(annotation: Any) -> bool:
    return annotation == PathString or any(map(_contains_path_type, get_args(annotation)))


def _matches_any_file(path: Path) -> bool:
    """Return True if `path` exists, or is a glob with a match."""
    return path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207


def _has_inode(path: str, inode: int) -> bool:
    with suppress(OSError):
        return Path(path).stat().st_ino == inode
    return False
