"""Requesting GPU nodes from Ray's autoscalers, and the timeouts when none joins."""

from contextlib import contextmanager

import pytest
import ray

from fmlp_jobs.cluster import resources
from fmlp_jobs.cluster.connection import connect_to_ray
from fmlp_jobs.errors import JobError, UsageError
from tests.support.autoscaling_cluster import NO_GPU_CAPACITY_FILE_NAME, start_autoscaling_cluster
from tests.support.ray_cluster import start_ray_cluster


@contextmanager
def join_cluster(ray_cluster):
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in ray_cluster.driver_environment.items():
            monkeypatch.setenv(name, value)
        with connect_to_ray(verbose=False) as cluster:
            yield cluster


def list_request_states():
    """Return the state of every resource request made so far. A request is a placement group."""
    return [group["state"] for group in ray.util.placement_group_table().values()]


@pytest.mark.parametrize("autoscaler_version", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_gpu_node_is_requested_on_demand_and_awaited_with_a_timeout(tmp_path, monkeypatch, caplog, autoscaler_version):
    no_capacity_path = tmp_path / NO_GPU_CAPACITY_FILE_NAME
    no_capacity_path.touch()
    with (
        start_autoscaling_cluster(tmp_path, autoscaler_version, max_gpu_nodes=1, head_cpu_count=1) as ray_cluster,
        join_cluster(ray_cluster) as cluster,
    ):
        assert cluster.acquire_gpus(0) == 0
        assert cluster.acquire_gpus(None, allow_scale_up=False) == 0
        assert list_request_states() == []
        assert caplog.messages == []

        with monkeypatch.context() as timeout_patch:
            timeout_patch.setattr(resources, "OPTIONAL_GPU_TIMEOUT_SECONDS", 1)
            timeout_patch.setattr(resources, "SCALE_UP_TIMEOUT_SECONDS", 2)
            assert cluster.acquire_gpus(None) == 0
            assert "No GPU node joined the cluster within 1 s, so the job runs on its CPUs" in caplog.text
            with pytest.raises(JobError, match="--gpus is 1, but no GPU node joined the cluster within 2 s"):
                cluster.acquire_gpus(1)
        assert list_request_states() == ["REMOVED", "REMOVED"]

        no_capacity_path.unlink()
        assert cluster.acquire_gpus(None) == 1
        assert cluster.acquire_gpus(None, allow_scale_up=False) == 1
        assert sorted((node.cpu_count, node.gpu_count) for node in cluster.list_nodes()) == [(0, 1), (1, 0)]


def test_cluster_without_an_autoscaler_uses_its_cpus_and_rejects_required_gpus(monkeypatch, caplog):
    monkeypatch.setattr(resources, "NODE_JOIN_TIMEOUT_SECONDS", 0)
    with start_ray_cluster(cpu_count=1) as ray_cluster, join_cluster(ray_cluster) as cluster:
        assert not cluster.is_embedded
        assert cluster.acquire_gpus(None) == 0
        assert caplog.messages == ["The cluster has no GPU and cannot add one, so the job runs on its CPUs."]
        with pytest.raises(UsageError, match=r"needs 2 GPU\(s\); the cluster has 0.*Lower --gpus"):
            cluster.acquire_gpus(2)
