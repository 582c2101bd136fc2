"""The lock on an output directory, with local and remote holders."""

import json
import pickle
import subprocess
import sys
import time
from unittest import mock

import pytest

from fmlp_jobs import JobError, UsageError
from fmlp_jobs.storage import lock, resolve_location
from fmlp_jobs.storage.formats import serialize_json
from fmlp_jobs.storage.lock import Lease, LockHolder, get_lock_status
from tests.support.proxy import serve_fault_proxy

HOLDER_SCRIPT = """
import sys, time
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.lock import Lease
with Lease(resolve_location(sys.argv[1]), "first").acquire():
    print("acquired", flush=True)
    time.sleep(120)
"""


@pytest.fixture
def output_directory(output_uri):
    return resolve_location(output_uri)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    monkeypatch.setattr(lock, "RENEWAL_INTERVAL_SECONDS", 0.1)


def write_remote_lock_file(output_directory, run_id, clock_skew_seconds=0):
    holder = LockHolder(
        run=run_id,
        host="remote",
        pid=1,
        process_space="remote",
        process_start=0,
        renewed=time.time() + clock_skew_seconds,
    )
    (output_directory / "lock.json").write(serialize_json(holder))


def test_lock_file_has_keys_of_format_1(output_directory):
    with Lease(output_directory, "first").acquire():
        content = json.loads((output_directory / "lock.json").read())
    assert list(content) == ["run", "host", "pid", "process_space", "process_start", "renewed", "format"]


def test_local_holder_blocks_acquisition_until_killed(output_uri, output_directory):
    with subprocess.Popen([sys.executable, "-c", HOLDER_SCRIPT, output_uri], stdout=subprocess.PIPE) as holder_process:
        try:
            holder_process.stdout.readline()
            with (
                pytest.raises(JobError, match=f"process {holder_process.pid}"),
                Lease(output_directory, "second").acquire(),
            ):
                pass
        finally:
            holder_process.kill()
    assert get_lock_status(output_directory).alive is False

    forbid_sleep = mock.patch.object(time, "sleep", side_effect=AssertionError("acquire() waited for a dead holder"))
    with forbid_sleep, Lease(output_directory, "third").acquire():
        assert get_lock_status(output_directory).run == "third"
    assert get_lock_status(output_directory) is None


def test_remote_holder_blocks_acquisition_while_renewing(output_directory, short_lease):
    with mock.patch.object(lock, "_get_pid_namespace_id", return_value="remote"):
        remote_lease = Lease(output_directory, "first")
    with (
        remote_lease.acquire(),
        pytest.raises(JobError, match="Run first"),
        Lease(output_directory, "second").acquire(),
    ):
        pass


@pytest.mark.parametrize("clock_skew_seconds", [-1000, 0, 1000])
def test_unrenewed_remote_lease_expires_despite_clock_skew(output_directory, short_lease, clock_skew_seconds):
    write_remote_lock_file(output_directory, "first", clock_skew_seconds)
    with Lease(output_directory, "second").acquire():
        assert get_lock_status(output_directory).run == "second"


@pytest.mark.parametrize("content", [b"", b'{"run": "fir', b"\0" * 200, b"{}", b'{"run": 1, "format": 1}'])
def test_damaged_lock_file_is_replaced(tmp_path, short_lease, content):
    output_directory = resolve_location(str(tmp_path))
    (output_directory / "lock.json").write(content)
    assert get_lock_status(output_directory) is None
    with Lease(output_directory, "second").acquire():
        assert get_lock_status(output_directory).run == "second"


@pytest.fixture
def expire_leases(monkeypatch):
    """Disable the renewal thread, as if the process were suspended, and return a function that expires every lease."""
    monkeypatch.setattr(Lease, "_renew_periodically", lambda self, stop_event: None)
    real_time = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: real_time() + lock.LEASE_SECONDS)


@pytest.mark.parametrize("is_on_worker", [False, True], ids=["driver", "worker"])
def test_stalled_holder_cannot_write_after_a_takeover(output_directory, expire_leases, is_on_worker):
    with Lease(output_directory, "first").acquire() as fenced_directory:
        file = fenced_directory / "models" / "current.json"
        if is_on_worker:
            file = pickle.loads(pickle.dumps(file))
        file.write(b"before the stall")
        version = file.get_version()
        expire_leases()
        write_remote_lock_file(output_directory, "second")

        staging_directory = output_directory / ".staging"
        for modify_file in (
            lambda: file.write(b"stale"),
            lambda: file.write_if_version(b"stale", version, staging_directory),
            file.delete,
        ):
            with pytest.raises(JobError, match="took over"):
                modify_file()
    assert file.read() == b"before the stall"
    assert get_lock_status(output_directory).run == "second"


def test_stall_between_verification_and_write_overwrites_nothing(output_directory, expire_leases):
    lease = Lease(output_directory, "first")
    verify_held = lease.verify_held

    def verify_then_stall():
        verify_held()
        expire_leases()
        write_remote_lock_file(output_directory, "second")
        (output_directory / "current.json").write(b"second")

    with (
        lease.acquire() as fenced_directory,
        mock.patch.object(lease, "verify_held", verify_then_stall),
        pytest.raises(JobError, match="took over"),
    ):
        (fenced_directory / "current.json").write(b"first")
    assert (output_directory / "current.json").read() == b"second"


def test_expired_lease_is_renewed_if_no_run_took_over(output_directory, expire_leases):
    with Lease(output_directory, "first").acquire() as fenced_directory:
        lock_content = (output_directory / "lock.json").read()
        expire_leases()
        (fenced_directory / "file").write(b"after the stall")
        assert (output_directory / "lock.json").read() != lock_content
    assert (output_directory / "file").read() == b"after the stall"
    with pytest.raises(JobError):
        (fenced_directory / "file").write(b"after the release")


@pytest.mark.parametrize("ignored_header", ["If-Match", "If-None-Match"])
def test_store_that_ignores_conditional_headers_is_rejected(bucket_uri, s3_server, monkeypatch, ignored_header):
    def select_header_fault(headers):
        return "IgnoreConditions" if ignored_header in headers else None

    with serve_fault_proxy(s3_server, check_headers=select_header_fault) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        output_directory = resolve_location(f"{bucket_uri}/out")
        with pytest.raises(UsageError, match="ignores If-Match"), Lease(output_directory, "first").acquire():
            pass
        assert not list(output_directory.walk())


def test_holder_detects_takeover_and_keeps_new_lock_file(output_directory, short_lease):
    lease = Lease(output_directory, "first")
    with lease.acquire():
        for _ in range(50):  # a renewal in progress may overwrite the unconditional write
            write_remote_lock_file(output_directory, "second")
            time.sleep(0.15)
            if lease.is_lost:
                break
        with pytest.raises(JobError, match="took over"):
            lease.verify_held()
    assert get_lock_status(output_directory).run == "second"
