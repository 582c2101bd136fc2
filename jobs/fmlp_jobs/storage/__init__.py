"""One interface to files in a local directory or under an S3 prefix."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage.base import (
    ArchivedObjectError,
    ConflictError,
    CorruptFileError,
    CredentialsExpiredError,
    FileEntry,
    ForeignFileError,
    Location,
    S3Options,
)
from fmlp_jobs.storage.local import LocalLocation

if TYPE_CHECKING:
    from fmlp_jobs.config import SourceOptions

__all__ = [
    "ArchivedObjectError",
    "ConflictError",
    "CorruptFileError",
    "CredentialsExpiredError",
    "FileEntry",
    "ForeignFileError",
    "Location",
    "S3Options",
    "describe_os_error",
    "get_source_s3_options",
    "get_staging_directory",
    "read_input_file",
    "resolve_file",
    "resolve_location",
    "retry_on_conflict",
]

_MAX_CONFLICT_ATTEMPTS = 5


def resolve_location(path: str, s3_options: S3Options | None = None) -> Location:
    """Return the location of `path`, which need not exist.

    Args:
        path: A local path, a `file://` URI or an `s3://` URI, from an option or from a table's `uri` column.
            `ARCHIVE!/PATH` names a member of a zip or tar file.
        s3_options: Connection options for an `s3://` URI. Defaults to the standard AWS configuration.

    Raises:
        UsageError: If the URI scheme is not supported.
    """
    if "!" in path:
        from fmlp_jobs.storage.archive import parse_member_uri  # imports the image decoders

        if member := parse_member_uri(path, lambda archive_path: resolve_file(archive_path, s3_options)):
            return member
    scheme, separator, remainder = path.partition("://")
    if not separator:
        return LocalLocation(Path(os.path.realpath(Path(path).expanduser())))
    if scheme.lower() == "file":
        return LocalLocation(Path(unquote(remainder, errors="surrogateescape")))
    if scheme.lower() == "s3":
        from fmlp_jobs.storage.s3 import S3Location  # boto3 is slow to import

        bucket, _, key = remainder.partition("/")
        if s3_options is None or (s3_options.buckets is not None and bucket not in s3_options.buckets):
            s3_options = S3Options()
        return S3Location(bucket, key.rstrip("/"), s3_options)
    raise UsageError(f"The URI scheme {scheme}:// is not supported. Use a local path or an s3:// URI.")


def resolve_file(path: str, s3_options: S3Options | None = None) -> Location:
    """Like `resolve_location`, but keep the name of a symbolic link, as its target may have no extension."""
    if "://" in path:
        return resolve_location(path, s3_options)
    return resolve_location(f"{Path(path).parent}/") / Path(path).name


def get_source_s3_options(config: "SourceOptions") -> S3Options:
    """Return the connection options for the source images, from the `--source-*` options in `config`."""
    return S3Options(
        config.source_endpoint, config.source_profile, config.source_anonymous, config.source_requester_pays
    )


def get_staging_directory(output_directory: Location) -> Location:
    """Return the directory in which conditional writes to `output_directory` create their temporary files."""
    return output_directory / ".staging"


def retry_on_conflict[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, retrying on `ConflictError` for at most `_MAX_CONFLICT_ATTEMPTS` attempts in total."""
    import tenacity

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(ConflictError),
        stop=tenacity.stop_after_attempt(_MAX_CONFLICT_ATTEMPTS),
        reraise=True,
    )
    return retrying(function)


def describe_os_error(error: OSError) -> str:
    """Return the cause of `error` without the errno prefix, for use in a message."""
    return error.strerror or str(error)


def read_input_file(path: str, description: str, s3_options: S3Options | None = None) -> bytes:
    """Return the content of a file that the user specified.

    Args:
        path: A local path or a URI.
        description: The file's role in the error message, such as "job file".
        s3_options: Connection options for an `s3://` URI.

    Raises:
        UsageError: If the file cannot be read.
    """
    try:
        return resolve_location(path, s3_options).read()
    except OSError as error:
        raise UsageError(f"Cannot read the {description} {path}: {describe_os_error(error)}.") from error
