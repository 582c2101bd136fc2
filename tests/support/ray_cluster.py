"""A real Ray cluster on loopback, with token authentication, whose nodes can be added and killed."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.loopback import find_free_port

RAY_COMMAND = [sys.executable, "-m", "ray.scripts.scripts"]
STARTUP_TIMEOUT_SECONDS = 180
READY_MESSAGE = "Ray runtime started"
OBJECT_STORE_BYTES = 400 * 2**20

# `ray start` cannot add a worker node to a cluster on loopback, so this starts one as `ray.cluster_utils` does.
_WORKER_NODE_SCRIPT = f"""
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(RayParams(**json.loads(sys.argv[1])), head=False, spawn_reaper=False)
print({READY_MESSAGE!r})
signal.pause()
"""


class RayNode:
    """The processes of one node, in a separate process group."""

    def __init__(self, command, environment, log_path):
        self.log_path = log_path
        with log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                command,
                env=os.environ | environment | {"PYTHONUNBUFFERED": "1"},
                cwd=log_path.parent,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while READY_MESSAGE not in (log := self.log_path.read_text()):
            assert self.process.poll() is None and time.monotonic() < deadline, log
            time.sleep(0.1)

    def list_processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    @property
    def id(self):
        """Ray's node ID, as stored in a run record."""
        raylet = next(process for process in self.list_processes() if process.name() == "raylet")
        return next(argument for argument in raylet.cmdline() if argument.startswith("--node_id=")).partition("=")[2]

    def kill(self):
        """Send SIGKILL to all of the node's processes, which simulates the preemption of a spot instance."""
        if self.process.returncode is not None:
            return
        os.killpg(self.process.pid, signal.SIGSTOP)  # prevents the raylet from starting more workers
        for process in self.list_processes():  # each worker has its own process group
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class RayCluster:
    def __init__(self, directory, node_environment, port):
        self.directory = directory
        self.port = port
        self.dashboard_port = find_free_port()
        self.dashboard_url = f"http://127.0.0.1:{self.dashboard_port}"
        self.auth_environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        # With these variables, `fmlp` runs its driver locally and its tasks on the cluster.
        self.driver_environment = self.auth_environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        self.node_environment = node_environment | self.auth_environment
        self.nodes = []

    @property
    def head(self):
        return self.nodes[0]

    def start_node(self, command, environment=None):
        log_path = self.directory / f"node-{len(self.nodes)}.log"
        node = RayNode(command, self.node_environment | (environment or {}), log_path)
        self.nodes.append(node)
        node.wait_until_ready()
        return node

    def add_node(self, cpu_count=1, gpu_count=0, environment=None):
        """Start a worker node. Its GPUs are only declared: Ray schedules by them, but torch may find none."""
        parameters = {
            "gcs_address": f"127.0.0.1:{self.port}",
            "node_ip_address": "127.0.0.1",
            "num_cpus": cpu_count,
            "num_gpus": gpu_count,
            "object_store_memory": OBJECT_STORE_BYTES,
            "min_worker_port": 0,
            "max_worker_port": 0,
            "dashboard_agent_listen_port": find_free_port(),
            # Each node deletes and unpacks a job's working directory, so nodes on one machine cannot share it.
            "runtime_env_dir_name": f"runtime_resources_{len(self.nodes)}",
        }
        return self.start_node([sys.executable, "-c", _WORKER_NODE_SCRIPT, json.dumps(parameters)], environment)


@contextmanager
def start_ray_cluster(cpu_count=0, gpu_count=0, enable_jobs_api=False, environment=None, head_options=(), port=None):
    """Start a head node and yield its `RayCluster`. All nodes get `environment`, and are killed on exit."""
    # pytest's tmp_path is too long: the paths of Ray's Unix sockets are limited to 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as directory:
        # A submitted job runs the `python` on its node's PATH.
        path_environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        cluster = RayCluster(Path(directory), path_environment | dict(environment or {}), port or find_free_port())
        head_command = [
            *(*RAY_COMMAND, "start", "--head", "--block", "--disable-usage-stats", "--node-ip-address=127.0.0.1"),
            *(f"--num-cpus={cpu_count}", f"--num-gpus={gpu_count}", f"--object-store-memory={OBJECT_STORE_BYTES}"),
            *(f"--port={cluster.port}", f"--temp-dir={directory}", "--min-worker-port=0", "--max-worker-port=0"),
            *(f"--include-dashboard={enable_jobs_api}", f"--dashboard-port={cluster.dashboard_port}"),
            *(f"--ray-client-server-port={find_free_port()}", f"--dashboard-agent-listen-port={find_free_port()}"),
            *head_options,
        ]
        try:
            cluster.start_node(head_command)
            yield cluster
        finally:
            for node in reversed(cluster.nodes):
                node.kill()
