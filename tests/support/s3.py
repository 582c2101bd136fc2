"""An S3 server on the loopback interface: MinIO if it is installed, else moto."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import boto3
import tenacity
from botocore.config import Config

from tests.support.loopback import find_free_port

HAS_MINIO = shutil.which("minio") is not None
ACCESS_KEY_ID = "fmlp-test-user"
SECRET_ACCESS_KEY = "fmlp-test-secret"
STARTUP_TIMEOUT_SECONDS = 60


class S3Server:
    """A handle to a running server. `environment` contains the AWS variables that select it."""

    def __init__(self, port, certificate_file=None):
        self.port = port
        self.url = f"{'https' if certificate_file else 'http'}://127.0.0.1:{port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
        }
        if certificate_file:
            self.environment["AWS_CA_BUNDLE"] = certificate_file
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY_ID,
            aws_secret_access_key=SECRET_ACCESS_KEY,
            region_name="us-east-1",
            verify=certificate_file,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def create_bucket(self, is_public=False):
        """Create a bucket, which allows anonymous reads if `is_public`, and return its s3:// URI."""
        name = f"bucket-{uuid.uuid4().hex[:8]}"
        self.client.create_bucket(Bucket=name)
        if is_public:
            statement = {
                "Effect": "Allow",
                "Principal": {"AWS": ["*"]},
                "Action": ["s3:GetObject", "s3:ListBucket"],
                "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            }
            policy = {"Version": "2012-10-17", "Statement": [statement]}
            self.client.put_bucket_policy(Bucket=name, Policy=json.dumps(policy))
        return f"s3://{name}"

    def upload_directory(self, directory, prefix_uri):
        """Upload the files under the local `directory` to the s3:// URI `prefix_uri`, and return that URI."""
        bucket, _, key_prefix = prefix_uri.removeprefix("s3://").partition("/")

        def upload_file(path):
            key = f"{key_prefix}/{path.relative_to(directory).as_posix()}".lstrip("/")
            self.client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())

        with ThreadPoolExecutor(max_workers=8) as executor:
            list(executor.map(upload_file, (path for path in Path(directory).rglob("*") if path.is_file())))
        return prefix_uri


def _create_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1 and its key, under MinIO's names, and return its path."""
    directory.mkdir()
    certificate_file = str(directory / "public.crt")
    options = "-x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=fmlp-test"
    output_options = ["-keyout", str(directory / "private.key"), "-out", certificate_file]
    command = ["openssl", "req", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1", *output_options]
    subprocess.run(command, check=True, capture_output=True)
    return certificate_file


@contextmanager
def serve_s3(directory, certificate_directory=None):
    """Start a server that stores its data in `directory`, and yield its `S3Server`.

    With `certificate_directory`, which is created, the server uses TLS. That requires MinIO.
    """
    port = find_free_port()
    certificate_file = _create_certificate(certificate_directory) if certificate_directory else None
    if HAS_MINIO:
        command = ["minio", "server", str(directory), "--address", f"127.0.0.1:{port}", "--quiet"]
        command += ["--certs-dir", str(certificate_directory)] if certificate_file else []
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    environment = os.environ | {
        "MINIO_ROOT_USER": ACCESS_KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET_ACCESS_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        server = S3Server(port, certificate_file)
        retry_until_ready = tenacity.Retrying(
            stop=tenacity.stop_after_delay(STARTUP_TIMEOUT_SECONDS), wait=tenacity.wait_fixed(0.1), reraise=True
        )
        retry_until_ready(server.client.list_buckets)
        yield server
    finally:
        process.kill()
        process.wait()
