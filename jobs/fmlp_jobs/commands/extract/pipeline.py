"""The Ray Data pipeline: which operators run, on which resources."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
import ray
import ray.data
from ray.data import ActorPoolStrategy
from ray.data.exceptions import ExecutionTimeoutError

from fmlp_jobs.cluster.ray_data import override_data_context
from fmlp_jobs.cluster.resources import Cluster
from fmlp_jobs.commands.extract.blocks import split_into_blocks
from fmlp_jobs.commands.extract.content_hashes import hash_images
from fmlp_jobs.commands.extract.gpu_policy import NO_GPUS, GpuAllocation
from fmlp_jobs.commands.extract.image_record import Stage
from fmlp_jobs.commands.extract.operators import (
    MeasureMasks,
    SegmentAndMeasure,
    SegmentOnGpu,
    fetch_and_decode,
    measure,
)
from fmlp_jobs.errors import JobError
from fmlp_jobs.storage import S3Options

logger = logging.getLogger(__name__)

ACTORS_PER_GPU = 2  # one transfers data while the other computes
GPU_BATCH_SIZE = 64  # `GpuSegmenter` pads smaller batches to this size
TASKS_IN_FLIGHT_PER_ACTOR = 2
MAX_TASK_RETRIES = 1  # Ray Data's default is unlimited, so an image that crashes its worker would hang the job
MAX_RESERVED_CPU_FRACTION = 2 / 3  # CPU tasks run on GPU nodes only if those have more than this fraction of all CPUs


@dataclass(frozen=True)
class Placement:
    """The workers of an operator, as arguments of `Dataset.map_batches`."""

    num_cpus: float
    num_gpus: float | None = None
    compute: ActorPoolStrategy | None = None  # None runs the operator as tasks
    batch_size: int | None = None  # None passes whole blocks
    label_selector: dict[str, str] | None = None


@dataclass(frozen=True)
class Operator:
    """One step of the pipeline. `arguments` go to the constructor of an actor class, or to each call of a function."""

    function: Callable[..., object]
    placement: Placement
    arguments: tuple[object, ...] = ()


@dataclass
class ExtractionPipeline:
    """Builds and executes a Ray Data dataset for each chunk of work.

    Attributes:
        cluster: The embedded or joined Ray cluster.
        s3_options: The options for reading images and masks.
        gpus: The GPUs to use. It becomes `NO_GPUS` if torch cannot use them.
        operator_names: The operators used so far, for the run record.
    """

    cluster: Cluster
    s3_options: S3Options
    gpus: GpuAllocation
    operator_names: list[str] = field(default_factory=list)

    def list_operators(self, weights: bytes | None, block_count: int, *, isolate_rows: bool) -> list[Operator]:
        """Return the operators in order, with no more actors than `block_count`. See also `process_rows`."""
        cpu_actor_placement = self._place_on_cpu_actors(block_count, isolate_rows)
        if weights is None:
            return [Operator(MeasureMasks, cpu_actor_placement, (self.s3_options,))]
        if not self.gpus.count:
            return [Operator(SegmentAndMeasure, cpu_actor_placement, (self.s3_options, ray.put(weights)))]
        cpu_task_placement, gpu_actor_placement = (
            self._place_on_cpu_tasks(),
            self._place_on_gpu_actors(block_count, isolate_rows),
        )
        return [
            Operator(fetch_and_decode, cpu_task_placement, (self.s3_options,)),
            Operator(SegmentOnGpu, gpu_actor_placement, (ray.put(weights),)),
            Operator(measure, cpu_task_placement),
        ]

    def process_rows(self, work: pa.Table, weights: bytes | None, *, isolate_rows: bool) -> Iterator[pa.Table]:
        """Yield batches of serialized `ImageRecord`s, in any order. The rows of a crashed task are omitted.

        Args:
            work: Rows from `WorkChunk.create_pipeline_input`.
            weights: The segmenter file, or None if the rows need no segmentation.
            isolate_rows: Whether each worker gets one row at a time, so that a crash loses no other row.

        Raises:
            JobError: A GPU failed its self-check, or the pipeline made no progress until Ray Data's timeout.
        """
        finished_indices: list[int] = []
        for results in self._execute_dataset(work, weights, isolate_rows):
            if self_check_errors := results["gpu_self_check_error"].drop_null():
                raise JobError(self_check_errors[0].as_py())
            yield results
            if self.gpus.count:
                finished_indices += results["work_index"].to_pylist()
                if _was_segmented_on_cpu(results):
                    break
        else:
            return

        # One actor per CPU is much faster than a few GPU actors that each use one CPU thread.
        logger.warning("Ray counts GPUs that torch cannot use, so the U-Net runs on CPUs. Check the CUDA installation.")
        self.gpus = NO_GPUS
        remaining_work = work.filter(pc.invert(pc.is_in(work["work_index"], pa.array(finished_indices, pa.int64()))))
        if len(remaining_work):
            yield from self._execute_dataset(remaining_work, weights, isolate_rows)

    def hash_images(self, images: pa.Table) -> Iterator[pa.Table]:
        """Yield batches of `images` with their `content_hash`, in any order. The rows of a crashed task are omitted."""
        operator = Operator(hash_images, Placement(num_cpus=1), (self.s3_options,))
        return self._execute_operators(self._split_into_blocks(images), [operator])

    def _execute_dataset(self, work: pa.Table, weights: bytes | None, isolate_rows: bool) -> Iterator[pa.Table]:
        blocks = self._split_into_blocks(work, max_rows=1 if isolate_rows else None)
        return self._execute_operators(blocks, self.list_operators(weights, len(blocks), isolate_rows=isolate_rows))

    def _split_into_blocks(self, work: pa.Table, max_rows: int | None = None) -> list[pa.Table]:
        return split_into_blocks(work, max(self.cluster.count_resource("CPU"), 1), max_rows)

    def _execute_operators(self, blocks: list[pa.Table], operators: list[Operator]) -> Iterator[pa.Table]:
        with override_data_context(max_errored_blocks=-1):  # skip failed tasks; `crash_isolation.py` reruns their rows
            dataset = ray.data.from_blocks(blocks)
            for operator in operators:
                dataset = _apply_operator(dataset, operator)
                if operator.function.__name__ not in self.operator_names:
                    self.operator_names.append(operator.function.__name__)
        try:
            yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        except ExecutionTimeoutError as error:
            remedy = "Check that GPU nodes can start, or pass --gpus 0" if self.gpus.count else "Check the cluster"
            raise JobError(f"No image has finished for 30 minutes. {remedy}; finished work is kept.") from error

    def _place_on_cpu_actors(self, block_count: int, isolate_rows: bool) -> Placement:
        cpu_count = self.cluster.count_resource("CPU")
        return Placement(num_cpus=1, compute=self._create_actor_pool(cpu_count, block_count, isolate_rows))

    def _place_on_gpu_actors(self, block_count: int, isolate_rows: bool) -> Placement:
        initial_size = ACTORS_PER_GPU * self.cluster.count_resource("GPU")
        max_size = min(ACTORS_PER_GPU * self.gpus.max_count, block_count) if self.gpus.max_count else block_count
        return Placement(
            num_cpus=0,  # actors that reserved CPUs could starve the upstream tasks
            num_gpus=1 / ACTORS_PER_GPU,
            compute=self._create_actor_pool(initial_size, max_size, isolate_rows),
            batch_size=1 if isolate_rows else GPU_BATCH_SIZE,
        )

    def _place_on_cpu_tasks(self) -> Placement:
        """Exclude GPU nodes from CPU tasks, unless they have more than `MAX_RESERVED_CPU_FRACTION` of all CPUs."""
        nodes = self.cluster.list_nodes()
        gpu_nodes = [node for node in nodes if node.gpu_count]
        max_reserved_cpu_count = MAX_RESERVED_CPU_FRACTION * sum(node.cpu_count for node in nodes)
        if not gpu_nodes or sum(node.cpu_count for node in gpu_nodes) > max_reserved_cpu_count:
            return Placement(num_cpus=1)
        gpu_node_ids = ",".join(node.id for node in gpu_nodes)
        return Placement(num_cpus=1, label_selector={"ray.io/node-id": f"!in({gpu_node_ids})"})

    def _create_actor_pool(self, initial_size: int, max_size: int, isolate_rows: bool) -> ActorPoolStrategy:
        """Return a pool that starts with `initial_size` actors and, on a joined cluster, scales up to `max_size`."""
        initial_size = min(max(initial_size, 1), max_size)
        return ActorPoolStrategy(
            min_size=initial_size if self.cluster.is_embedded else 1,
            initial_size=initial_size,
            max_size=initial_size if self.cluster.is_embedded else max_size,
            max_tasks_in_flight_per_actor=1 if isolate_rows else TASKS_IN_FLIGHT_PER_ACTOR,
        )


def _apply_operator(dataset: ray.data.Dataset, operator: Operator) -> ray.data.Dataset:
    if operator.placement.compute:
        worker_options = {"fn_constructor_args": operator.arguments, "max_task_retries": MAX_TASK_RETRIES}
    else:
        worker_options = {"fn_args": operator.arguments, "max_retries": MAX_TASK_RETRIES}
    # `map_batches` has deprecated its `**ray_remote_args`, and has no named parameter for a retry limit.
    # `map_batches_internal` is the developer API that it delegates to.
    return dataset.map_batches_internal(
        operator.function, batch_format="pyarrow", **vars(operator.placement), **worker_options
    )


def _was_segmented_on_cpu(results: pa.Table) -> bool:
    _, _, device_column = Stage.SEGMENT.worker_columns
    return "cpu" in results[device_column].to_pylist()
