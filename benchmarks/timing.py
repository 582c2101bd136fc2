"""Measure the wall time and peak memory of a process tree."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

MAX_SAMPLING_INTERVAL_SECONDS = 2


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int  # proportional set size of the process tree, so shared pages count once
    output: str  # stdout and stderr


def kill_process_tree(root: psutil.Process) -> None:
    for process in (*root.children(recursive=True), root):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def time_command(
    command: Sequence[object], environment: Mapping[str, str] | None = None, timeout_seconds: float | None = None
) -> Timing:
    """Run `command` with `environment` merged into `os.environ`, in the directory `environment["PWD"]` if set.

    Raises:
        RuntimeError: The command failed, or ran longer than `timeout_seconds`.
    """
    memory_samples, exit_event = [0], threading.Event()

    def sample_memory(root: psutil.Process) -> None:
        # The sampling interval increases, because each sample takes CPU time from the measured command.
        while not exit_event.wait(min(MAX_SAMPLING_INTERVAL_SECONDS, 0.1 * len(memory_samples))):
            with suppress(psutil.Error):
                processes = (root, *root.children(recursive=True))
                memory_samples.append(sum(process.memory_full_info().pss for process in processes))

    with tempfile.TemporaryFile("w+") as log_file:
        start_time = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)),
            env={**os.environ, **(environment or {})},
            cwd=(environment or {}).get("PWD"),
            stdout=log_file,
            stderr=subprocess.STDOUT,
        )
        threading.Thread(target=sample_memory, args=(process,), daemon=True).start()
        try:
            exit_status = process.wait(timeout_seconds)
            failure_reason = exit_status and f"exited with status {exit_status}"
        except psutil.TimeoutExpired:
            kill_process_tree(process)
            failure_reason = f"timed out after {timeout_seconds:.0f} s"
        seconds = time.perf_counter() - start_time
        exit_event.set()
        log_file.seek(0)
        output = log_file.read()
    if failure_reason:
        raise RuntimeError(f"The command {failure_reason}.\n{' '.join(map(str, command))}\n{output[-4000:]}")
    return Timing(seconds, max(memory_samples), output)
