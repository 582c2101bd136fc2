"""Starting and joining Ray from a host program, whose logging, warnings and settings must remain unchanged."""

import logging
import os
import signal
import subprocess
import sys
import warnings
from contextlib import nullcontext
from logging.handlers import BufferingHandler

import psutil
import pytest
import ray
import ray.data
import threadpoolctl

from fmlp_jobs.cluster.connection import connect_to_ray
from fmlp_jobs.cluster.ray_data import override_data_context
from fmlp_jobs.cluster.ray_logging import silence_native_logs, silence_ray_logs
from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.runtime.record import iterate_run_records
from fmlp_jobs.storage import resolve_location
from tests.support.archive import write_lesion_images
from tests.support.loopback import find_free_port
from tests.support.ray_cluster import start_ray_cluster

# Runs `fmlp extract`, and sends it SIGTERM after the GCS server has started and before the raylet does.
SIGTERM_DURING_STARTUP_SCRIPT = """
import os, signal
from ray._private.node import Node
from fmlp_jobs.cli import main

def start_raylet(*arguments, start=Node.start_raylet, **options):
    os.kill(os.getpid(), signal.SIGTERM)
    start(*arguments, **options)

Node.start_raylet = start_raylet
main()
"""

# Abandons a dataset while its batch thread is busy, and collects garbage just after Ray's core worker has stopped.
COLLECTION_DURING_SHUTDOWN_SCRIPT = """
import gc, threading, time
import ray
from fmlp_jobs.cluster.connection import connect_to_ray

class CollectingCoreWorker:
    def __init__(self, core_worker):
        self.core_worker = core_worker

    def __getattr__(self, name):
        return getattr(self.core_worker, name)

    def shutdown_driver(self):
        print("Batch threads:", sum(thread.name == "iter_threaded" for thread in threading.enumerate()))
        self.core_worker.shutdown_driver()
        reference_cycles.clear()
        gc.collect()

@ray.remote
def generate_value():
    yield 0

is_second_batch_started = threading.Event()

def delay_second_batch(batch):
    if batch["item"][0] == 2:
        is_second_batch_started.set()
        time.sleep(2)
    return batch

with connect_to_ray(verbose=False):
    reference_cycles = [[generate_value.remote()]]
    reference_cycles[0].append(reference_cycles[0])
    dataset = ray.data.from_items([1, 2])
    batches = iter(dataset.iterator()._iter_batches(batch_size=1, prefetch_batches=0, _collate_fn=delay_second_batch))
    next(batches)
    is_second_batch_started.wait()
    batches.close()
    worker = ray._private.worker.global_worker
    worker.core_worker = CollectingCoreWorker(worker.core_worker)
print("Disconnected")
"""

RAY_LOGGER_NAMES = ("ray", "ray.data", "ray.data.dataset", "ray.train", "ray.dashboard.modules.job.sdk")


def get_process_state():
    loggers = [logging.getLogger(name) for name in ("root", "ray", "ray.data")]
    return {
        "logger levels": [logger.level for logger in loggers],
        "handler filters": [list(handler.filters) for handler in logging.getLogger("ray").handlers],
        "disabled level": logging.root.manager.disable,
        "SIGTERM handler": signal.getsignal(signal.SIGTERM),
        "environment": {name: value for name, value in os.environ.items() if name.startswith(("RAY_", "GLOO_"))},
    }


