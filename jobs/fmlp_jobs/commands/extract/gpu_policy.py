"""Decide how many GPUs an extraction uses. A GPU is used only if the image count justifies its startup time."""

import logging
from dataclasses import dataclass

from fmlp_jobs.cluster.resources import Cluster

logger = logging.getLogger(__name__)

CPU_SEGMENTATION_SECONDS = 0.010  # per image on one core; see docs/performance.md
CUDA_STARTUP_SECONDS = 10  # an estimate, for importing torch, creating the CUDA context and the self-check
# Below this image count, segmenting on one core takes less time than a cloud node typically takes to boot.
MIN_IMAGES_FOR_GPU_NODE = 10_000


@dataclass(frozen=True)
class GpuAllocation:
    """The GPUs that the pipeline may use.

    Attributes:
        count: The GPUs that are present or requested. With 0, the segmenter runs on CPUs.
        max_count: The limit up to which the actor pool may grow, or None if only the autoscaler limits it.
    """

    count: int
    max_count: int | None


NO_GPUS = GpuAllocation(count=0, max_count=0)


def allocate_gpus(cluster: Cluster, requested_count: int | None, image_count: int) -> GpuAllocation:
    """Return the GPUs to use, after waiting until the cluster has a CPU and, if any are used, a GPU.

    Args:
        cluster: The embedded or joined Ray cluster.
        requested_count: The value of --gpus, or None if it was not given.
        image_count: The number of images to segment.

    Raises:
        UsageError: The cluster cannot scale to `requested_count` GPUs.
    """
    if image_count == 0 or requested_count == 0:
        cluster.require_cpu()
        return NO_GPUS

    if cluster.is_embedded:
        cpu_seconds = image_count * CPU_SEGMENTATION_SECONDS / cluster.count_resource("CPU")
        if requested_count is None and cpu_seconds < CUDA_STARTUP_SECONDS:
            return NO_GPUS
        gpu_count = cluster.acquire_gpus(requested_count)
        return GpuAllocation(gpu_count, max_count=gpu_count)

    if image_count >= MIN_IMAGES_FOR_GPU_NODE:
        return GpuAllocation(cluster.acquire_gpus(requested_count), max_count=requested_count)

    # Use only the GPUs that are present. `max_count` keeps pending actors from making the autoscaler add nodes.
    present_count = cluster.acquire_gpus(None, allow_scale_up=False)
    if requested_count and present_count < requested_count:
        logger.warning(
            f"Using the cluster's {present_count} GPU(s) instead of --gpus {requested_count}: GPU nodes are requested "
            f"only for {MIN_IMAGES_FOR_GPU_NODE:,} or more images to segment, and this run has {image_count:,}."
        )
    gpu_count = min(present_count, requested_count or present_count)
    return GpuAllocation(gpu_count, max_count=gpu_count)
