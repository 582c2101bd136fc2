"""Exceptions that a user can act on. Each message names the cause and the remedy."""


class FmlpError(Exception):
    """The base class of expected failures. `exit_status` is the exit status of the `fmlp` command."""

    exit_status = 1


class JobError(FmlpError):
    """The options and inputs are valid, but the job could not complete."""


class UsageError(FmlpError):
    """An option or an input is invalid, so retrying the job cannot succeed."""

    exit_status = 2


class AlertError(FmlpError):
    """The job completed and wrote its results, but a condition of `--fail-on` holds."""

    exit_status = 3
