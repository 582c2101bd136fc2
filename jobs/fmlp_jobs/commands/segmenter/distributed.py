"""The driver's side of training: it decodes and splits the pairs, sizes the worker group, and logs each epoch."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import ray.data
import ray.train

from fmlp_jobs.cluster.connection import get_cluster
from fmlp_jobs.cluster.ray_data import override_data_context
from fmlp_jobs.cluster.ray_train import run_training_loop
from fmlp_jobs.cluster.resources import Cluster
from fmlp_jobs.cluster.shared_paths import require_shared_path
from fmlp_jobs.commands.segmenter.dataset import CPUS_PER_TASK, augment_dataset, decode_pairs, select_pairs
from fmlp_jobs.commands.segmenter.loop import TrainingConfig, train_on_worker
from fmlp_jobs.commands.segmenter.pairs import SkipReason, get_pair_s3_options, report_skipped_files
from fmlp_jobs.commands.segmenter.split import MIN_TRAINING_PAIR_COUNT, select_validation_rows
from fmlp_jobs.commands.segmenter.training_log import TRAINING_LOG_FILE_NAME, TrainingLog
from fmlp_jobs.config import SegmenterTrainConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.segmenter import EpochResult, SegmenterTrainResult
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.formats import serialize_json

_MIN_BATCH_SIZE_PER_WORKER = 8  # each worker computes batch-norm statistics from its own images
# Keeps freed activations in the heap. Without it, a step on a CPU spends much of its time on page faults.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}


class _SplitPairs(NamedTuple):
    training: ray.data.Dataset
    validation: ray.data.Dataset
    samples_per_epoch: int  # including repeats
    validation_ids: list[str]


def _decode_and_split(
    config: SegmenterTrainConfig, run: RunContext, pairs: pa.Table, stored_validation_ids: list[str] | None
) -> _SplitPairs:
    """Decode and split the pairs, and report the invalid ones. A resumed run keeps its validation images."""
    dataset = decode_pairs(pairs, get_pair_s3_options(config, pairs))
    rows = dataset.select_columns(["index", "skip_reason", "repeat_count", "perceptual_hash"]).to_pandas()
    rows = rows.sort_values("index").assign(image_id=pairs["image_id"].to_pylist())
    for reason in (SkipReason.EMPTY_MASK, SkipReason.UNREADABLE):
        report_skipped_files(run, reason, sorted(rows["image_id"][rows["skip_reason"] == reason.value]))
    rows = rows[rows["skip_reason"] == ""]
    if stored_validation_ids:
        is_validation = rows["image_id"].isin(stored_validation_ids).to_numpy()
    else:
        is_validation = select_validation_rows(list(rows["perceptual_hash"]), config.validation_fraction, config.seed)
    training_rows, validation_rows = rows[~is_validation], rows[is_validation]
    if len(training_rows) < MIN_TRAINING_PAIR_COUNT or validation_rows.empty:
        raise UsageError(
            f"Training requires {MIN_TRAINING_PAIR_COUNT} valid pairs, and 1 of another photograph for validation; "
            f"found {len(training_rows)} and {len(validation_rows)}. Add pairs, or fix the skipped files."
        )
    return _SplitPairs(
        select_pairs(dataset, np.asarray(training_rows["index"], np.int64)),
        select_pairs(dataset, np.asarray(validation_rows["index"], np.int64)),
        int(training_rows["repeat_count"].sum()),
        sorted(validation_rows["image_id"]),
    )


def _plan_workers(
    cluster: Cluster, requested_count: int | None, gpu_count: int, batch_size: int
) -> tuple[ray.train.ScalingConfig, int]:
    """Return the worker group's configuration and the number of threads per worker."""
    cpus_per_node = [int(node.cpu_count) for node in cluster.list_nodes() if node.cpu_count >= 1] or [1]
    max_worker_count = batch_size // _MIN_BATCH_SIZE_PER_WORKER
    worker_count = requested_count or max(1, min(gpu_count or len(cpus_per_node), max_worker_count))
    if worker_count > batch_size:
        raise UsageError(
            f"{worker_count} workers cannot share a batch of {batch_size}. Lower --workers or raise --batch-size."
        )
    resource, amount = ("GPU", worker_count) if gpu_count else ("CPU", worker_count // 2 + 1)
    cluster.require_resource(resource, amount, remedy="Lower --workers.")
    scaling_config = ray.train.ScalingConfig(
        num_workers=worker_count,
        use_gpu=bool(gpu_count),
        resources_per_worker={"GPU": 1, "CPU": 0} if gpu_count else {"CPU": CPUS_PER_TASK},
        placement_strategy="PACK" if gpu_count else "SPREAD",
    )
    return scaling_config, 1 if gpu_count else max(1, min(min(cpus_per_node), sum(cpus_per_node) // worker_count))


def run_distributed_training(
    config: SegmenterTrainConfig,
    run: RunContext,
    pairs: pa.Table,
    initial_weights: bytes,
    log: TrainingLog,
    result: SegmenterTrainResult,
) -> None:
    """Train the remaining epochs on Ray Train. `log` and `result` are updated in place as the run proceeds."""
    cluster = get_cluster(run)
    for location in (resolve_location(config.images), resolve_location(config.masks), run.output_directory):
        require_shared_path(cluster, location)
    gpu_count = cluster.acquire_gpus(config.gpus)
    run.resources.enter_context(override_data_context())
    with run.time_stage("decode"):
        split = _decode_and_split(config, run, pairs, log.validation_images)
    log.validation_images = split.validation_ids

    image_count = split.training.count()
    batch_size = min(config.batch_size, image_count)
    scaling_config, thread_count = _plan_workers(cluster, config.workers, gpu_count, batch_size)
    worker_count = scaling_config.num_workers
    result.workers, result.device, result.images = worker_count, "gpu" if gpu_count else "cpu", image_count
    training_config = TrainingConfig(
        output_directory=run.output_directory,
        initial_weights=initial_weights,
        epoch_count=log.settings.epochs,
        steps_per_epoch=split.samples_per_epoch // worker_count // (batch_size // worker_count),
        batch_size_per_worker=batch_size // worker_count,
        learning_rate=log.settings.learning_rate,
        thread_count=thread_count,
    )
    remaining_epoch_count = log.settings.epochs - len(log.epochs)
    with run.time_stage("train"), track_progress("Training", remaining_epoch_count, "epochs") as advance:

        def write_log(history: list[EpochResult]) -> None:
            advance(len(history) - len(log.epochs))
            log.epochs = history
            (run.output_directory / TRAINING_LOG_FILE_NAME).write(serialize_json(log))

        write_log(log.epochs)
        run_training_loop(
            cluster,
            "segmenter",
            train_on_worker,
            training_config,
            scaling_config,
            on_message=write_log,
            datasets={"train": augment_dataset(split.training), "validation": split.validation},
            worker_environment=_MALLOC_ENVIRONMENT,
        )
