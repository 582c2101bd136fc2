"""Suppressing Ray's console messages, without affecting the host program's logging or warnings."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fmlp_jobs.cluster.environment import override_environment
from fmlp_jobs.cluster.ray_internals import suppress_raylet_messages

_NATIVE_LOG_LEVEL_VARIABLE = "RAY_BACKEND_LOG_LEVEL"
_STDERR_DESCRIPTOR = 2


@contextmanager
def silence_ray_logs() -> Iterator[None]:
    """Silence the `ray` loggers and the raylet's messages, and restore them on exit."""

    def is_host_record(record: logging.LogRecord) -> bool:
        """Accept the host program's records, because it may have attached one of its own handlers to `ray`."""
        return record.name.partition(".")[0] != "ray"

    with ExitStack() as stack:
        # A level on the `ray` logger would not suffice, because several of Ray's modules set their own.
        for handler in logging.getLogger("ray").handlers:
            handler.addFilter(is_host_record)
            stack.callback(handler.removeFilter, is_host_record)

        # `ray.data` does not propagate. Ray Data replaces its handlers and its level on import and for each dataset,
        # with the level from this variable or else DEBUG.
        data_logger = logging.getLogger("ray.data")
        stack.callback(data_logger.setLevel, data_logger.level or logging.DEBUG)
        stack.enter_context(override_environment({"RAY_DATA_LOG_LEVEL": "CRITICAL"}))
        data_logger.setLevel(logging.CRITICAL)

        stack.enter_context(suppress_raylet_messages())
        yield


@contextmanager
def silence_native_logs() -> Iterator[None]:
    """Limit Ray's C++ components that start within the block to fatal messages.

    Each component prints `RAY_BACKEND_LOG_LEVEL` to stderr before applying it. Therefore stderr is buffered within the
    block, and is flushed on exit without those lines.
    """
    with (
        override_environment({_NATIVE_LOG_LEVEL_VARIABLE: "fatal"}),
        tempfile.TemporaryFile() as buffer,
        os.fdopen(os.dup(_STDERR_DESCRIPTOR), "wb") as original_stderr,
    ):
        os.dup2(buffer.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original_stderr.fileno(), _STDERR_DESCRIPTOR)
            buffer.seek(0)
            original_stderr.writelines(line for line in buffer if _NATIVE_LOG_LEVEL_VARIABLE.encode() not in line)