def test_embedded_ray_is_silent_and_leaves_the_host_program_unchanged(capfd, caplog, monkeypatch):
    class Identity:
        def __call__(self, batch):
            return batch

    monkeypatch.delenv("RAY_worker_niceness", raising=False)
    initial_state = get_process_state()
    with warnings.catch_warnings(record=True, action="always") as host_warnings, connect_to_ray(False) as cluster:
        logging.getLogger("host").warning("host message")
        warnings.warn("host warning", stacklevel=1)

        assert cluster.is_embedded
        assert cluster.acquire_gpus(0) == 0
        with pytest.raises(UsageError, match=r"needs 99 GPU\(s\).*Lower --gpus"):
            cluster.acquire_gpus(99)
        with override_data_context():
            dataset = ray.data.range(4).map_batches(Identity, compute=ray.data.ActorPoolStrategy(size=1))
        assert len(dataset.take_all()) == 4
        assert ray.util.list_named_actors(all_namespaces=True) == [], "Ray Data started a helper actor"
        assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
        thread_pools = ray.get(ray.remote(lambda: threadpoolctl.threadpool_info()).remote())
        assert {pool["num_threads"] for pool in thread_pools if pool["user_api"] == "blas"} == {1}

        ray_processes = psutil.Process().children(recursive=True)
        command_lines = " ".join(" ".join(process.cmdline()) for process in ray_processes if process.is_running())
        assert not any(name in command_lines for name in ("monitor.py", "dashboard/agent.py", "DashboardAgent"))
        assert "gcs_server" in command_lines and "dashboard.py" not in command_lines
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]

    assert not ray.is_initialized()
    assert get_process_state() == initial_state
    assert caplog.messages == ["host message"]
    assert "host warning" in [str(warning.message) for warning in host_warnings]
    assert [str(warning.message) for warning in host_warnings if "DataContext" in str(warning.message)] == []
    assert tuple(capfd.readouterr()) == ("", "")


def test_sigterm_while_ray_starts_stops_the_run_cleanly(tmp_path):
    arguments = ["extract", write_lesion_images(tmp_path / "images", [0]), tmp_path / "out"]
    command = [sys.executable, "-c", SIGTERM_DURING_STARTUP_SCRIPT, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)

    assert (process.returncode, process.stderr.partition(".")[0]) == (130, "Stopped")
    (record,) = iterate_run_records(resolve_location(str(tmp_path / "out")))
    assert record.outcome == "stopped" and not record.error
    assert not (tmp_path / "out/lock.json").exists()


@pytest.mark.parametrize("is_embedded", [True, False], ids=["embedded", "joined"])
def test_no_thread_or_finalizer_calls_the_core_worker_after_it_has_stopped(is_embedded):
    with nullcontext() if is_embedded else start_ray_cluster(cpu_count=1) as cluster:
        process = subprocess.run(
            [sys.executable, "-u", "-c", COLLECTION_DURING_SHUTDOWN_SCRIPT],
            env=os.environ | (cluster.driver_environment if cluster else {}),
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert (process.returncode, process.stdout) == (0, "Batch threads: 0\nDisconnected\n"), process.stderr


@pytest.mark.parametrize("logger_name", RAY_LOGGER_NAMES)
def test_only_ray_loggers_are_silenced_and_they_are_restored(logger_name, monkeypatch):
    shared_handler = BufferingHandler(capacity=10)
    for name in ("host", "ray", "ray.data"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [shared_handler])
    with silence_ray_logs():
        logging.getLogger(logger_name).error("Ray, within the block")
        logging.getLogger("host").error("host, within the block")
    logging.getLogger(logger_name).error("Ray, after the block")
    assert [record.msg for record in shared_handler.buffer] == ["host, within the block", "Ray, after the block"]


def test_host_output_on_stderr_is_preserved_while_ray_starts(capfd):
    with silence_native_logs():
        os.write(2, b"host message\nlogging.cc: Set ray log level from environment variable RAY_BACKEND_LOG_LEVEL\n")
    assert capfd.readouterr().err == "host message\n"


def test_data_settings_apply_only_within_the_block():
    host_context = ray.data.DataContext.get_current()
    with override_data_context(max_errored_blocks=7):
        context = ray.data.DataContext.get_current()
        assert (context.max_errored_blocks, context.enable_progress_bars) == (7, False)
    assert ray.data.DataContext.get_current() is host_context
    assert (host_context.max_errored_blocks, host_context.enable_progress_bars) == (0, True)


@pytest.mark.parametrize(
    ("address", "error_class", "expected_message"),
    [
        ("http://127.0.0.1:{port}", UsageError, "use fmlp submit"),
        ("127.0.0.1:{port}", JobError, "No Ray cluster is reachable at 127.0.0.1"),
    ],
)
def test_invalid_ray_address_is_reported(monkeypatch, address, error_class, expected_message):
    monkeypatch.setenv("RAY_ADDRESS", address.format(port=find_free_port()))
    with pytest.raises(error_class, match=expected_message), connect_to_ray(verbose=False):
        pass
