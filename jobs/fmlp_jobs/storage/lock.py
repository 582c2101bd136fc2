"""The lock that allows one writer per output directory: a lease in `lock.json` that its holder renews.

A holder on the same host is alive while its process runs. A holder on another host is alive while it renews the lease.
A holder whose lease has expired, after an outage or a stall, continues if no other run has replaced `lock.json`.
"""

import errno
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel, Field

from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.storage import (
    ConflictError,
    CorruptFileError,
    ForeignFileError,
    Location,
    describe_os_error,
    get_staging_directory,
)
from fmlp_jobs.storage.formats import parse_document, serialize_json
from fmlp_jobs.storage.write_guards import LeaseFence

LOCK_FILE_NAME = "lock.json"
LEASE_SECONDS = 45.0
RENEWAL_INTERVAL_SECONDS = 5.0
_POLLS_PER_RENEWAL = 5
_MAX_CONSECUTIVE_RENEWALS = 5
_UNMATCHED_VERSION = f'"{"0" * 32}"'  # a well-formed ETag that no file has
_START_TIME_TOLERANCE_SECONDS = 2


class _HolderIdentity(BaseModel, defer_build=True, frozen=True):
    run: str = Field(description="Id of the run that holds the lock.")
    host: str = Field(description="Host name of its driver process.")
    pid: int = Field(description="Process id of its driver process.")


class LockStatus(_HolderIdentity, frozen=True):
    """The lock as `fmlp status` reports it."""

    alive: bool = Field(description="False if the holder has exited or its lease has expired; the lock is then free.")


class LockHolder(_HolderIdentity, frozen=True):
    """The content of `lock.json`."""

    process_space: str = Field(description="Id of the PID namespace in which `pid` is valid.")
    process_start: float = Field(description="Start time of the process, in seconds since boot.")
    renewed: float = Field(description="Unix time of the latest renewal, by the holder's clock.")

    @property
    def expiry_time(self) -> float:
        """The Unix time at which the lease expires unless it is renewed."""
        return self.renewed + LEASE_SECONDS


def _get_pid_namespace_id() -> str:
    """Return the id of this process's PID namespace. Containers may share a host name, so it is insufficient."""
    namespace_link = Path("/proc/self/ns/pid")
    if not namespace_link.exists():
        return socket.gethostname()
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot_id} {namespace_link.readlink()}"


def _get_process_start_time(process: psutil.Process) -> float:
    """Return the start time of `process` in seconds since boot, which detects PID reuse despite clock changes."""
    return process.create_time() - psutil.boot_time()


def _is_local(holder: LockHolder) -> bool:
    return holder.process_space == _get_pid_namespace_id()


def _is_process_running(holder: LockHolder) -> bool:
    """Return True if the process of `holder`, which must be in this PID namespace, is running."""
    try:
        process = psutil.Process(holder.pid)
        is_same_process = abs(_get_process_start_time(process) - holder.process_start) < _START_TIME_TOLERANCE_SECONDS
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _read_lock_file(lock_file: Location) -> tuple[LockHolder | None, str | None]:
    """Return the holder and version of `lock_file`. Both are None if it is absent; the holder is None if corrupt."""
    try:
        data, version = lock_file.read_versioned()
    except FileNotFoundError:
        return None, None
    try:
        return parse_document(data, lock_file, LockHolder), version
    except (CorruptFileError, ForeignFileError):
        return None, version


def get_lock_status(output_directory: Location) -> LockStatus | None:
    """Return the status of the lock on `output_directory` without waiting, or None if no lock file names a run."""
    holder, _ = _read_lock_file(output_directory / LOCK_FILE_NAME)
    if holder is None:
        return None
    is_alive = _is_process_running(holder) if _is_local(holder) else time.time() < holder.expiry_time
    return LockStatus(run=holder.run, host=holder.host, pid=holder.pid, alive=is_alive)


