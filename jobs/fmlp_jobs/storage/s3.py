"""The storage backend for Amazon S3 and S3-compatible object stores."""

import base64
import hashlib
import io
import mimetypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from http import HTTPStatus
from typing import Any, BinaryIO, Self

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config

from fmlp_jobs.storage.base import ConflictError, CredentialsExpiredError, FileEntry, Location, S3Options
from fmlp_jobs.storage.s3_errors import get_error_code, get_http_status, translate_error
from fmlp_jobs.storage.s3_retry import call_with_retries

MAX_POOL_CONNECTIONS = 64
CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 30
UPLOAD_PART_BYTES = 64 * 2**20  # an object has at most 10,000 parts

# Types that `mimetypes` lacks in some supported versions of Python.
_CONTENT_TYPES_BY_EXTENSION = {"parquet": "application/vnd.apache.parquet", "md": "text/markdown"}

_client_cache_lock = threading.Lock()


@cache
def _create_client(s3_options: S3Options, aws_variables: tuple[tuple[str, str], ...]) -> Any:
    """Create a boto3 client. `aws_variables` is only a cache key, so that a changed variable creates a new client."""
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},  # see s3_retry
        max_pool_connections=MAX_POOL_CONNECTIONS,
        connect_timeout=CONNECT_TIMEOUT_SECONDS,
        read_timeout=READ_TIMEOUT_SECONDS,
        signature_version=botocore.UNSIGNED if s3_options.anonymous else None,
        # Several stores reject the default CRC32 trailer. Uploads have a Content-MD5 header instead.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = botocore.session.Session(profile=s3_options.profile)
    # Timestamps are unused, and parsing them takes 10% of the CPU time of a download and slows listings.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    return boto3.Session(botocore_session=session).client("s3", endpoint_url=s3_options.endpoint, config=config)


def _get_client(s3_options: S3Options) -> Any:
    aws_variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _client_cache_lock:
        return _create_client(s3_options, aws_variables)


def _get_content_type(key: str) -> str:
    content_type = _CONTENT_TYPES_BY_EXTENSION.get(key.rpartition(".")[2]) or mimetypes.guess_type(f"/{key}")[0]
    if content_type is None:
        return "application/octet-stream"
    return f"{content_type}; charset=utf-8" if content_type.startswith("text/") else content_type


def _build_body_parameters(data: bytes) -> dict[str, Any]:
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


def _get_storage_class(object_metadata: dict[str, Any]) -> str | None:
    storage_class = object_metadata.get("StorageClass")
    return None if storage_class == "STANDARD" else storage_class


