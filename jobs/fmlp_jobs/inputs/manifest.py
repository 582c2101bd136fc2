"""Manifests: tables that name one file in each row."""

import logging
import posixpath
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import PurePath

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.table_reader import read_input_table
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.storage import FileEntry, Location, S3Options, resolve_location
from fmlp_jobs.storage.archive import ArchiveLocation
from fmlp_jobs.storage.local import BROKEN_LINK_VERSION, LocalLocation

logger = logging.getLogger(__name__)

_PATH_COLUMNS = ("uri", "path")
# On S3, a page of 1,000 listed keys takes about as long as this many concurrent HEAD requests.
_MIN_FILES_TO_LIST = 20
_MAX_LISTED_PER_FILE = 1000 // _MIN_FILES_TO_LIST


def read_manifest(manifest: Location, manifest_options: S3Options, s3_options: S3Options) -> list[FileEntry]:
    """Return an entry for each distinct file that a manifest names.

    A file that does not exist gets the version `BROKEN_LINK_VERSION`, so that reading it reports the cause.

    Args:
        manifest: A table with a `uri` or `path` column. Relative paths are resolved against its directory.
        manifest_options: The options for reading the manifest.
        s3_options: The options for the files that it names.

    Raises:
        UsageError: The manifest is invalid, or none of its files exists.
        OSError: The storage of a file is unavailable.
    """
    table = read_input_table(manifest.uri, "manifest", s3_options=manifest_options)
    if not (column := table.find_column(*_PATH_COLUMNS)):
        raise UsageError(
            f"The manifest {manifest} has no uri or path column; its columns are: "
            f"{', '.join(table.table.column_names)}. Rename the column of file paths, or pass a directory of images."
        )
    names_by_directory: dict[str, set[str]] = defaultdict(set)
    for path in filter(None, table.get_column(column).to_pylist()):
        directory, slash, name = (path if "://" in path else path.replace("\\", "/")).rpartition("/")
        names_by_directory[directory + slash].add(name)
    if not names_by_directory:
        raise UsageError(f"The column {column} of the manifest {manifest} is empty. List one file in each row.")

    entries, unlisted_files = {}, []
    list_archive = cache(lambda archive: {entry.path: entry for entry in ArchiveLocation(archive).walk()})
    for directory_path, names in names_by_directory.items():
        directory = _resolve_directory(directory_path, manifest, s3_options)
        if isinstance(directory, ArchiveLocation):
            members = list_archive(directory.archive)
            listed_entries = {name: member for name in names if (member := members.get((directory / name).path))}
        else:
            listed_entries = _list_named_files(directory, names)
        entries.update({entry.uri: entry for entry in listed_entries.values()})
        unlisted_files += [directory / name for name in names - listed_entries.keys()]
    is_local = all(isinstance(file, LocalLocation) for file in unlisted_files)  # for local files, threads add overhead
    entries.update({entry.uri: entry for entry in (map if is_local else map_in_threads)(_stat_file, unlisted_files)})

    if absent_uris := [uri for uri, entry in entries.items() if entry.version == BROKEN_LINK_VERSION]:
        if len(absent_uris) == len(entries):
            raise UsageError(
                f"None of the files in the manifest {manifest} exists, such as {min(absent_uris)}. "
                "A relative path starts at the manifest's directory."
            )
        logger.warning(f"{len(absent_uris):,} file(s) in the manifest do not exist, such as {min(absent_uris)}.")
    return list(entries.values())


def _resolve_directory(path: str, manifest: Location, s3_options: S3Options) -> Location:
    if "://" not in path and not path.startswith("~") and not PurePath(path).is_absolute():
        scheme, separator, manifest_path = manifest.uri.rpartition("://")
        path = f"{scheme}{separator}{posixpath.normpath(posixpath.join(posixpath.dirname(manifest_path), path))}/"
    return resolve_location(path, s3_options)


def _list_named_files(directory: Location, names: set[str]) -> dict[str, FileEntry]:
    """Return the entries of the `names` found by a bounded listing of `directory`, which saves a request per file."""
    entries: dict[str, FileEntry] = {}
    if len(names) < _MIN_FILES_TO_LIST:
        return entries
    with suppress(PermissionError):  # a bucket may deny ListObjects but allow GetObject
        for entry in islice(directory.walk(), _MAX_LISTED_PER_FILE * len(names)):
            if entry.path in names:
                entries[entry.path] = entry
                if len(entries) == len(names):
                    break
    return entries


def _stat_file(file: Location) -> FileEntry:
    try:
        return file.stat()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return FileEntry(file.uri, file.uri.rpartition("/")[2], 0, BROKEN_LINK_VERSION)
