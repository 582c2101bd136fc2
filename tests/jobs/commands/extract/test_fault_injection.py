"""Kill actors, nodes and the driver at seeded times on a multi-node cluster, while pandas and DuckDB read the table."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, cycle, islice

import duckdb
import pandas as pd
import psutil
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

from fmlp_jobs.storage import resolve_location
from tests.support.archive import read_table, select_reproducible_columns, write_lesion_images
from tests.support.command import run_fmlp
from tests.support.proxy import create_random_fault_selector, serve_fault_proxy
from tests.support.ray_cluster import start_ray_cluster
from tests.support.small_batches import SMALL_BATCH_FMLP_COMMAND

IMAGE_COUNT = 400
KILL_TARGETS = ("actor", "node", "driver")
STARTUP_KILL_PROBABILITY = 0.3
S3_FAULT_PROBABILITY = 0.1


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The image directory, and the table from a run without faults."""
    directory = tmp_path_factory.mktemp("fault_injection")
    source = write_lesion_images(directory / "images", range(IMAGE_COUNT))
    run_fmlp("extract", source, directory / "reference")
    return source, select_reproducible_columns(read_table(directory / "reference"))


def read_table_with_duckdb(output_uri):
    with duckdb.connect() as connection:
        if output_uri.startswith("s3://"):  # DuckDB's own S3 client is an extension that it would have to download
            filesystem = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")
            connection.register_filesystem(type("S3", (ArrowFSWrapper,), {"protocol": "s3"})(filesystem))
        return connection.execute("from read_parquet(?)", [f"{output_uri}/features/*.parquet"]).df()


def assert_rows_match_reference(table, reference_table):
    assert table["uri"].is_unique
    expected_rows = reference_table.set_index("image_id").loc[table["image_id"]]
    for column in ("status", "convexity", "content_hash"):
        assert table[column].tolist() == expected_rows[column].tolist()
    assert list(map(bytes, table["mask"])) == expected_rows["mask"].tolist()


@contextmanager
def read_concurrently(output_uri, reference_table, read_counts):
    """Read and verify the table repeatedly in a thread, and count each reader's successes in `read_counts`."""
    stop_requested, errors = threading.Event(), []

    def run_read_loop():
        for read_function in cycle([read_table, read_table_with_duckdb]):
            if stop_requested.wait(0.2):
                return
            if any((resolve_location(output_uri) / "features").walk()):
                try:
                    assert_rows_match_reference(read_function(output_uri), reference_table)
                    read_counts[read_function.__name__] += 1
                except Exception as error:
                    # A read that overlaps a commit may fail on S3, and in DuckDB, which opens a local file twice.
                    # It must never return wrong rows.
                    may_fail = output_uri.startswith("s3://") or isinstance(error, duckdb.Error)
                    if isinstance(error, AssertionError | KeyError) or not may_fail:
                        errors.append(error)

    thread = threading.Thread(target=run_read_loop)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()
    assert not errors


class FaultInjector:
    """Adds two worker nodes to `cluster`, and kills `kill_count` targets, cycling through `KILL_TARGETS`."""

    def __init__(self, cluster, kill_count, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.nodes = [cluster.add_node(), cluster.add_node()]
        self.pending_targets = list(islice(cycle(KILL_TARGETS), kill_count))

    def list_actor_processes(self):
        actor_processes = []
        for node in self.nodes:
            for process in psutil.Process(node.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "SegmentAndMeasure" in " ".join(process.cmdline()):
                        actor_processes.append(process)
        return actor_processes

    def kill_next_target(self, driver):
        """Kill the next target after a random delay, unless `driver` has exited by then."""
        node = self.random.choice(self.nodes)
        is_startup_kill = (
            self.pending_targets[0] == "driver"
            and len(self.pending_targets) > len(KILL_TARGETS)
            and self.random.random() < STARTUP_KILL_PROBABILITY
        )
        while driver.poll() is None and not is_startup_kill and not self.list_actor_processes():
            time.sleep(0.05)
        time.sleep(self.random.uniform(0, 2))
        actor_processes = self.list_actor_processes()
        if driver.poll() is not None or not (actor_processes or is_startup_kill):
            return
        match self.pending_targets.pop(0):
            case "driver":
                driver.kill()
                driver.wait()
            case "actor":
                self.random.choice(actor_processes).kill()
            case "node":
                node.kill()
                self.nodes[self.nodes.index(node)] = self.cluster.add_node()


def run_until_success(command, environment, fault_injector):
    """Run `command` under `fault_injector`, and restart it each time that it is killed."""
    while True:
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as driver:
            try:
                while fault_injector.pending_targets and driver.poll() is None:
                    fault_injector.kill_next_target(driver)
                output = driver.communicate(timeout=600)[0].decode()
            finally:
                driver.kill()
        if driver.returncode == 0:
            return
        assert driver.returncode == -signal.SIGKILL, output


@pytest.mark.parametrize(
    ("storage", "kill_count"),
    [
        ("flaky s3", 3),
        *(pytest.param(storage, 20, marks=pytest.mark.slow) for storage in ("local", "s3", "flaky s3")),
    ],
)
def test_killed_and_restarted_runs_produce_the_reference_table(
    archive, bucket_uri, s3_server, tmp_path, storage, kill_count
):
    source, reference_table = archive
    output_root, read_counts, environment = str(tmp_path), Counter(), dict(s3_server.environment)
    with ExitStack() as stack:
        if storage != "local":
            source, output_root = s3_server.upload_directory(source, f"{bucket_uri}/images"), bucket_uri
        if storage == "flaky s3":
            proxy = stack.enter_context(
                serve_fault_proxy(s3_server, create_random_fault_selector(S3_FAULT_PROBABILITY))
            )
            environment["AWS_ENDPOINT_URL"] = proxy.url
        cluster = stack.enter_context(start_ray_cluster(environment=environment))
        fault_injector = FaultInjector(cluster, kill_count, seed=len(storage))
        for job_index in count():
            output_uri = f"{output_root}/out-{job_index}"
            command = [*SMALL_BATCH_FMLP_COMMAND, "extract", str(source), output_uri]
            with read_concurrently(output_uri, reference_table, read_counts):
                run_until_success(command, os.environ | environment | cluster.driver_environment, fault_injector)
            pd.testing.assert_frame_equal(select_reproducible_columns(read_table(output_uri)), reference_table)
            if not fault_injector.pending_targets:
                break
    assert set(read_counts) == {"read_table", "read_table_with_duckdb"}
    if storage == "flaky s3":
        assert proxy.fault_counts.total() - proxy.fault_counts[None] > IMAGE_COUNT // 20
