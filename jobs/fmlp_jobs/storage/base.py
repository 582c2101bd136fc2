"""The interface of a storage backend. Every backend reports failures as `OSError` or a subclass."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

from fmlp_jobs.errors import UsageError

_ARCHIVE_STORAGE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")

# The S3 endpoints that have accepted a connection from this process, or from a process that sent `S3Options` to it.
reachable_endpoints: set[str] = set()


class ConflictError(OSError):
    """A conditional read or write failed because another writer changed the file."""


class CredentialsExpiredError(PermissionError):
    """The credentials are expired or missing, so no request can succeed until they are renewed."""


class ArchivedObjectError(OSError):
    """The object is in an archive storage class, and cannot be read until it is restored."""


@dataclass(frozen=True)
class S3Options:
    """Overrides of the standard AWS configuration. They contain no credentials, so they may be sent to workers.

    A pickled instance also carries `reachable_endpoints`. Therefore a worker that starts during an outage retries its
    requests, instead of treating the endpoint as mistyped.

    Attributes:
        buckets: The buckets to which the overrides apply, or None for all.
    """

    endpoint: str | None = None
    profile: str | None = None
    anonymous: bool = False
    requester_pays: bool = False
    buckets: frozenset[str] | None = None

    def __getstate__(self) -> tuple[dict[str, Any], set[str]]:
        return vars(self), reachable_endpoints.copy()

    def __setstate__(self, state: tuple[dict[str, Any], set[str]]) -> None:
        attributes, endpoints = state
        vars(self).update(attributes)
        reachable_endpoints.update(endpoints)


class FileEntry(NamedTuple):
    """One file of a directory listing."""

    uri: str
    path: str  # relative to the listed directory, with forward slashes
    size: int  # in bytes
    version: str  # the ETag on S3, or the size and modification time of a local file
    storage_class: str | None = None  # None for a local file, and for S3's STANDARD
    fetch_uri: str | None = None  # for a member of an archive file: a URI that includes its byte range

    @property
    def is_archived(self) -> bool:
        """True if reading the file raises `ArchivedObjectError`, unless a temporary copy has been restored."""
        return self.storage_class in _ARCHIVE_STORAGE_CLASSES


class WriteGuard(Protocol):
    """Controls the writes to a directory that other processes may write to concurrently."""

    def verify_write_allowed(self) -> None:
        """Raise if this process may no longer write. Backends call it before each attempt to modify a file."""

    def write_file(self, file: "Location", data: bytes) -> None:
        """Implement `file.write(data)`."""


@dataclass(frozen=True)
class Location(ABC):
    """The address of a file or directory. It is immutable and picklable, and constructing one performs no I/O.

    Attributes:
        guard: Controls every write to this location, and to the locations that are derived from it with `/`.
    """

    guard: WriteGuard | None = field(default=None, kw_only=True, compare=False, repr=False)

    @property
    @abstractmethod
    def uri(self) -> str:
        """The absolute path or URI, which `resolve_location` accepts."""

    @abstractmethod
    def __truediv__(self, relative_path: str) -> Self:
        """Return the location of `relative_path` under this directory."""

    @abstractmethod
    def stat(self) -> FileEntry:
        """Return the file's entry, whose `path` is its name, or raise `FileNotFoundError`."""

    @abstractmethod
    def read_versioned(self) -> tuple[bytes, str]:
        """Return the file's content and version, or raise `FileNotFoundError`."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """Return a seekable binary reader of the file's current version, which fetches only the ranges read."""

    @abstractmethod
    def _replace(self, data: bytes) -> None:
        """Create or replace the file atomically and unconditionally, creating its parent directories."""

    @abstractmethod
    def write_if_version(self, data: bytes, expected_version: str | None, staging_directory: Self) -> str:
        """Create or replace the file atomically, if its version is `expected_version` (compare-and-swap).

        Args:
            data: The new content.
            expected_version: The version that the file must have, or None if it must not exist.
            staging_directory: The directory for temporary files, on backends that need one.

        Returns:
            The file's new version.

        Raises:
            ConflictError: If the file's version is not `expected_version`.
        """

    @abstractmethod
    def delete(self) -> None:
        """Delete the file if it exists."""

    @abstractmethod
    def walk(self) -> Iterator[FileEntry]:
        """Yield every file under this directory, recursively.

        A directory that does not exist yields nothing. A subdirectory that cannot be listed raises `OSError`.
        """

    def with_guard(self, guard: WriteGuard | None) -> Self:
        """Return this location with its `guard` replaced."""
        return replace(self, guard=guard)

    def write(self, data: bytes) -> None:
        """Create or replace the file atomically, creating its parent directories."""
        if self.guard:
            self.guard.write_file(self, data)
        else:
            self._replace(data)

    @contextmanager
    def open_writer(self) -> Iterator[BinaryIO]:
        """Yield a seekable file for content that may exceed the memory. It replaces this file if the block succeeds."""
        with tempfile.TemporaryFile() as content:
            yield content
            content.seek(0)
            self._copy_from(content)

    def _copy_from(self, content: BinaryIO) -> None:
        self.write(content.read())

    def _verify_write_allowed(self) -> None:
        if self.guard:
            self.guard.verify_write_allowed()

    def get_version(self) -> str | None:
        """Return the file's version, or None if the file does not exist."""
        try:
            return self.stat().version
        except FileNotFoundError:
            return None

    def read(self) -> bytes:
        """Return the file's content, or raise `FileNotFoundError`."""
        return self.read_versioned()[0]

    def read_range(self, offset: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes from `offset`, or fewer at the end of the file."""
        with self.open() as file:
            file.seek(offset)
            return file.read(byte_count)

    def read_if_exists(self) -> bytes | None:
        """Return the file's content, or None if the file does not exist."""
        try:
            return self.read()
        except FileNotFoundError:
            return None

    def contains(self, other: "Location") -> bool:
        """Return True if `other` is this directory or is under it."""
        return f"{other.uri}/".startswith(f"{self.uri.rstrip('/')}/")

    def __str__(self) -> str:
        return self.uri


class CorruptFileError(UsageError):
    """A stored file is damaged. `location` is the file, and `reason` describes the damage."""

    def __init__(self, location: Location, reason: str) -> None:
        super().__init__(location, reason)
        self.location, self.reason = location, reason

    def __str__(self) -> str:
        return f"{self.location} is corrupt ({self.reason}). Restore it from a backup, or move it out of OUT."


class ForeignFileError(UsageError):
    """A valid file has the name of one of fmlp's files, but another program wrote it."""