def _wait_for_lock_change(lock_file: Location, version: str, expiry_time: float) -> str | None:
    """Poll `lock_file` until it differs from `version` or the Unix time `expiry_time`, and return its version."""
    # Clocks on two hosts may differ, so even a lease that appears expired is polled for two renewal intervals.
    min_seconds = 2 * RENEWAL_INTERVAL_SECONDS
    deadline = time.monotonic() + min(max(expiry_time - time.time(), min_seconds), LEASE_SECONDS)
    latest_version: str | None = version
    while latest_version == version and time.monotonic() < deadline:
        time.sleep(RENEWAL_INTERVAL_SECONDS / _POLLS_PER_RENEWAL)
        request_time = time.monotonic()
        latest_version = lock_file.get_version()
        if time.monotonic() - request_time > min_seconds:  # an outage, during which the holder could not renew
            deadline = max(deadline, time.monotonic() + min_seconds)
    return latest_version


def _create_lost_lock_error(output_directory: Location) -> JobError:
    return JobError(
        f"This run stopped writing to {output_directory}, because another run took over its lock or {LOCK_FILE_NAME} "
        "was modified. Rerun the command when no other run is active."
    )


def _verify_lock_holder(output_directory: Location, run_id: str) -> None:
    """Raise `JobError` unless the lock file names the run `run_id`."""
    holder, _ = _read_lock_file(output_directory / LOCK_FILE_NAME)
    if holder is None or holder.run != run_id:
        raise _create_lost_lock_error(output_directory)


class _LeaseVerifier:
    """Calls `lease.verify_held`. A pickled copy, on a Ray worker, cannot renew the lease and reads the lock file."""

    def __init__(self, lease: "Lease") -> None:
        self._lease = lease

    def __call__(self) -> None:
        self._lease.verify_held()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_verify_lock_holder, self._lease.output_directory, self._lease.run_id)


