"""The two implementations of `WriteGuard`: for a run that holds the lock, and for a command without the lock."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fmlp_jobs.storage import Location, get_staging_directory, retry_on_conflict


@dataclass(frozen=True)
class LeaseFence:
    """Fences every write of a run that holds the lock on `output_directory`.

    A write reads the file's version, verifies the lease, and then replaces only that version. Therefore a process
    that stalls after the verification cannot overwrite a file that the next lock holder has written.

    Attributes:
        output_directory: OUT, without a guard.
        verify_write_allowed: Raises `JobError` if the run no longer holds the lock.
    """

    output_directory: Location
    verify_write_allowed: Callable[[], None]

    def write_file(self, file: Location, data: bytes) -> None:
        staging_directory = get_staging_directory(self.output_directory)
        # While the lease is held, a conflict comes from a command that takes no lock, such as `fmlp report`.
        retry_on_conflict(lambda: file.write_if_version(data, file.get_version(), staging_directory))


class SnapshotGuard:
    """Prevents a command without the lock from replacing a file that is newer than the data that it has read.

    Args:
        output_directory: OUT, without a guard.
        directory_names: The subdirectories to guard. The constructor lists the versions of their files, and a write
            raises `ConflictError` if another process has changed the file since then.
    """

    def __init__(self, output_directory: Location, directory_names: Iterable[str]) -> None:
        self._staging_directory = get_staging_directory(output_directory)
        self._directories = [output_directory / name for name in directory_names]
        self._versions_by_uri = {
            entry.uri: entry.version for directory in self._directories for entry in directory.walk()
        }

    def verify_write_allowed(self) -> None:
        """Do nothing, because there is no lease to verify."""

    def write_file(self, file: Location, data: bytes) -> None:
        if any(directory.contains(file) for directory in self._directories):
            expected_version = self._versions_by_uri.get(file.uri)
            self._versions_by_uri[file.uri] = file.write_if_version(data, expected_version, self._staging_directory)
        else:
            file.with_guard(None).write(data)
