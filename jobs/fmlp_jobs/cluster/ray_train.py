"""Running a training loop on Ray Train workers, with a message queue from the workers to the driver."""

import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import ray
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Empty, Queue

from fmlp_jobs.cluster.environment import override_environment
from fmlp_jobs.cluster.ray_internals import disable_placement_group_cleaner
from fmlp_jobs.cluster.resources import SCALE_UP_TIMEOUT_SECONDS, Cluster
from fmlp_jobs.errors import JobError

SendMessage = Callable[[Any], None]

MAX_WORKER_FAILURES = 3
MAX_PREEMPTIONS = 20
WORKER_GROUP_START_TIMEOUT_SECONDS = 60
_MESSAGE_POLL_SECONDS = 0.2
_RAY_TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # each report, and the end of training, waits for a health check
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # an extra process whose notifications no loop reads
}


def run_training_loop(
    cluster: Cluster,
    name: str,
    loop: Callable[[Any, SendMessage], None],
    arguments: Any,
    scaling_config: ray.train.ScalingConfig,
    on_message: Callable[[Any], None],
    datasets: Mapping[str, "ray.data.Dataset"] | None = None,
    worker_environment: Mapping[str, str] | None = None,
    needs_process_group: bool = True,
) -> None:
    """Call `loop(arguments, send_message)` on every worker, and block until all have returned.

    If a worker dies, all workers restart the loop, so a message can be delivered twice. Loops persist their state
    through `fmlp_jobs.storage` instead of Ray's checkpoints, so that one client makes all writes to OUT.

    Args:
        cluster: The connected cluster.
        name: The name of the Ray Train run.
        loop: The function that each worker runs.
        arguments: The first argument of `loop`, which is passed through the object store.
        scaling_config: The number of workers and their resources.
        on_message: Called on this thread with each message. An exception from it stops training.
        datasets: Datasets by name. "train" is split between the workers; every other dataset is replicated.
        worker_environment: Environment variables for the worker processes.
        needs_process_group: Set up `torch.distributed`. Independent tasks should pass False: Gloo binds to the
            address of the host name, which other nodes cannot reach on a default Debian or Ubuntu installation.

    Raises:
        JobError: The workers failed more than `MAX_WORKER_FAILURES` times, were preempted more than
            `MAX_PREEMPTIONS` times, or could not be started.
    """
    # The queue's actor runs on the driver's node, which outlives spot workers.
    driver_node_selector = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    message_queue = Queue(actor_options={"num_cpus": 0, "label_selector": driver_node_selector})
    arguments_ref = ray.put(arguments)
    create_trainer = _get_trainer_factory(needs_process_group, scaling_config.use_gpu)
    errors: list[BaseException] = []

    def fit_trainer(storage_directory: str) -> None:
        try:
            create_trainer(
                lambda: loop(ray.get(arguments_ref), message_queue.put),
                scaling_config=scaling_config,
                datasets=dict(datasets or {}),
                dataset_config=ray.train.DataConfig(datasets_to_split=["train"]),
                run_config=ray.train.RunConfig(
                    name=name,
                    storage_path=storage_directory,
                    failure_config=_create_failure_config(cluster),
                    worker_runtime_env={"env_vars": dict(worker_environment)} if worker_environment else None,
                ),
            ).fit()
        except BaseException as error:
            errors.append(error)

    with ExitStack() as stack:
        timeout_environment = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(WORKER_GROUP_START_TIMEOUT_SECONDS)}
        stack.enter_context(override_environment(_RAY_TRAIN_ENVIRONMENT | timeout_environment))
        if cluster.is_embedded:
            stack.enter_context(disable_placement_group_cleaner())
        stack.callback(message_queue.shutdown, force=True)  # workers that still run then fail at their next message
        storage_directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="fmlp-train-", ignore_cleanup_errors=True)
        )
        trainer_thread = threading.Thread(target=fit_trainer, args=(storage_directory,), daemon=True)
        trainer_thread.start()
        while trainer_thread.is_alive() or not message_queue.empty():
            try:
                message = message_queue.get(timeout=_MESSAGE_POLL_SECONDS)
            except Empty:
                continue
            on_message(message)
    if errors:
        cause = _describe_training_error(errors[0])
        raise JobError(f"Training failed: {cause}. Add --verbose for the workers' logs.") from errors[0]


def _get_trainer_factory(needs_process_group: bool, use_gpu: bool) -> Callable[..., DataParallelTrainer]:
    if not needs_process_group:
        return DataParallelTrainer
    from ray.train.torch import TorchConfig, TorchTrainer

    # The CPU backend is explicit, because a CUDA build of torch would select NCCL.
    return partial(TorchTrainer, torch_config=TorchConfig(backend=None if use_gpu else "gloo"))


def _create_failure_config(cluster: Cluster) -> ray.train.FailureConfig:
    """Return a limit for each kind of retry. By default, Ray retries preemptions and failed starts indefinitely."""
    # On a cluster, starting the worker group times out while the autoscaler replaces a lost node.
    start_retry_count = SCALE_UP_TIMEOUT_SECONDS // WORKER_GROUP_START_TIMEOUT_SECONDS
    return ray.train.FailureConfig(
        max_failures=MAX_WORKER_FAILURES,
        max_preemption_failures=MAX_PREEMPTIONS,
        controller_failure_limit=MAX_WORKER_FAILURES if cluster.is_embedded else start_retry_count,
    )


def _describe_training_error(error: BaseException) -> str:
    """Return the cause of a failed start, or else the last line of the first worker's traceback or of `error`."""
    if controller_error := getattr(error, "controller_failure", None):
        first_sentence = str(controller_error).strip().partition("\n")[0].partition(". ")[0]
        return f"the workers could not be started ({first_sentence.rstrip('.')}). Check the cluster's free resources"
    worker_errors = getattr(error, "worker_failures", {}).values()
    return str(next(iter(worker_errors), error)).strip().rpartition("\n")[2].rstrip(".")