class Lease:
    """The lock on `output_directory` for the run `run_id`.

    Attributes:
        is_lost: True once the lock is released, or a renewal has found the lock file replaced or deleted.
    """

    def __init__(self, output_directory: Location, run_id: str) -> None:
        self.output_directory = output_directory
        self.run_id = run_id
        self.is_lost = False
        self._lock_file = output_directory / LOCK_FILE_NAME
        self._lock_file_version: str | None = None
        self._renewal_lock = threading.Lock()
        self._renewal_times = (0.0, 0.0)  # by `time.time` and `time.monotonic`, at the start of the last renewal
        self._holder = LockHolder(
            run=run_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            process_space=_get_pid_namespace_id(),
            process_start=_get_process_start_time(psutil.Process()),
            renewed=time.time(),
        )

    @contextmanager
    def acquire(self) -> Iterator[Location]:
        """Hold the lock for the duration of the `with` block, renewing it in a background thread.

        Yields:
            The output directory with a `LeaseFence`, so that every write under it requires the lease.

        Raises:
            JobError: If a live run holds the lock, or the disk is full.
            UsageError: If the output directory is not writable, or its store ignores conditions on writes.
        """
        with translate_write_errors(self.output_directory):
            self._lock_file_version = self._wait_until_available()
            self._write_lock_file()
        stop_event = threading.Event()
        renewal_thread = threading.Thread(target=self._renew_periodically, args=(stop_event,), daemon=True)
        renewal_thread.start()
        try:
            self._require_conditional_writes()
            yield self.output_directory.with_guard(LeaseFence(self.output_directory, _LeaseVerifier(self)))
        finally:
            stop_event.set()
            renewal_thread.join()
            with suppress(OSError, JobError):  # a lock file that cannot be deleted expires
                if self._read_own_version() is not None:
                    self._lock_file.with_guard(LeaseFence(self.output_directory, self.verify_held)).delete()
            self.is_lost = True

    def verify_held(self) -> None:
        """Raise `JobError` if the lock is lost. If over half of the lease has elapsed, it is renewed first."""
        for _ in range(_MAX_CONSECUTIVE_RENEWALS):  # after an outage, a successful renewal may already be stale
            if self.is_lost:
                raise _create_lost_lock_error(self.output_directory)
            if self._get_age_seconds() <= LEASE_SECONDS / 2:
                return
            self._renew()
        raise OSError(errno.EIO, f"the lease in {self._lock_file} cannot be renewed in time")

    def _get_age_seconds(self) -> float:
        """Return the age of the lease. The wall clock can be set back, and the monotonic clock stops during suspend."""
        wall_time, monotonic_time = self._renewal_times
        return max(time.time() - wall_time, time.monotonic() - monotonic_time)

    def _wait_until_available(self) -> str | None:
        """Return the version of a stale lock file, or None if there is none. Raise `JobError` for a live holder."""
        holder, version = _read_lock_file(self._lock_file)
        if version is None:
            return None
        if holder and _is_local(holder):
            is_alive = _is_process_running(holder)
        else:
            latest_version = _wait_for_lock_change(self._lock_file, version, holder.expiry_time if holder else 0)
            if latest_version is None:
                return None
            is_alive = latest_version != version
        if is_alive:
            holder_name = f"Run {holder.run} (process {holder.pid} on {holder.host})" if holder else "Another run"
            raise JobError(
                f"{holder_name} is writing to {self.output_directory}. Wait for it to finish, or choose another OUT."
            )
        return version

    def _write_lock_file_if_version(self, expected_version: str | None) -> str:
        content = serialize_json(self._holder.model_copy(update={"renewed": time.time()}))
        return self._lock_file.write_if_version(content, expected_version, get_staging_directory(self.output_directory))

    def _require_conditional_writes(self) -> None:
        """Raise `UsageError` if the store accepts a write to the lock file whose precondition is false."""
        for mismatched_version in (None, _UNMATCHED_VERSION):
            with translate_write_errors(self.output_directory), suppress(ConflictError):
                self._write_lock_file_if_version(mismatched_version)
                raise UsageError(
                    f"The store of {self.output_directory} ignores If-Match or If-None-Match on writes, so concurrent "
                    "runs could overwrite each other's results. Put OUT on a store that supports both, or on a "
                    "file system; SOURCE may stay where it is."
                )

    def _write_lock_file(self) -> None:
        start_times = (time.time(), time.monotonic())
        self._lock_file_version = self._write_lock_file_if_version(self._lock_file_version)
        self._renewal_times = start_times

    def _renew(self) -> None:
        with self._renewal_lock:
            if self.is_lost:
                return
            try:
                self._write_lock_file()
            except ConflictError:
                # The conflicting write may be this run's previous renewal, if its response was lost.
                self._lock_file_version = self._read_own_version()
                self.is_lost = self._lock_file_version is None

    def _renew_periodically(self, stop_event: threading.Event) -> None:
        while not self.is_lost and not stop_event.wait(RENEWAL_INTERVAL_SECONDS):
            with suppress(OSError):  # `verify_held` raises the error if a write precedes a successful renewal
                self._renew()

    def _read_own_version(self) -> str | None:
        """Return the version of the lock file if it names this run, else None."""
        try:
            holder, version = _read_lock_file(self._lock_file)
        except UsageError:  # a newer release has written it
            return None
        return version if holder and holder.run == self.run_id else None


@contextmanager
def translate_write_errors(output_directory: Location) -> Iterator[None]:
    """Convert an `OSError` from a run's first accesses to `output_directory` to a `UsageError` or `JobError`."""
    try:
        yield
    except ConflictError as error:
        raise JobError(f"Another run has just locked {output_directory}. Wait for it to finish.") from error
    except OSError as error:
        error_class = JobError if error.errno == errno.ENOSPC else UsageError
        raise error_class(
            f"Cannot write to {output_directory}: {describe_os_error(error)}. Check the path and its permissions."
        ) from error
