"""When an extraction uses GPUs, and when it requests GPU nodes."""

from dataclasses import dataclass

import pyarrow as pa
import pytest

from fmlp_jobs.commands.extract.chunks import count_images_to_segment
from fmlp_jobs.commands.extract.gpu_policy import NO_GPUS, GpuAllocation, allocate_gpus


@dataclass
class FakeCluster:
    """A cluster with 16 CPUs whose autoscaler, unless it is embedded, adds every requested GPU immediately."""

    is_embedded: bool
    gpu_count: int

    def count_resource(self, resource):
        return {"CPU": 16, "GPU": self.gpu_count}[resource]

    def require_cpu(self):
        pass

    def acquire_gpus(self, requested_count, *, allow_scale_up=True):
        if not self.is_embedded:
            self.gpu_count = max(self.gpu_count, int(allow_scale_up) if requested_count is None else requested_count)
        return self.gpu_count if requested_count is None else requested_count


@pytest.mark.parametrize(
    ("requested_count", "image_count", "expected_allocation"),
    [
        (None, 2_000, NO_GPUS),
        (None, 20_000, GpuAllocation(2, max_count=2)),
        (1, 1, GpuAllocation(1, max_count=1)),
        (1, 0, NO_GPUS),
        (0, 20_000, NO_GPUS),
    ],
)
def test_one_machine_starts_cuda_only_if_it_saves_time_or_is_requested(
    requested_count, image_count, expected_allocation
):
    cluster = FakeCluster(is_embedded=True, gpu_count=2)
    assert allocate_gpus(cluster, requested_count, image_count) == expected_allocation


@pytest.mark.parametrize(
    ("present_count", "requested_count", "image_count", "expected_allocation", "expected_final_count"),
    [
        (0, None, 0, NO_GPUS, 0),
        (0, 2, 0, NO_GPUS, 0),
        (0, None, 5, NO_GPUS, 0),
        (0, 2, 5, NO_GPUS, 0),
        (1, None, 5, GpuAllocation(1, max_count=1), 1),
        (1, 2, 5, GpuAllocation(1, max_count=1), 1),
        (3, 2, 5, GpuAllocation(2, max_count=2), 3),
        (0, None, 100_000, GpuAllocation(1, max_count=None), 1),
        (0, 2, 100_000, GpuAllocation(2, max_count=2), 2),
        (0, 0, 100_000, NO_GPUS, 0),
    ],
)
def test_joined_cluster_adds_gpu_nodes_only_for_many_images(
    present_count, requested_count, image_count, expected_allocation, expected_final_count
):
    cluster = FakeCluster(is_embedded=False, gpu_count=present_count)
    assert allocate_gpus(cluster, requested_count, image_count) == expected_allocation
    assert cluster.gpu_count == expected_final_count


def test_images_with_stored_masks_are_not_counted_as_segmentation_work():
    assert count_images_to_segment(pa.table({"uses_stored_mask": [False, True, False, True, True]})) == 2
