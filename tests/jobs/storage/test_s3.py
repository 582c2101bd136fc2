"""The S3 backend's errors, headers and compatibility with other stores."""

import json
import pickle
import shlex
import sys

import pytest
from botocore import exceptions

from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.storage import (
    ArchivedObjectError,
    ConflictError,
    CredentialsExpiredError,
    S3Options,
    get_source_s3_options,
    resolve_location,
    s3,
)
from fmlp_jobs.storage.lock import Lease
from tests.support.proxy import TRANSIENT_FAULTS, serve_fault_proxy
from tests.support.s3 import HAS_MINIO, serve_s3


@pytest.fixture
def proxy(bucket_uri, s3_server, monkeypatch):
    """A proxy without faults, which is the default endpoint."""
    with serve_fault_proxy(s3_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def file(bucket_uri):
    return resolve_location(f"{bucket_uri}/file")


@pytest.mark.parametrize("fault", [*TRANSIENT_FAULTS, "ConditionalRequestConflict"])
def test_transient_fault_is_retried(proxy, file, fault):
    faults_by_method = dict.fromkeys(["PUT", "GET", "HEAD", "DELETE"], fault)
    proxy.select_fault = lambda method, path: faults_by_method.pop(method, None)

    data = b"x" * 10_000
    version = file.write_if_version(data, None, staging_directory=file)
    assert file.read_versioned() == (data, version)
    assert file.get_version() == version
    file.delete()
    assert file.get_version() is None
    assert proxy.fault_counts[fault] == 4


@pytest.mark.parametrize("operation", ["read", "stat"])
@pytest.mark.parametrize(
    ("fault", "expected_error_class"), [("ExpiredToken", CredentialsExpiredError), ("AccessDenied", PermissionError)]
)
def test_error_has_its_type_and_the_message_of_the_service(proxy, file, operation, fault, expected_error_class):
    proxy.select_fault = lambda method, path: fault
    with pytest.raises(OSError, match=rf"Injected \({fault}\)") as raised:
        getattr(file, operation)()
    assert type(raised.value) is expected_error_class


def test_archived_object_is_listed_and_fails_without_a_retry(proxy, file, bucket_uri):
    def set_storage_class(parsed, **arguments):
        parsed["Contents"][0]["StorageClass"] = "DEEP_ARCHIVE"

    file.write(b"image")
    assert [entry.storage_class for entry in resolve_location(bucket_uri).walk()] == [None]
    s3._get_client(S3Options()).meta.events.register("after-call.s3.ListObjectsV2", set_storage_class)
    assert [entry.is_archived for entry in resolve_location(bucket_uri).walk()] == [True]

    proxy.select_fault = lambda method, path: "InvalidObjectState"
    with pytest.raises(ArchivedObjectError, match="must be restored") as raised:
        file.read()
    assert not isinstance(raised.value, PermissionError)
    assert proxy.fault_counts["InvalidObjectState"] == 1


@pytest.mark.parametrize(
    "error",
    [
        exceptions.NoCredentialsError(),
        exceptions.TokenRetrievalError(provider="sso", error_msg="Token has expired and refresh failed"),
        exceptions.UnauthorizedSSOTokenError(),
        exceptions.LoginRefreshRequired(),
        exceptions.CredentialRetrievalError(provider="custom-process", error_msg="secret-output"),
        exceptions.ClientError({"Error": {"Code": "ExpiredTokenException"}}, "AssumeRoleWithWebIdentity"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_failure_to_refresh_credentials_raises_credentials_expired(proxy, file, error):
    def raise_error(**arguments):
        raise error

    s3._get_client(S3Options()).meta.events.register("before-sign.s3", raise_error)
    with pytest.raises(CredentialsExpiredError) as raised:
        file.read()
    assert "secret-output" not in str(raised.value)


def test_credential_process_with_expired_output_raises_credentials_expired(bucket_uri, tmp_path, monkeypatch):
    credentials = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "2020-01-01T00:00:00Z"}
    command = shlex.join([sys.executable, "-S", "-c", f"print({json.dumps(credentials)!r})"])
    (tmp_path / "config").write_text(f"[profile expired]\ncredential_process = {command}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with pytest.raises(CredentialsExpiredError, match="still expired"):
        resolve_location(f"{bucket_uri}/file", S3Options(profile="expired")).read()


@pytest.mark.parametrize("rejects_quotes", [True, False], ids=["unquoted ETags only", "quoted ETags only"])
def test_conditional_requests_work_with_either_etag_syntax(proxy, file, rejects_quotes):
    def check_etag_syntax(headers):
        is_rejected = "If-Match" in headers and headers["If-Match"].startswith('"') == rejects_quotes
        return "PreconditionFailed" if is_rejected else None

    proxy.check_headers = check_etag_syntax
    first_version = file.write_if_version(b"first", None, file)
    file.write_if_version(b"second", first_version, file)
    with pytest.raises(ConflictError):
        file.write_if_version(b"stale", first_version, file)
    with file.open() as reader:
        assert reader.read() == b"second"


@pytest.mark.parametrize("new_content", [b"", b"longer content"])
def test_range_reader_detects_a_replaced_object(file, new_content):
    file.write(b"content")
    with file.open() as reader:
        file.write(new_content)
        with pytest.raises(ConflictError):
            reader.read(3)


def test_requester_pays_option_applies_to_every_read(proxy, file, bucket_uri):
    file.write(b"image")
    proxy.check_headers = lambda headers: None if headers["x-amz-request-payer"] == "requester" else "AccessDenied"
    with pytest.raises(PermissionError):
        file.read()

    s3_options = get_source_s3_options(ExtractConfig(source=bucket_uri, out="out", source_requester_pays=True))
    (entry,) = resolve_location(bucket_uri, s3_options).walk()
    with resolve_location(entry.uri, s3_options).open() as reader:
        assert reader.read() == b"image"


def test_source_options_apply_only_to_their_buckets():
    s3_options = pickle.loads(pickle.dumps(S3Options(anonymous=True, buckets=frozenset({"images"}))))
    assert resolve_location("s3://images/a.jpg", s3_options).s3_options.anonymous
    assert resolve_location("s3://masks/a.png", s3_options).s3_options == S3Options()


def test_objects_have_content_types(bucket_uri, s3_server):
    expected_types = {
        "index.html": "text/html; charset=utf-8",
        "README.md": "text/markdown; charset=utf-8",
        "summary.json": "application/json",
        "mask#1.png": "image/png",
        "part.parquet": "application/vnd.apache.parquet",
        "weights.safetensors": "application/octet-stream",
    }
    for key, expected_type in expected_types.items():
        file = resolve_location(bucket_uri) / key
        file.write(b"content")
        assert s3_server.client.head_object(Bucket=file.bucket, Key=key)["ContentType"] == expected_type


@pytest.mark.skipif(not HAS_MINIO, reason="MinIO is not installed")
def test_run_over_tls_sends_no_checksum_trailer(tmp_path, monkeypatch):
    with serve_s3(tmp_path / "data", certificate_directory=tmp_path / "certificates") as server:
        bucket_uri = server.create_bucket()
        monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
        with pytest.raises(OSError, match="certificate verify failed"):
            resolve_location(f"{bucket_uri}/file", S3Options(endpoint=server.url)).read()

        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        output_directory = resolve_location(bucket_uri)
        requests = []
        events = s3._get_client(S3Options()).meta.events
        events.register("before-send.s3.PutObject", lambda request, **arguments: requests.append(request))

        with Lease(output_directory, "run").acquire() as fenced_directory:
            for content in (b"first", b"second"):
                (fenced_directory / "file").write(content)
        assert [entry.path for entry in output_directory.walk()] == ["file"]
        assert (output_directory / "file").read() == b"second"

    assert requests
    for request in requests:
        assert request.url.startswith("https://")
        assert "Content-MD5" in request.headers
        assert not {"x-amz-trailer", "content-encoding"} & {name.lower() for name in request.headers}
