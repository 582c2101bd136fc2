"""The state of one run of a command: its output directory, lock, resources and record."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from types import TracebackType

from fmlp_jobs.config import Config
from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.runtime.outcome import RunOutcome
from fmlp_jobs.runtime.ownership import has_results, require_no_foreign_files
from fmlp_jobs.runtime.record import RunRecord, write_run_record
from fmlp_jobs.storage import ConflictError, Location, describe_os_error, resolve_location, retry_on_conflict
from fmlp_jobs.storage.lock import Lease, translate_write_errors
from fmlp_jobs.storage.write_guards import SnapshotGuard

RECORDED_PACKAGES = ("fmlp", "ray", "torch", "onnxruntime", "scikit-learn")

# The commands that take no lock, but derive files in these directories from the tables that a run may be updating.
_REPORTING_COMMANDS = ("report", "review", "evaluate")
_REPORT_DIRECTORY_NAMES = ("reports", "targets")


class RunContext:
    """The second argument of every command function. Create it with `run_command` or `open_run`.

    Attributes:
        id: The run's unique id.
        output_directory: The location of OUT. Once the lock is acquired, every write under it verifies the lease.
        record: The run record. It is written when the lock is acquired and again when the run ends.
        resources: Context managers that are exited when the run ends, such as the connection to Ray.
        verbose: True if Ray's log messages are shown.
    """

    def __init__(self, config: Config, resources: ExitStack) -> None:
        start_time = datetime.now(UTC)
        self.id = _generate_run_id(start_time)
        self.output_directory = resolve_location(config.out)
        self.record = RunRecord(
            id=self.id,
            command=config.command,
            outcome=RunOutcome.RUNNING,
            started=_format_timestamp(start_time),
            config=config.model_dump(mode="json"),
            versions={package: _get_installed_version(package) for package in RECORDED_PACKAGES},
        )
        self.resources = resources
        self.verbose = config.verbose
        self._requires_lock = config.requires_lock and not config.is_dry_run
        self._has_lock = False

    def acquire_lock(self) -> None:
        """Lock the output directory until the run ends, and write the initial run record.

        Call it after validating the inputs and before reading the output directory. It does nothing in a dry run, in
        a command that takes no lock, or if the run already holds the lock.

        Raises:
            JobError: If another run holds the lock.
            UsageError: If the directory is not writable, or is not an OUT and has a file that would be overwritten.
        """
        if self._has_lock or not self._requires_lock:
            return
        with translate_write_errors(self.output_directory):
            require_no_foreign_files(self.output_directory, self.record.command)
        self.output_directory = self.resources.enter_context(Lease(self.output_directory, self.id).acquire())
        self._has_lock = True
        self.resources.push(self._finalize_record)
        self._write_record()

    def _prepare_without_lock(self) -> None:
        """Check OUT for foreign files. For `_REPORTING_COMMANDS`, also guard writes and store the record on exit."""
        require_no_foreign_files(self.output_directory, self.record.command)
        if self.record.command in _REPORTING_COMMANDS:
            guard = SnapshotGuard(self.output_directory, _REPORT_DIRECTORY_NAMES)
            self.output_directory = self.output_directory.with_guard(guard)
            self.resources.push(self._finalize_record)

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Add the duration of the `with` block to `record.seconds[name]`."""
        start_time = time.perf_counter()
        try:
            yield
        finally:
            elapsed_seconds = time.perf_counter() - start_time
            self.record.seconds[name] = round(self.record.seconds.get(name, 0) + elapsed_seconds, 3)

    def _finalize_record(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Write the record with its outcome. This is an `ExitStack` callback that runs before the lock is released."""
        if isinstance(error, ConflictError) and not self._has_lock:  # `run_command` repeats the command
            return
        self.record.ended = _format_timestamp(datetime.now(UTC))
        if error is None:
            self.record.outcome = RunOutcome.DONE
            self._write_record()
            return
        self.record.outcome = RunOutcome.STOPPED if isinstance(error, KeyboardInterrupt) else RunOutcome.FAILED
        self.record.error = str(error)
        with suppress(OSError):  # a second failure must not mask `error`
            self._write_record()

    def _write_record(self) -> None:
        # No other run writes this file, so it is not fenced: a run that has lost the lock records its failure.
        write_run_record(self.output_directory.with_guard(None), self.record)


def run_command[CommandConfig: Config](
    config: CommandConfig, command_function: Callable[[CommandConfig, RunContext], object]
) -> RunRecord:
    """Call `command_function(config, run)` in a new run, as `open_run` describes, and return the run's record.

    A command that takes no lock is repeated if a concurrent run changes a file that it is reading or would replace.
    """

    def execute_command() -> RunRecord:
        with _create_run(config) as run:
            command_function(config, run)
        return run.record

    with _translate_storage_errors():
        return execute_command() if config.requires_lock else retry_on_conflict(execute_command)


@contextmanager
def open_run(config: Config) -> Iterator[RunContext]:
    """Yield the context of a new run, and release its resources and lock on exit.

    A command that creates its output directory calls `acquire_lock` itself, so that invalid inputs create nothing.
    For every other command that requires the lock, it is acquired here.

    Raises:
        UsageError: If the command requires existing results and `config.out` contains none.
        JobError: If the `with` block raises `OSError`.
    """
    with _translate_storage_errors(), _create_run(config) as run:
        yield run


@contextmanager
def _create_run(config: Config) -> Iterator[RunContext]:
    with ExitStack() as resources:
        run = RunContext(config, resources)
        if not config.creates_output_directory:
            _require_existing_results(run.output_directory)
            run.acquire_lock()
        if not config.requires_lock:
            run._prepare_without_lock()
        yield run


@contextmanager
def _translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        raise JobError(f"This run stopped: {describe_os_error(error)}. Wait for the other run to finish.") from error
    except OSError as error:
        raise JobError(
            f"Storage failed: {describe_os_error(error)}. Completed work is saved; fix the cause and rerun the command."
        ) from error


def _require_existing_results(output_directory: Location) -> None:
    try:
        is_empty = not has_results(output_directory)
    except OSError as error:
        raise UsageError(f"Cannot read {output_directory}: {describe_os_error(error)}.") from error
    if is_empty:
        raise UsageError(
            f"{output_directory} contains no results. "
            f"Check the path, or create them with: fmlp extract SOURCE {output_directory}"
        )


def _generate_run_id(start_time: datetime) -> str:
    milliseconds = start_time.microsecond // 1000
    return f"{start_time:%Y%m%dT%H%M%S}.{milliseconds:03d}-{secrets.token_hex(2)}"


def _format_timestamp(timestamp: datetime) -> str:
    return timestamp.isoformat(timespec="seconds")


def _get_installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # a submitted job has fmlp's source files but no package metadata
        return None
