"""Choose where the stages run: on Ray Data, or in one child process for a few images of a rerun.

Ray is imported lazily, because importing and starting it takes longer than processing a few images.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.cluster.detection import has_external_cluster
from fmlp_jobs.commands.extract.chunks import WorkChunk, count_images_to_segment
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.commands.extract.plan import ExtractionPlan
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.storage import S3Options, resolve_location

if TYPE_CHECKING:
    from fmlp_jobs.commands.extract.pipeline import ExtractionPipeline

logger = logging.getLogger(__name__)

# Within these limits, one core processes the images in less time than Ray takes to start.
MAX_CHILD_PROCESS_IMAGES = 200
MAX_CHILD_PROCESS_BYTES = 500_000_000


class Executor(Protocol):
    """Runs the stages on chunks of work."""

    @property
    def operator_names(self) -> list[str]:
        """The Ray Data operators that were used so far."""

    @property
    def gpu_count(self) -> int:
        """The number of GPUs in use."""

    def process_chunk(self, chunk: WorkChunk) -> Iterator[pa.Table]:
        """Yield batches of serialized `ImageRecord`s, with exactly one record for each row of `chunk`."""


class RayExecutor:
    """Runs chunks on a Ray Data pipeline, and isolates the images that crash its workers."""

    def __init__(self, pipeline: "ExtractionPipeline") -> None:
        self._pipeline = pipeline

    @property
    def operator_names(self) -> list[str]:
        return self._pipeline.operator_names

    @property
    def gpu_count(self) -> int:
        return self._pipeline.gpus.count

    def process_chunk(self, chunk: WorkChunk) -> Iterator[pa.Table]:
        from fmlp_jobs.commands.extract.crash_isolation import process_with_crash_isolation

        return process_with_crash_isolation(self._pipeline, chunk)


class ChildProcessExecutor:
    """Runs each chunk in a child process. After a crash, it delegates to the executor from `start_fallback`."""

    gpu_count = 0

    def __init__(self, s3_options: S3Options, start_fallback: Callable[[], Executor]) -> None:
        self._s3_options, self._start_fallback = s3_options, start_fallback
        self._fallback: Executor | None = None

    @property
    def operator_names(self) -> list[str]:
        return self._fallback.operator_names if self._fallback else []

    def process_chunk(self, chunk: WorkChunk) -> Iterator[pa.Table]:
        if not self._fallback:
            # `multiprocessing` would import the host program's main module again.
            child = subprocess.run(
                [sys.executable, "-P", "-m", "fmlp_jobs.commands.extract.child_process"],
                input=pickle.dumps((chunk.create_pipeline_input(), chunk.weights, self._s3_options)),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                check=False,
            )
            if child.returncode == 0:
                yield pickle.loads(child.stdout)
                return
            logger.warning(f"The worker process exited with status {child.returncode}, so Ray isolates its images.")
            self._fallback = self._start_fallback()
        yield from self._fallback.process_chunk(chunk)


def start_executor(
    plan: ExtractionPlan, inputs: ExtractionInputs, run: RunContext, requested_gpu_count: int | None
) -> Executor:
    """Return the executor for `plan.work`. `requested_gpu_count` is the value of --gpus, or None."""

    def start_ray_executor() -> Executor:
        return RayExecutor(start_pipeline(plan.work, inputs, run, requested_gpu_count))

    is_small_rerun = (
        len(plan.work) <= min(MAX_CHILD_PROCESS_IMAGES, plan.unchanged_count)
        and pc.sum(plan.work["size"]).as_py() <= MAX_CHILD_PROCESS_BYTES
    )
    if is_small_rerun and not has_external_cluster(run) and not requested_gpu_count:
        return ChildProcessExecutor(inputs.s3_options, start_ray_executor)
    return start_ray_executor()


def start_pipeline(
    work: pa.Table, inputs: ExtractionInputs, run: RunContext, requested_gpu_count: int | None
) -> "ExtractionPipeline":
    """Start or join Ray, and return a pipeline for `work`.

    Raises:
        UsageError: The images or masks are on a local path that worker nodes cannot read.
    """
    from fmlp_jobs.cluster.connection import get_cluster

    cluster = get_cluster(run)

    # Ray's workers boot during these imports.
    from fmlp_jobs.cluster.shared_paths import require_shared_path
    from fmlp_jobs.commands.extract.gpu_policy import allocate_gpus
    from fmlp_jobs.commands.extract.pipeline import ExtractionPipeline

    require_shared_path(cluster, resolve_location(work["uri"][0].as_py()))
    if mask_uris := work["mask_uri"].drop_null():
        require_shared_path(cluster, resolve_location(mask_uris[0].as_py()))
    gpus = allocate_gpus(cluster, requested_gpu_count, count_images_to_segment(work))
    return ExtractionPipeline(cluster, inputs.s3_options, gpus)
