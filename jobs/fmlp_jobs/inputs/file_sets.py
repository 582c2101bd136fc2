"""The files that SOURCE or --masks names: a directory, an S3 prefix, an archive, a manifest or a single file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.file_names import IMAGE_EXTENSIONS, split_file_name
from fmlp_jobs.storage import FileEntry, Location, S3Options, describe_os_error, resolve_file, resolve_location
from fmlp_jobs.storage.archive import ARCHIVE_EXTENSIONS, ArchiveLocation

_MANIFEST_EXTENSIONS = ("csv", "tsv", "parquet", "xlsx")
_COMPRESSED_ARCHIVE_PATTERN = re.compile(r"(?i)\.(tar\.\w+|tgz|tbz2?|txz|7z|rar)$")


@dataclass(frozen=True)
class FileSet:
    """The files that one path names.

    Attributes:
        location: The location that the user specified.
        root: The URI prefix of the directory or archive, or else the longest common prefix. It ends in a slash.
        entries: The files, or None if `location` has not been listed yet.
        is_manifest: True if `location` is a manifest.
        is_single_file: True if `location` is the only file.
    """

    location: Location
    root: str
    entries: Sequence[FileEntry] | None = None
    is_manifest: bool = False
    is_single_file: bool = False

    def load(self) -> "FileSet":
        """Return a copy with `entries` set, so that repeated iteration does not list `location` again."""
        return replace(self, entries=list(self))

    def __iter__(self) -> Iterator[FileEntry]:
        """Yield every file, and raise `UsageError` if the listing fails."""
        with _translate_listing_errors(self.location):
            yield from self.location.walk() if self.entries is None else self.entries


def resolve_file_set(path: str, s3_options: S3Options) -> FileSet:
    """Return the files that `path` names. If `path` is a file, its extension determines the format.

    Raises:
        UsageError: `path` is an unreadable or invalid manifest, or an archive that cannot be read in place.
    """
    extension = split_file_name(path)[1]
    is_compressed_archive = bool(_COMPRESSED_ARCHIVE_PATTERN.search(path))
    if is_compressed_archive or extension in (*IMAGE_EXTENSIONS, *ARCHIVE_EXTENSIONS, *_MANIFEST_EXTENSIONS):
        file = resolve_file(path, s3_options)
        if extension in _MANIFEST_EXTENSIONS:
            if manifest := _resolve_manifest(path, s3_options):
                return manifest
        elif entry := _stat_if_file(file):
            if is_compressed_archive or (extension in ARCHIVE_EXTENSIONS and isinstance(file, ArchiveLocation)):
                raise UsageError(f"{file} cannot be read in place. Unpack it, or pass a .zip or an uncompressed .tar.")
            if extension in IMAGE_EXTENSIONS:
                return FileSet(file, find_common_root([entry.uri]), [entry], is_single_file=True)
            return FileSet(archive := ArchiveLocation(file), archive.uri_prefix)
    directory = resolve_location(path, s3_options)
    root = directory.uri_prefix if isinstance(directory, ArchiveLocation) else f"{directory.uri.rstrip('/')}/"
    return FileSet(directory, root)


def _resolve_manifest(path: str, s3_options: S3Options) -> FileSet | None:
    """Return the files that the manifest at `path` lists, or None if `path` is not a file."""
    from fmlp_jobs.inputs.manifest import read_manifest

    # The manifest may be in the images' bucket, which requires the --source-* options, or in the user's own bucket.
    manifest, manifest_options = resolve_file(path, s3_options), s3_options
    try:
        manifest.stat()
    except OSError:
        manifest, manifest_options = resolve_file(path), S3Options()
        if not _stat_if_file(manifest):
            return None
    with _translate_listing_errors(manifest):
        entries = read_manifest(manifest, manifest_options, s3_options)
    return FileSet(manifest, find_common_root([entry.uri for entry in entries]), entries, is_manifest=True)


def _stat_if_file(location: Location) -> FileEntry | None:
    """Return the entry of a file, or None if `location` may be a directory, whose name can have any extension."""
    with _translate_listing_errors(location):
        try:
            return location.stat()
        except (FileNotFoundError, IsADirectoryError):
            return None


def find_common_root(uris: Sequence[str]) -> str:
    """Return the longest prefix of all `uris` that ends in a slash, or "" if there is none."""
    segment_pairs = zip(min(uris).split("/")[:-1], max(uris).split("/")[:-1], strict=False)
    return "".join(f"{segment}/" for segment, _ in takewhile(lambda pair: pair[0] == pair[1], segment_pairs))


@contextmanager
def _translate_listing_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except NotADirectoryError as error:
        raise UsageError(
            f"{location} is a file of an unknown type. Pass a directory, an image, a .zip or .tar, or a CSV or Parquet "
            "manifest."
        ) from error
    except OSError as error:
        message = f"Cannot list {error.filename or location}: {describe_os_error(error).rstrip('.')}."
        if isinstance(error, PermissionError):
            message += " Check its permissions."
            if location.uri.startswith("s3://"):
                message += " For a public bucket, add --source-anonymous."
        raise UsageError(message) from error
