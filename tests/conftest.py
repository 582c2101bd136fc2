"""The environment and fixtures that all tests share."""

import logging
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.loopback import create_loopback_environment
from tests.support.paths import REPOSITORY_ROOT

_home_directory = tempfile.TemporaryDirectory(prefix="fmlp-home-")
os.environ.update(create_loopback_environment(Path(_home_directory.name)))
for _variable in ("RAY_ADDRESS", "AWS_PROFILE", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
    os.environ.pop(_variable, None)

# A shell's background jobs ignore SIGINT, and the subprocesses of the tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

logging.getLogger("fmlp_jobs").setLevel(logging.INFO)  # so that `caplog` captures the summary

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of ISIC images, masks and labels, which are not in the repository."""
    directory = Path(os.environ.get("FMLP_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"the data directory {directory} does not exist; set FMLP_DATA")
    return directory


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.support.s3 import serve_s3

    with serve_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket_uri(s3_server, monkeypatch):
    """The s3:// URI of a new bucket. The AWS environment variables are set to use its server."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.create_bucket()


@pytest.fixture(params=["local", "s3"])
def output_uri(request, tmp_path):
    """The URI of an output directory that does not exist yet, on each storage backend."""
    return str(tmp_path / "out") if request.param == "local" else f"{request.getfixturevalue('bucket_uri')}/out"


@pytest.fixture
def restore_sigterm_handler():
    """Undo the signal handler that the CLI installs, for tests that run it in this process."""
    previous_handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, previous_handler)


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """One run of `fmlp demo`, which the end-to-end tests share because training is slow."""
    from tests.support.demo import run_demo_offline

    return run_demo_offline(tmp_path_factory.mktemp("home"))
