"""The storage backend for local and mounted file systems."""

import errno
import os
import stat
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import quote

from fmlp_jobs.storage.base import ConflictError, FileEntry, Location

BROKEN_LINK_VERSION = "broken link"  # the stored version of a symbolic link whose target does not exist


def _format_version(stat_result: os.stat_result) -> str:
    return f"{stat_result.st_size}-{stat_result.st_mtime_ns}"


def _format_uri(path: str) -> str:
    """Return `path`, or a percent-encoded `file://` URI if it is not valid UTF-8, which Parquet strings must be."""
    try:
        path.encode()
    except UnicodeEncodeError:
        return "file://" + quote(os.fsencode(path))
    return path


def _decode_name(name: str) -> str:
    """Return the file name `name` with the bytes that are not valid UTF-8 replaced."""
    return os.fsencode(name).decode(errors="replace")


@contextmanager
def _reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`, and delete its file on exit unless it was renamed."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f".{uuid.uuid4().hex}.tmp"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@dataclass(frozen=True)
class LocalLocation(Location):
    """A file or directory at an absolute path. Writes are atomic because they rename a temporary file."""

    path: Path

    @property
    def uri(self) -> str:
        return _format_uri(str(self.path))

    def __truediv__(self, relative_path: str) -> Self:
        return replace(self, path=self.path / relative_path)

    def stat(self) -> FileEntry:
        stat_result = self.path.stat()
        if stat.S_ISDIR(stat_result.st_mode):
            raise IsADirectoryError(errno.EISDIR, f"{self} is a directory")
        return FileEntry(self.uri, _decode_name(self.path.name), stat_result.st_size, _format_version(stat_result))

    def read_versioned(self) -> tuple[bytes, str]:
        with self.open() as file:
            return file.read(), _format_version(os.fstat(file.fileno()))

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    @contextmanager
    def open_writer(self) -> Iterator[BinaryIO]:
        with _reserve_temporary_path(self.path.parent) as temporary_path:
            with temporary_path.open("wb") as file:
                yield file
            _flush_to_disk(temporary_path)
            self._verify_write_allowed()
            temporary_path.replace(self.path)

    def _replace(self, data: bytes) -> None:
        with self.with_guard(None).open_writer() as file:
            file.write(data)

    def write_if_version(self, data: bytes, expected_version: str | None, staging_directory: Self) -> str:
        from filelock import FileLock  # slow to import, and only writers need it

        self.path.parent.mkdir(parents=True, exist_ok=True)
        with _reserve_temporary_path(staging_directory.path) as temporary_path:
            temporary_path.write_bytes(data)
            _flush_to_disk(temporary_path)
            self._verify_write_allowed()  # called before acquiring the file lock, which a lease renewal also acquires
            with FileLock(staging_directory.path / "rename.lock"):
                if self.get_version() != expected_version:
                    raise ConflictError(f"{self} was changed by another writer")
                try:
                    temporary_path.replace(self.path)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    self._replace(data)  # a subdirectory of OUT, such as reports/, is on another file system
                return self.stat().version

    def delete(self) -> None:
        self._verify_write_allowed()
        self.path.unlink(missing_ok=True)

    def walk(self) -> Iterator[FileEntry]:
        if self.path.exists():
            yield from _walk_directory(str(self.path), relative_prefix="", ancestor_ids=frozenset())


def _get_directory_id(directory: str) -> Hashable:
    """Return a value that is equal for all paths to the same directory."""
    # `DirEntry.stat()` cannot be used: on Windows it sets `st_dev` and `st_ino` to 0.
    stat_result = Path(directory).stat()
    if stat_result.st_ino == 0:  # some network file systems have no inode numbers
        return os.path.realpath(directory)
    return stat_result.st_dev, stat_result.st_ino


def _walk_directory(directory: str, relative_prefix: str, ancestor_ids: frozenset[Hashable]) -> Iterator[FileEntry]:
    """Yield the regular files and broken links under `directory`, following symbolic links except in a cycle."""
    directory_id = _get_directory_id(directory)
    if directory_id in ancestor_ids:
        return
    with os.scandir(directory) as children:
        for child in children:
            relative_path = relative_prefix + _decode_name(child.name)
            try:
                stat_result = child.stat()
            except OSError:
                if child.is_symlink():  # listed, so that reading it reports the missing target
                    yield FileEntry(_format_uri(child.path), relative_path, 0, BROKEN_LINK_VERSION)
                elif os.path.lexists(child.path):
                    raise
                continue
            if stat.S_ISREG(stat_result.st_mode):
                yield FileEntry(
                    _format_uri(child.path), relative_path, stat_result.st_size, _format_version(stat_result)
                )
            elif stat.S_ISDIR(stat_result.st_mode) and child.name != "lost+found":  # only root can list it
                yield from _walk_directory(child.path, f"{relative_path}/", ancestor_ids | {directory_id})
