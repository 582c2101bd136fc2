"""The stages as Ray Data operators, which run in Ray's workers. Each maps a batch of serialized records to another.

The operators' names are stored in the run record.
"""

import os
from collections.abc import Sequence
from itertools import batched

import cv2
import pyarrow as pa
import ray

from fmlp_core.extraction import Segmenter
from fmlp_core.imaging.errors import ErrorKind
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.weights import compute_segmenter_hash
from fmlp_jobs.commands.extract.image_record import ImageRecord, Stage, Worker, deserialize_records, serialize_records
from fmlp_jobs.commands.extract.stages import MICROBATCH_SIZE, fetch_and_decode_images, measure_images, segment_images
from fmlp_jobs.storage import S3Options


class SegmentAndMeasure:
    """A CPU actor that runs every stage, so that no pixels enter the object store."""

    def __init__(self, s3_options: S3Options, weights_ref: ray.ObjectRef) -> None:
        self._s3_options = s3_options
        weights = ray.get(weights_ref)
        self._segmenter, self._segmenter_hash = CpuSegmenter(weights), compute_segmenter_hash(weights)

    def __call__(self, batch: pa.Table) -> pa.Table:
        records = _begin_batch(batch)
        for microbatch in batched(fetch_and_decode_images(records, self._s3_options), MICROBATCH_SIZE):
            segment_images(microbatch, self._segmenter, self._segmenter_hash)
            measure_images(microbatch)
        return _finish_batch(records, [Stage.DECODE, Stage.SEGMENT, Stage.MEASURE])


class MeasureMasks:
    """A CPU actor for images that need no segmenter, because their mask and embedding are stored."""

    def __init__(self, s3_options: S3Options) -> None:
        self._s3_options = s3_options

    def __call__(self, batch: pa.Table) -> pa.Table:
        records = _begin_batch(batch)
        measure_images(fetch_and_decode_images(records, self._s3_options))
        return _finish_batch(records, [Stage.DECODE, Stage.MEASURE])


def fetch_and_decode(batch: pa.Table, s3_options: S3Options) -> pa.Table:
    """Run the CPU stages that precede `SegmentOnGpu`."""
    return _finish_batch(list(fetch_and_decode_images(_begin_batch(batch), s3_options)), [Stage.DECODE])


class SegmentOnGpu:
    """A GPU actor that runs the segment stage.

    It reports two conditions to the driver through its output. If torch cannot use the GPU, the actor segments on
    the CPU and records that device. If the GPU fails its self-check, the actor segments nothing and sets
    `gpu_self_check_error`. An exception would be lost, because Ray Data skips the blocks of failed tasks.
    """

    def __init__(self, weights_ref: ray.ObjectRef) -> None:
        import torch  # imported lazily, because CPU workers also import this module

        from fmlp_core.segmentation.gpu import GpuSegmenter, GpuSelfCheckError

        weights = ray.get(weights_ref)
        self._segmenter: Segmenter
        self._segmenter_hash = compute_segmenter_hash(weights)
        self._self_check_error: str | None = None
        if not torch.cuda.is_available():
            self._segmenter = CpuSegmenter(weights)
            return
        self._segmenter = gpu_segmenter = GpuSegmenter(weights)
        try:
            gpu_segmenter.run_self_check()
        except GpuSelfCheckError as error:
            self._self_check_error = str(error)

    def __call__(self, batch: pa.Table) -> pa.Table:
        records = _begin_batch(batch)
        if self._self_check_error:
            for record in records:
                record.gpu_self_check_error = self._self_check_error
                record.set_error(ErrorKind.UNEXPECTED, self._self_check_error, retry=True)
        else:
            segment_images(records, self._segmenter, self._segmenter_hash)
            if self._segmenter.device == "cuda":
                _exit_if_cuda_context_failed()
        return _finish_batch(records, [Stage.SEGMENT], self._segmenter.device)


def measure(batch: pa.Table) -> pa.Table:
    """Run the CPU stage that follows `SegmentOnGpu`."""
    records = _begin_batch(batch)
    measure_images(records)
    return _finish_batch(records, [Stage.MEASURE])


def _begin_batch(batch: pa.Table) -> list[ImageRecord]:
    """Limit OpenCV to one thread, which Ray does only for OpenMP, and return the records in `batch`."""
    cv2.setNumThreads(1)
    return deserialize_records(batch)


def _finish_batch(records: Sequence[ImageRecord], stages: Sequence[Stage], device: str = "cpu") -> pa.Table:
    """Record this process as the worker of `stages`, and return the serialized records."""
    workers = dict.fromkeys(stages, Worker(ray.get_runtime_context().get_node_id(), os.getpid(), device))
    for record in records:
        record.workers |= workers
    return serialize_records(records)


def _exit_if_cuda_context_failed() -> None:
    """Exit after a CUDA error that is fatal to this process. Ray restarts the actor and retries the task."""
    import torch

    try:
        torch.cuda.synchronize()
    except RuntimeError:
        os._exit(1)
