"""Serialization of JSON documents and Parquet tables, each tagged with the storage format version."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import CorruptFileError, ForeignFileError, Location, retry_on_conflict

if TYPE_CHECKING:
    import pyarrow as pa
    from pydantic import BaseModel

FORMAT_VERSION = 1
_JSON_FORMAT_KEY = "format"
_PARQUET_FORMAT_KEY = b"fmlp.format"


def _check_format_version(stored_version: object, location: Location) -> None:
    if not isinstance(stored_version, int):
        raise ForeignFileError(f"{location} was not written by fmlp. Choose another OUT, or move the file out of it.")
    if stored_version > FORMAT_VERSION:
        raise UsageError(
            f"{location} has format {stored_version}, but this version of fmlp reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fmlp."
        )


def serialize_json(document: "BaseModel | Mapping[str, Any]") -> bytes:
    """Return `document` as JSON, with the format version under the key "format"."""
    content = document if isinstance(document, Mapping) else document.model_dump(mode="json", by_alias=True)
    return json.dumps({**content, _JSON_FORMAT_KEY: FORMAT_VERSION}, indent=1).encode()


def _parse_json(data: bytes, location: Location) -> dict[str, Any]:
    try:
        content = json.loads(data)
    except ValueError as error:
        raise CorruptFileError(location, str(error)) from error
    _check_format_version(content.get(_JSON_FORMAT_KEY) if isinstance(content, dict) else None, location)
    return content


def read_json(location: Location) -> dict[str, Any] | None:
    """Return the JSON object at `location`, or None if the file does not exist.

    Raises:
        UsageError: If the file is corrupt, was not written by fmlp, or has a newer format version.
    """
    data = location.read_if_exists()
    return None if data is None else _parse_json(data, location)


def parse_document[Document: BaseModel](data: bytes, location: Location, model_class: type[Document]) -> Document:
    """Return the JSON in `data`, which was read from `location`, as an instance of `model_class`.

    Raises:
        UsageError: As `read_json` does, or if the content does not match the schema of `model_class`.
    """
    from pydantic import ValidationError

    content = _parse_json(data, location)
    if _JSON_FORMAT_KEY not in model_class.model_fields:
        del content[_JSON_FORMAT_KEY]
    try:
        return model_class.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"]))
        raise CorruptFileError(location, f"{key_path}: {first_error['msg']}") from error


def read_document[Document: BaseModel](location: Location, model_class: type[Document]) -> Document | None:
    """Return the JSON at `location` as an instance of `model_class`, or None if the file does not exist.

    Raises:
        UsageError: As `parse_document` does.
    """
    data = location.read_if_exists()
    return None if data is None else parse_document(data, location, model_class)


def serialize_parquet(table: "pa.Table") -> bytes:
    """Return `table` as a Parquet file with checksums, and with the format version in its metadata."""
    from fmlp_jobs.storage.parquet_checksums import serialize_with_checksums

    metadata = {**(table.schema.metadata or {}), _PARQUET_FORMAT_KEY: str(FORMAT_VERSION)}
    return serialize_with_checksums(table.replace_schema_metadata(metadata))


def read_parquet(location: Location, columns: Sequence[str] | None = None) -> "pa.Table":
    """Read a Parquet file, fetching and verifying only the footer and the requested columns.

    Args:
        location: The file.
        columns: The columns to read, or None for all. Columns that the file lacks are omitted.

    Raises:
        CorruptFileError: If the footer or one of the requested columns is damaged.
        ForeignFileError: If the file was not written by fmlp.
        UsageError: If the file has a newer format version.
    """
    from fmlp_jobs.storage.parquet_checksums import DamagedParquetError, VerifyingParquetReader

    def read_columns() -> "pa.Table":
        with location.open() as file:
            reader = VerifyingParquetReader(file)
            format_tag = (reader.schema.metadata or {}).get(_PARQUET_FORMAT_KEY, b"")
            _check_format_version(int(format_tag) if format_tag.isdigit() else None, location)
            return reader.read_columns(columns)

    try:
        return retry_on_conflict(read_columns)  # on S3, a writer may replace the file between two range requests
    except DamagedParquetError as error:
        raise CorruptFileError(location, str(error)) from error