@dataclass(frozen=True)
class S3Location(Location):
    """An object or key prefix in a bucket. An object's version is its ETag."""

    bucket: str
    key: str
    s3_options: S3Options

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, relative_path: str) -> Self:
        return replace(self, key=f"{self.key}/{relative_path}" if self.key else relative_path)

    def _execute[Result](self, send_request: Callable[[Any], Result]) -> Result:
        """Return `send_request(client)`, with retries, and with botocore's exceptions translated to `OSError`."""
        try:
            client = _get_client(self.s3_options)
            return call_with_retries(client.meta.endpoint_url, lambda: send_request(client))
        except (exceptions.ClientError, exceptions.BotoCoreError, RuntimeError) as error:
            if (os_error := translate_error(error)) is None:
                raise
            if isinstance(os_error, CredentialsExpiredError):
                _create_client.cache_clear()  # a client resolves its credential provider only once
            raise os_error from error

    def _build_parameters(self, **parameters: Any) -> dict[str, Any]:
        payer_parameters = {"RequestPayer": "requester"} if self.s3_options.requester_pays else {}
        return {"Bucket": self.bucket, **payer_parameters, **parameters}

    def get_object(self, **parameters: str) -> tuple[bytes, str | None]:
        """Return the body and ETag of a GetObject response, or `(b"", None)` if `Range` starts after the last byte."""

        def download(client: Any) -> tuple[bytes, str | None]:
            try:
                response = client.get_object(**self._build_parameters(Key=self.key, **parameters))
            except exceptions.ClientError as error:
                if get_error_code(error) != "InvalidRange":
                    raise
                return b"", None
            return response["Body"].read(), response["ETag"]

        return self._execute(download)

    def stat(self) -> FileEntry:
        def fetch_metadata(client: Any) -> Any:
            parameters = self._build_parameters(Key=self.key)
            try:
                return client.head_object(**parameters)
            except exceptions.ClientError as error:
                if get_http_status(error) not in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN):
                    raise
            # The response to HEAD has no body, so only GET identifies the error, such as expired credentials.
            self.read_range(0, 1)
            return client.head_object(**parameters)

        metadata = self._execute(fetch_metadata)
        name = self.key.rpartition("/")[2]
        return FileEntry(self.uri, name, metadata["ContentLength"], metadata["ETag"], _get_storage_class(metadata))

    def read_versioned(self) -> tuple[bytes, str]:
        data, version = self.get_object()
        assert version
        return data, version

    def read_range(self, offset: int, byte_count: int) -> bytes:
        return self.get_object(Range=_format_range(offset, byte_count))[0] if byte_count else b""

    def open(self) -> BinaryIO:
        entry = self.stat()
        return io.BufferedReader(_RangeReader(self, entry.size, entry.version))

    def _send_write_request(self, operation: str, **parameters: Any) -> Any:
        def send_request(client: Any) -> Any:
            self._verify_write_allowed()
            return getattr(client, operation)(**self._build_parameters(Key=self.key, **parameters))

        return self._execute(send_request)

    def _put_object(self, data: bytes, **precondition: str) -> str:
        parameters = {"ContentType": _get_content_type(self.key), **_build_body_parameters(data), **precondition}
        return self._send_write_request("put_object", **parameters)["ETag"]

    def _replace(self, data: bytes) -> None:
        self._put_object(data)

    def _copy_from(self, content: BinaryIO) -> None:
        """Upload `content`, in parts if it is large. boto3's managed upload would bypass the retry policy."""
        if os.fstat(content.fileno()).st_size <= UPLOAD_PART_BYTES:
            return super()._copy_from(content)
        upload = self._send_write_request("create_multipart_upload", ContentType=_get_content_type(self.key))
        send_request = partial(self._send_write_request, UploadId=upload["UploadId"])
        try:
            parts = []
            for part_number, data in enumerate(iter(partial(content.read, UPLOAD_PART_BYTES), b""), 1):
                response = send_request("upload_part", PartNumber=part_number, **_build_body_parameters(data))
                parts.append({"PartNumber": part_number, "ETag": response["ETag"]})
            send_request("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(OSError):
                send_request("abort_multipart_upload")
            raise

    def write_if_version(self, data: bytes, expected_version: str | None, staging_directory: Self) -> str:
        preconditions = [{"IfNoneMatch": "*"}]
        if expected_version is not None:
            # HTTP specifies a quoted ETag, Ceph accepts only an unquoted ETag, and AWS accepts both.
            preconditions = [{"IfMatch": expected_version.strip('"')}, {"IfMatch": expected_version}]
        for precondition in preconditions:
            try:
                return self._put_object(data, **precondition)
            except (ConflictError, FileNotFoundError):
                pass
            try:
                stored_data, stored_version = self.read_versioned()
            except FileNotFoundError as error:
                raise ConflictError(f"{self} was deleted by another writer") from error
            if stored_data == data:  # the response to a successful PUT was lost, and its retry conflicted with it
                return stored_version
            if stored_version != expected_version:
                break
        raise ConflictError(f"{self} was changed by another writer")

    def delete(self) -> None:
        self._send_write_request("delete_object")

    def walk(self) -> Iterator[FileEntry]:
        prefix = f"{self.key}/" if self.key else ""
        parameters = self._build_parameters(Prefix=prefix)
        while True:  # botocore's paginator cannot resume after an error
            page = self._execute(lambda client: client.list_objects_v2(**parameters))
            for item in page.get("Contents", ()):
                key = item["Key"]
                if not key.endswith("/"):  # such keys are directory markers
                    uri = f"s3://{self.bucket}/{key}"
                    yield FileEntry(uri, key[len(prefix) :], item["Size"], item["ETag"], _get_storage_class(item))
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]


def _format_range(offset: int, byte_count: int) -> str:
    return f"bytes={offset}-{offset + byte_count - 1}"


class _RangeReader(io.RawIOBase):
    """Reads one version of an object by range requests, and raises `ConflictError` if the object is replaced."""

    def __init__(self, location: S3Location, object_size: int, version: str) -> None:
        self._location = location
        self._object_size = object_size
        self._version = version
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._object_size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        byte_count = min(len(buffer), self._object_size - self._position)
        if byte_count <= 0:
            return 0
        # The ETag of the response is compared, because the accepted syntax of If-Match differs between stores.
        data, version = self._location.get_object(Range=_format_range(self._position, byte_count))
        if version != self._version:
            raise ConflictError(f"{self._location} was changed by another writer")
        buffer[:byte_count] = data
        self._position += byte_count
        return byte_count
