"""The read-only storage backend for the members of a zip or uncompressed tar file on any other backend.

A member's URI is `<archive>!/<path>`. Reading it requires the archive's index. A listing also gives each member a
`fetch_uri`, `<archive>!@<extent>/<path>`, which a worker reads with one range request and no index. Only the first form
is stored, because it does not change when the archive is written again.
"""

import errno
import io
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import BinaryIO, NoReturn, Self

from fmlp_jobs.storage.archive_formats import Member, MemberExtent, read_index, read_member
from fmlp_jobs.storage.base import FileEntry, Location

ARCHIVE_EXTENSIONS = ("zip", "tar")

_MEMBER_URI_PATTERN = re.compile(r"(?is)(.+?\.(?:zip|tar))!(?:@(\d+(?:,\d+){4}))?/(.*)")
_CACHED_INDEX_COUNT = 4

_read_cached_index = lru_cache(_CACHED_INDEX_COUNT)(read_index)
_index_lock = threading.Lock()  # so that concurrent readers parse an index once


@dataclass(frozen=True)
class ArchiveLocation(Location):
    """A member of `archive`, or a directory in it. The root directory has the `path` "" and the archive's own URI."""

    archive: Location
    path: str = ""
    extent: MemberExtent | None = None

    @property
    def uri(self) -> str:
        return f"{self.archive.uri}!/{self.path}" if self.path else self.archive.uri

    @property
    def uri_prefix(self) -> str:
        """The text with which the URI of every member under this directory starts."""
        return f"{self.uri}/" if self.path else f"{self.uri}!/"

    def __truediv__(self, relative_path: str) -> Self:
        return replace(self, path=f"{self.path}/{relative_path}" if self.path else relative_path, extent=None)

    def stat(self) -> FileEntry:
        return _create_entry(self.archive.uri, self.path, self.path.rpartition("/")[2], self._find_member())

    def read(self) -> bytes:
        return read_member(self.archive, self.extent or self._find_member().extent)

    def read_versioned(self) -> tuple[bytes, str]:
        member = self._find_member()
        return read_member(self.archive, member.extent), member.version

    def open(self) -> BinaryIO:
        return io.BytesIO(self.read())

    def walk(self) -> Iterator[FileEntry]:
        archive_uri, prefix = self.archive.uri, f"{self.path}/" if self.path else ""
        for path, member in self._get_index().items():
            if path.startswith(prefix):
                yield _create_entry(archive_uri, path, path[len(prefix) :], member)

    def _replace(self, data: bytes) -> None:
        self._reject_write()

    def write_if_version(self, data: bytes, expected_version: str | None, staging_directory: Self) -> str:
        self._reject_write()

    def delete(self) -> None:
        self._reject_write()

    def _reject_write(self) -> NoReturn:
        raise OSError(errno.EROFS, f"{self} is inside an archive, which fmlp never modifies")

    def _get_index(self) -> dict[str, Member]:
        archive_version = self.archive.stat().version
        with _index_lock:
            return _read_cached_index(self.archive, archive_version)

    def _find_member(self) -> Member:
        if member := self._get_index().get(self.path):
            return member
        raise FileNotFoundError(errno.ENOENT, "the archive has no such member")


def parse_member_uri(uri: str, resolve_archive: Callable[[str], Location]) -> ArchiveLocation | None:
    """Return the location that `uri` names inside an archive, or None if it has neither form of a member's URI."""
    if not (match := _MEMBER_URI_PATTERN.fullmatch(uri)):
        return None
    archive_uri, extent, path = match.groups()
    return ArchiveLocation(
        resolve_archive(archive_uri), path.rstrip("/"), MemberExtent(*map(int, extent.split(","))) if extent else None
    )


def _create_entry(archive_uri: str, path: str, relative_path: str, member: Member) -> FileEntry:
    fetch_uri = f"{archive_uri}!@{','.join(map(str, member.extent))}/{path}"
    return FileEntry(f"{archive_uri}!/{path}", relative_path, member.extent.size, member.version, fetch_uri=fetch_uri)
