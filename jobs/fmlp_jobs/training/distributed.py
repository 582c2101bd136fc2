"""Execution of many small, independent fitting tasks: on Ray Train, or in local processes where that is faster."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import joblib
from joblib.externals.loky import BrokenProcessPool

from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_jobs.cluster.detection import has_external_cluster
from fmlp_jobs.errors import JobError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.train import TrainingWorker
from fmlp_jobs.training.tasks import MAX_WORKER_COUNT, Task, TaskCompletion, run_task

RAY_TRAINER, LOCAL_TRAINER = "ray.train.v2.api.data_parallel_trainer.DataParallelTrainer", "joblib.Parallel"

# Above this product of lesion count and task count, Ray Train's fault tolerance justifies its 15 s startup time.
_MAX_LOCAL_LESIONS_TIMES_TASKS = 1_000_000
_MIN_TASKS_PER_LOCAL_WORKER = 4
_MAX_IN_PROCESS_TASKS = 16  # a worker's imports take about as long as 8 tasks


class Execution(NamedTuple):
    """The class that ran the tasks, and its workers."""

    trainer: str
    workers: list[TrainingWorker]


def run_tasks(run: RunContext, dataset: LabeledDataset, tasks: Sequence[Task]) -> tuple[list[Any], Execution]:
    """Call each of `tasks`, which must seed its own random numbers, with `dataset`.

    Ray Train runs them if there is an external cluster or the work exceeds `_MAX_LOCAL_LESIONS_TIMES_TASKS`.

    Returns:
        The results in the order of `tasks`, and how they were computed.
    """
    uses_ray = has_external_cluster(run) or len(dataset.labels) * len(tasks) > _MAX_LOCAL_LESIONS_TIMES_TASKS
    completions: dict[int, TaskCompletion] = {}
    with run.time_stage("train"), track_progress("Training", len(tasks), "splits") as advance_progress:

        def record_completion(completion: TaskCompletion) -> None:
            advance_progress(int(completion.task_index not in completions))
            completions[completion.task_index] = completion

        if uses_ray:
            from fmlp_jobs.training.ray_tasks import run_tasks_on_ray

            run_tasks_on_ray(run, dataset, tasks, record_completion)
        else:
            _run_tasks_locally(dataset, tasks, record_completion)

    ordered_completions = [completions[task_index] for task_index in range(len(tasks))]
    task_counts = Counter((completion.host, completion.pid) for completion in ordered_completions)
    workers = [
        TrainingWorker(rank=rank, host=host, pid=pid, tasks=task_count)
        for rank, ((host, pid), task_count) in enumerate(task_counts.items())
    ]
    results = [completion.result for completion in ordered_completions]
    return results, Execution(RAY_TRAINER if uses_ray else LOCAL_TRAINER, workers)


def _run_tasks_locally(
    dataset: LabeledDataset, tasks: Sequence[Task], on_completion: Callable[[TaskCompletion], None]
) -> None:
    worker_count = min(joblib.cpu_count(), len(tasks) // _MIN_TASKS_PER_LOCAL_WORKER, MAX_WORKER_COUNT)
    # With one job, joblib runs the tasks in this process.
    parallel = joblib.Parallel(
        n_jobs=worker_count if len(tasks) > _MAX_IN_PROCESS_TASKS else 1, batch_size=1, return_as="generator_unordered"
    )
    try:
        for completion in parallel(
            joblib.delayed(run_task)(*indexed_task, dataset) for indexed_task in enumerate(tasks)
        ):
            on_completion(completion)
    except BrokenProcessPool as error:
        raise JobError("Training failed: a worker was killed, probably for lack of memory. Run it again.") from error
