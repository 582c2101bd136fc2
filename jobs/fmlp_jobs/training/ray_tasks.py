"""Execution of fitting tasks as one Ray Train job, sharded by worker rank."""

from collections.abc import Callable, Sequence

import ray
import ray.train

from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_jobs.cluster.connection import get_cluster
from fmlp_jobs.cluster.ray_train import SendMessage, run_training_loop
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.training.tasks import MAX_WORKER_COUNT, Task, TaskCompletion, run_task


def run_tasks_on_ray(
    run: RunContext, dataset: LabeledDataset, tasks: Sequence[Task], on_completion: Callable[[TaskCompletion], None]
) -> None:
    """Run `tasks` on Ray Train's workers. After a worker failure, `on_completion` can receive a task twice."""
    cluster = get_cluster(run)
    cluster.require_cpu()
    # On a shared cluster, CPUs that other jobs have reserved would leave the worker group pending.
    cpu_count = cluster.count_resource("CPU") if cluster.is_embedded else int(ray.available_resources().get("CPU", 0))
    scaling_config = ray.train.ScalingConfig(num_workers=max(1, min(cpu_count, len(tasks), MAX_WORKER_COUNT)))
    run_training_loop(
        cluster,
        f"train-{run.id}",
        _run_shard,
        (dataset, tasks),
        scaling_config,
        on_completion,
        needs_process_group=False,
    )


def _run_shard(arguments: tuple[LabeledDataset, Sequence[Task]], send_message: SendMessage) -> None:
    """Run the tasks whose index modulo the number of workers equals this worker's rank."""
    dataset, tasks = arguments
    context = ray.train.get_context()
    for task_index in range(context.get_world_rank(), len(tasks), context.get_world_size()):
        send_message(run_task(task_index, tasks[task_index], dataset))
