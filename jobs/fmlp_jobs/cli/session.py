"""The process-wide behavior of the `fmlp` command: console output, signal handling and exit statuses."""

import atexit
import gc
import logging
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from fmlp_jobs.errors import FmlpError
from fmlp_jobs.runtime.progress import progress_logger

INTERRUPTED_EXIT_STATUS = 128 + signal.SIGINT
_INTERRUPTED_MESSAGE = "Stopped. Completed work is saved; rerun the command to resume."


class _ConsoleHandler(logging.Handler):
    """Writes progress messages to stderr, and all other messages to stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        # `logging.StreamHandler` binds its stream once, but the progress bar replaces both streams while it is shown.
        stream = sys.stderr if record.name == progress_logger.name else sys.stdout
        print(self.format(record), file=stream, flush=True)


@contextmanager
def _log_to_console() -> Iterator[None]:
    package_logger = logging.getLogger("fmlp_jobs")
    previous_level, previous_propagate = package_logger.level, package_logger.propagate
    handler = _ConsoleHandler()
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False  # a root handler installed by a library would duplicate each message
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


def _describe_error(error: Exception) -> str:
    if isinstance(error, FmlpError):
        return str(error)
    last_line = str(error).strip().rpartition("\n")[2]  # Ray prefixes the message with the worker's traceback
    return f"{type(error).__name__}: {last_line}. Add --verbose for the traceback."


def _skip_final_garbage_collection() -> None:
    """Save 0.4 s at exit, unless torch has loaded triton, which prints each uncollected object as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def open_cli_session(verbose: bool) -> Iterator[None]:
    """Print fmlp's log messages, treat SIGTERM as Ctrl-C, and convert an exception to a message and an exit status.

    Args:
        verbose: Also print the Python warnings of libraries, and the traceback of an exception.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(_skip_final_garbage_collection)
    try:
        with _log_to_console(), warnings.catch_warnings(action=None if verbose else "ignore"):
            yield
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or _INTERRUPTED_MESSAGE, file=sys.stderr)
        sys.exit(INTERRUPTED_EXIT_STATUS)
    except Exception as error:
        if verbose:
            traceback.print_exc()
        print(f"Error: {_describe_error(error)}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, FmlpError) else FmlpError.exit_status)
