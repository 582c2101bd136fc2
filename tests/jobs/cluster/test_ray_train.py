"""Ray Train without a process group, and with a worker group that cannot start."""

import sys

import pytest
import ray.train

from fmlp_jobs.cluster import ray_train
from fmlp_jobs.cluster.connection import connect_to_ray
from fmlp_jobs.cluster.ray_train import run_training_loop
from fmlp_jobs.cluster.resources import Cluster
from fmlp_jobs.errors import JobError


@pytest.fixture(scope="module")
def cluster():
    with connect_to_ray(verbose=False) as cluster:
        yield cluster


@pytest.mark.parametrize("is_embedded", [True, False])
def test_every_kind_of_retry_has_a_limit(is_embedded):
    limits = vars(ray_train._create_failure_config(Cluster(is_embedded)))
    assert [name for name, limit in limits.items() if limit == -1] == []


@pytest.mark.slow
def test_loop_without_a_process_group_needs_neither_gloo_nor_torch(cluster):
    messages = []
    run_training_loop(
        cluster,
        "no-process-group",
        lambda arguments, send_message: send_message("torch" in sys.modules),
        None,
        ray.train.ScalingConfig(num_workers=1),
        messages.append,
        worker_environment={"GLOO_SOCKET_IFNAME": "absent0"},
        needs_process_group=False,
    )
    assert messages == [False]


@pytest.mark.slow
def test_worker_group_that_cannot_start_fails_the_job(cluster, monkeypatch):
    monkeypatch.setattr(ray_train, "WORKER_GROUP_START_TIMEOUT_SECONDS", 1)
    scaling_config = ray.train.ScalingConfig(num_workers=1, resources_per_worker={"CPU": 10_000})
    with pytest.raises(JobError, match=r"could not be started \(.*timed out"):
        run_training_loop(cluster, "pending", print, None, scaling_config, print, needs_process_group=False)
