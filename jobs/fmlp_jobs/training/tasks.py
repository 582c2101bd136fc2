"""One fitting task, as any worker runs it."""

import os
import socket
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from fmlp_core.evaluation.splits import LabeledDataset

Task = Callable[[LabeledDataset], Any]

# The default protocol has about 40 tasks, and starting a worker takes longer than running two of them.
MAX_WORKER_COUNT = 20


class TaskCompletion(NamedTuple):
    """A task's result, and the process that computed it."""

    task_index: int
    result: Any
    host: str
    pid: int


def run_task(task_index: int, task: Task, dataset: LabeledDataset) -> TaskCompletion:
    """Call `task` with `dataset` on one thread, so that its result is independent of the number of workers."""
    with _create_threadpool_controller().limit(limits=1):
        return TaskCompletion(task_index, task(dataset), socket.gethostname(), os.getpid())


@cache
def _create_threadpool_controller() -> ThreadpoolController:
    """Return a cached controller, because inspecting the loaded libraries takes longer than some fits."""
    return ThreadpoolController()
