"""Progress reporting: a progress bar if stderr is a terminal, else periodic log messages."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta

LOG_INTERVAL_SECONDS = 15
BAR_REFRESHES_PER_SECOND = 4

# For transient state, such as progress and waiting. The CLI writes it to stderr, and all other messages to stdout.
progress_logger = logging.getLogger("fmlp_jobs.progress")

type AdvanceCallback = Callable[[int], None]


@dataclass
class _ProgressState:
    total_count: int
    unit: str
    start_time: float
    completed_count: int = 0

    def format_summary(self) -> str:
        """Return the counts, the rate and the estimated remaining time."""
        rate = self.completed_count / max(time.monotonic() - self.start_time, 1e-9)
        remaining_count = max(self.total_count - self.completed_count, 0)
        remaining_time = timedelta(seconds=round(remaining_count / rate)) if rate else "?"
        rate_text = f"{1 / rate:,.1f} s each" if 0 < rate < 1 else f"{rate:,.1f} {self.unit}/s"
        return f"{self.completed_count:,}/{self.total_count:,} {self.unit}, {rate_text}, {remaining_time} left"


def track_progress(title: str, total: int, unit: str) -> AbstractContextManager[AdvanceCallback]:
    """Report progress for the duration of a `with` block, if `progress_logger` is enabled for INFO.

    Args:
        title: The activity, such as "Extracting".
        total: The number of units of work.
        unit: The plural name of a unit, such as "images".

    Returns:
        A context manager that yields a function to call with the number of newly completed units.
    """
    state = _ProgressState(total, unit, start_time=time.monotonic())
    if sys.stderr.isatty() and progress_logger.isEnabledFor(logging.INFO):
        return _show_progress_bar(title, state)
    return _log_progress(title, state)


@contextmanager
def _log_progress(title: str, state: _ProgressState) -> Iterator[AdvanceCallback]:
    last_log_time = state.start_time

    def advance(count: int) -> None:
        nonlocal last_log_time
        state.completed_count += count
        if count and time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            progress_logger.info("%s: %s", title, state.format_summary())

    yield advance


@contextmanager
def _show_progress_bar(title: str, state: _ProgressState) -> Iterator[AdvanceCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = ("{task.description}", BarColumn(), "{task.fields[summary]}")
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=BAR_REFRESHES_PER_SECOND
    ) as progress_bar:
        task_id = progress_bar.add_task(title, total=state.total_count, summary="starting")

        def advance(count: int) -> None:
            state.completed_count += count
            progress_bar.update(task_id, advance=count, summary=state.format_summary())

        yield advance
