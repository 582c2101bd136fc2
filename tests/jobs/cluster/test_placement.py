"""The nodes that each extraction stage runs on. GPUs are only declared, so the network runs on their nodes' CPUs."""

import os
import subprocess
import time

import pytest

from fmlp_core import analyze
from fmlp_jobs.runtime.record import iterate_run_records
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import open_features_table
from tests.support.archive import read_table, write_lesion_images
from tests.support.autoscaling_cluster import start_autoscaling_cluster
from tests.support.command import run_fmlp
from tests.support.ray_cluster import start_ray_cluster
from tests.support.small_batches import SMALL_BATCH_FMLP_COMMAND


def read_extract_result(output_directory):
    return next(iterate_run_records(resolve_location(str(output_directory)))).extract


def get_node_ids(result, stage):
    return {worker.node for worker in result.workers if worker.stage == stage}


def test_only_segmentation_runs_on_the_gpu_node(tmp_path):
    source, output_directory = write_lesion_images(tmp_path / "images", range(24)), tmp_path / "out"
    (source / "broken.jpg").write_bytes(b"broken")
    with start_ray_cluster() as cluster:
        cpu_node, gpu_node = cluster.add_node(), cluster.add_node(gpu_count=1)
        output = run_fmlp("extract", source, output_directory, env=cluster.driver_environment)
        result = read_extract_result(output_directory)
        assert get_node_ids(result, "segment") == {gpu_node.id}
        assert get_node_ids(result, "decode") == get_node_ids(result, "measure") == {cpu_node.id}
    assert result.operators == ["fetch_and_decode", "SegmentOnGpu", "measure"]
    assert result.statuses == {"ok": 24, "error": 1}
    assert ("GPUs that torch cannot use" in output) == all(worker.device == "cpu" for worker in result.workers)
    for row in read_table(output_directory).query("status == 'ok'").itertuples():
        assert row.convexity == pytest.approx(analyze(row.uri).measures["convexity"], abs=0.003)


@pytest.mark.slow
def test_node_that_joins_during_a_run_receives_work(tmp_path):
    source, output_directory = write_lesion_images(tmp_path / "images", [0]), tmp_path / "out"
    for index in range(1500):
        (source / f"link_{index}.jpg").symlink_to("lesion_000.jpg")
    command = [*SMALL_BATCH_FMLP_COMMAND, "extract", source, output_directory]
    with start_ray_cluster() as cluster:
        first_node = cluster.add_node()
        with subprocess.Popen(command, env=os.environ | cluster.driver_environment) as driver:
            while not open_features_table(resolve_location(str(output_directory))).versions and driver.poll() is None:
                time.sleep(0.1)
            second_node = cluster.add_node()
        assert driver.returncode == 0
        assert get_node_ids(read_extract_result(output_directory), "segment") == {first_node.id, second_node.id}


@pytest.mark.slow
@pytest.mark.parametrize("max_gpu_nodes", [1, 0])
@pytest.mark.parametrize("autoscaler_version", [1, 2])
def test_worker_groups_scale_from_zero(tmp_path, autoscaler_version, max_gpu_nodes):
    source, output_directory = write_lesion_images(tmp_path / "images", range(8)), tmp_path / "out"
    command = [*SMALL_BATCH_FMLP_COMMAND, "extract", source, output_directory]
    with start_autoscaling_cluster(tmp_path, autoscaler_version, max_gpu_nodes) as cluster:
        subprocess.run(command, env=os.environ | cluster.driver_environment, check=True)
    result = read_extract_result(output_directory)
    assert result.statuses == {"ok": 8}
    assert ("SegmentOnGpu" in result.operators) == bool(max_gpu_nodes)
    assert len(get_node_ids(result, "segment") - get_node_ids(result, "decode")) == max_gpu_nodes
