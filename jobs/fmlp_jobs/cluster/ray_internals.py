"""The only module that uses or patches Ray's private API.

Nothing here has a public equivalent in Ray 2.61, which is why Ray's minor version is pinned.
`tests/jobs/cluster/test_ray_internals.py` fails when Ray changes any of it. A patch that only saves start-up time
belongs here only if it saves at least a tenth of the extraction benchmark's start-up.
"""

import importlib
import inspect
import json
import re
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import psutil
import ray
from ray._private import ray_constants, services
from ray._private import utils as ray_utils
from ray._private import worker as ray_worker
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray._raylet import (
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
    METRICS_AGENT_PORT_NAME,
    METRICS_EXPORT_PORT_NAME,
    AuthenticationTokenLoader,
    persist_port,
)
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

# Options of `ray.init` that turn off the metrics and task events that only the dashboard reads.
NO_TELEMETRY_INIT_OPTIONS = {
    "_system_config": {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}
}

# On a cluster without an autoscaler, the version 1 monitor reports one node type per node, named after its ID.
_UNMANAGED_NODE_TYPE_PATTERN = re.compile(r"node_[0-9a-f]{56}")

# The raylet requires an agent process. This stub blocks on stdin, which is closed when the raylet exits.
_IDLE_AGENT_COMMAND = (sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()")
_UNUSED_PORT = -1  # the port that the dashboard's agent reports to the raylet for a disabled service

_NODE_POLL_TIMEOUT_SECONDS = 3
_NODE_POLL_INTERVAL_SECONDS = 0.01

# Ray Data does not wait for these threads after an iteration has ended early.
_DATA_THREAD_PREFIXES = ("iter_threaded", "StreamingExecutor-")
_DATA_THREAD_TIMEOUT_SECONDS = 5


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextmanager
def _replace_attributes(target: object, **replacements: object) -> Iterator[None]:
    """Replace attributes of a module or class until exit. Raise AttributeError if `target` lacks one of them."""
    original_attributes = {name: inspect.getattr_static(target, name) for name in replacements}
    try:
        for name, replacement in replacements.items():
            setattr(target, name, replacement)
        yield
    finally:
        for name, original in original_attributes.items():
            setattr(target, name, original)


@contextmanager
def isolate_local_node() -> Iterator[None]:
    """Make `ray.init("local")` start a node that uses only the loopback interface.

    Ray's API server is not started: it probes cloud metadata addresses, even with the dashboard and usage statistics
    disabled. Two constants are patched because Ray reads them from the environment on import: `ENABLE_RAY_CLUSTER`
    selects the external interface, and `RAY_ENABLE_UV_RUN_RUNTIME_ENV` uploads the working directory under `uv run`.
    """
    with (
        _replace_attributes(Node, start_api_server=_do_nothing),
        _replace_attributes(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
    ):
        yield


@contextmanager
def disable_node_helpers(verbose: bool) -> Iterator[None]:
    """Start a local node without the dashboard's agent, the autoscaler and, unless `verbose`, the log monitor.

    These processes take about 3.5 CPU seconds to start. The raylet also aborts if the agent does not start within
    15 s, as happens under high CPU load.
    """
    start_ray_process = services.start_ray_process

    def start_process_without_agent(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            values_by_flag = dict(argument.split("=", 1) for argument in command if "=" in argument)
            for port_name in (METRICS_AGENT_PORT_NAME, METRICS_EXPORT_PORT_NAME, DASHBOARD_AGENT_LISTEN_PORT_NAME):
                persist_port(values_by_flag["--session_dir"], values_by_flag["--node_id"], port_name, _UNUSED_PORT)
            command = [argument for argument in command if not argument.startswith("--dashboard_agent_command=")]
            command += [f"--dashboard_agent_command={subprocess.list2cmdline(_IDLE_AGENT_COMMAND)}"]
        return start_ray_process(command, process_type, **options)

    monitor_method_names = ["start_monitor"] if verbose else ["start_monitor", "start_log_monitor"]
    with (
        _replace_attributes(Node, **dict.fromkeys(monitor_method_names, _do_nothing)),
        _replace_attributes(services, start_ray_process=start_process_without_agent),
        _replace_attributes(ray_utils, get_dashboard_dependency_error=_do_nothing),  # imports the agent's libraries
    ):
        yield


@contextmanager
def import_while_node_starts(module_name: str) -> Iterator[None]:
    """Make `ray.init` import `module_name` while the raylet starts, and continue as soon as that has registered.

    Ray itself checks for the registration once a second, and is idle in between.
    """
    start_ray_processes = Node.start_ray_processes

    def start_processes_and_import(node: Node) -> None:
        start_ray_processes(node)
        importlib.import_module(module_name)
        deadline = time.monotonic() + _NODE_POLL_TIMEOUT_SECONDS
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(_NODE_POLL_INTERVAL_SECONDS)

    with _replace_attributes(Node, start_ray_processes=start_processes_and_import):
        yield


@contextmanager
def disable_data_helper_actors() -> Iterator[None]:
    """Run Ray Data without its autoscaling, statistics and actor-location actors, on a single node of fixed size.

    These actors serve only other nodes and the dashboard, and starting them takes about 7.5 CPU seconds.
    """
    from ray.data import ExecutionResources
    from ray.data._internal.execution import streaming_executor
    from ray.data._internal.execution.operators import actor_pool_map_operator
    from ray.data._internal.stats import _StatsManager

    def create_fixed_size_autoscaler(*args: Any, **kwargs: Any) -> SimpleNamespace:
        total_resources = ExecutionResources.from_resource_dict(ray.cluster_resources())
        return SimpleNamespace(
            get_total_resources=lambda: total_resources,
            try_trigger_scaling=_do_nothing,
            on_executor_shutdown=_do_nothing,
        )

    location_tracker = SimpleNamespace(update_actor_location=SimpleNamespace(remote=_do_nothing))
    with (
        _replace_attributes(streaming_executor, create_cluster_autoscaler=create_fixed_size_autoscaler),
        _replace_attributes(
            _StatsManager,
            gen_dataset_id_from_stats_actor=lambda: secrets.token_hex(4),
            register_dataset_to_stats_actor=_do_nothing,
            update_execution_metrics=_do_nothing,
            update_iteration_metrics=_do_nothing,
        ),
        _replace_attributes(
            actor_pool_map_operator,
            get_or_create_actor_location_tracker=lambda: location_tracker,
            get_actor_locations=lambda actor_ids: {},
        ),
    ):
        yield


@contextmanager
def disable_placement_group_cleaner() -> Iterator[None]:
    """Run Ray Train without the actor that releases the placement group of a dead controller.

    That actor queries the API server, and delays the end of training by up to 12 s on a node that has none.
    """
    from ray.train.v2._internal.execution.callback import RayTrainCallback
    from ray.train.v2.api import data_parallel_trainer

    with _replace_attributes(data_parallel_trainer, PlacementGroupCleanerCallback=RayTrainCallback):
        yield


@contextmanager
def suppress_raylet_messages() -> Iterator[None]:
    """Discard the reports of dead workers and nodes, which Ray prints to stdout without using `logging`."""
    with _replace_attributes(ray_worker, print_to_stdstream=_do_nothing):
        yield


@contextmanager
def disable_sigterm_handlers() -> Iterator[None]:
    """Keep `ray.init` from installing its SIGTERM handlers, which exit without committing results."""
    with _replace_attributes(ray_utils, set_sigterm_handler=_do_nothing):
        yield


def shut_down_ray() -> None:
    """Call `ray.shutdown` such that no other thread or finalizer can call the core worker after it has stopped.

    Such a call exits the process with status 1. Ray's finalizers make it while `global_worker.core_worker` exists, and
    `ray.shutdown` deletes that attribute only after stopping the core worker. This function reverses that order.
    """
    disconnect = ray_worker.disconnect

    def disconnect_and_stop_core_worker(exiting_interpreter: bool) -> None:
        disconnect(exiting_interpreter)
        if core_worker := vars(ray_worker.global_worker).pop("core_worker", None):
            core_worker.shutdown_driver()

    with _replace_attributes(ray_worker, disconnect=disconnect_and_stop_core_worker):
        try:
            for thread in threading.enumerate():
                if thread.name.startswith(_DATA_THREAD_PREFIXES):
                    thread.join(_DATA_THREAD_TIMEOUT_SECONDS)
        finally:
            ray.shutdown()


def clear_auth_token_cache() -> None:
    """Make Ray read its authentication token again. It otherwise keeps the first token for the process's lifetime."""
    AuthenticationTokenLoader.instance().reset_cache()


def get_cpu_quota() -> int:
    """Return the container's CPU quota rounded down, or the machine's CPU count if there is no quota."""
    return int(get_num_cpus())


def list_local_worker_processes() -> list[psutil.Process]:
    """Return the descendants of the raylet that this process started; empty if it started none."""
    node = ray_worker._global_node
    raylets = node.all_processes.get(ray_constants.PROCESS_TYPE_RAYLET, ()) if node else ()
    processes: list[psutil.Process] = []
    for raylet in raylets:
        with suppress(psutil.NoSuchProcess):
            processes += psutil.Process(raylet.process.pid).children(recursive=True)
    return processes


@dataclass(frozen=True)
class AutoscalerReport:
    """The autoscaler's latest response to a resource request.

    Attributes:
        version: A value that differs between consecutive reports.
        is_granted: The autoscaler is adding nodes for the request, or has not rejected it.
        is_final: No later report can change `is_granted`.
    """

    version: float
    is_granted: bool
    is_final: bool


def read_autoscaler_report(resource: str, request: PlacementGroup) -> AutoscalerReport | None:
    """Return the response to `request`, a pending placement group of `resource`, or None before the first report."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    # Ray's cached autoscaler version may be from another cluster that this process has used.
    return _read_v2_report(request) if is_autoscaler_v2(fetch_from_server=True) else _read_v1_report(resource)


def _read_v2_report(request: PlacementGroup) -> AutoscalerReport | None:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    state = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status()).autoscaling_state
    if not (version := state.last_seen_cluster_resource_state_version):
        return None
    is_rejected = any(request.id.hex() in infeasible.details for infeasible in state.infeasible_gang_resource_requests)
    return AutoscalerReport(version, is_granted=not is_rejected, is_final=is_rejected)


def _read_v1_report(resource: str) -> AutoscalerReport | None:
    status_key = ray_constants.DEBUG_AUTOSCALING_STATUS.encode()
    status = json.loads(internal_kv_get_gcs_client().internal_kv_get(status_key, None) or "{}")
    if not (report := status.get("autoscaler_report")):
        return None
    is_unmanaged = any(_UNMANAGED_NODE_TYPE_PATTERN.fullmatch(node_type) for node_type in report["active_nodes"])
    is_launching = report["pending_resources"].get(resource, 0) > 0
    return AutoscalerReport(status["time"], is_granted=is_launching, is_final=is_launching or is_unmanaged)


def create_job_client(address: str, timeout: tuple[float, float]) -> "JobSubmissionClient":
    """Return a Jobs API client whose requests have a (connect, read) `timeout` in seconds. Ray's client has none."""
    from ray.job_submission import JobSubmissionClient

    class TimeoutJobClient(JobSubmissionClient):
        def _do_request(self, *args: Any, **kwargs: Any) -> Any:
            return super()._do_request(*args, timeout=timeout, **kwargs)

    return TimeoutJobClient(address)


def get_server_ray_version(client: "JobSubmissionClient") -> str:
    """Return the Ray version of the cluster that `client` is connected to."""
    return client._server_ray_version
