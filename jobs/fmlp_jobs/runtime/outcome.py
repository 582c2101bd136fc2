"""The outcome of a run. It is separate from `record`, which imports the result models that use it."""

from enum import StrEnum


class RunOutcome(StrEnum):
    """The values of `outcome` in a run record and in `fmlp status`."""

    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"  # by SIGINT or SIGTERM
    KILLED = "killed"  # never stored: `fmlp status` reports it for a RUNNING record whose run no longer holds the lock
