"""The assumptions that `ray_internals` makes about Ray's private API. These tests inspect Ray and never start it."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import ray
from ray._private import ray_constants, services, utils, worker
from ray._private.node import Node
from ray.autoscaler._private.autoscaler import AutoscalerSummary
from ray.core.generated import autoscaler_pb2
from ray.dashboard.modules.dashboard_sdk import SubmissionClient
from ray.data._internal.block_batching.util import iter_threaded
from ray.data._internal.execution import streaming_executor
from ray.data._internal.execution.operators import actor_pool_map_operator
from ray.data._internal.stats import _StatsManager
from ray.train.v2.api import data_parallel_trainer

from fmlp_jobs.cluster import ray_internals
from tests.support.paths import REPOSITORY_ROOT

RAY_DIRECTORY = Path(ray.__file__).parent
PRIVATE_RAY_NAME_PATTERN = re.compile(r"\bray(\.\w+)*\.(_(?!_)|experimental|core\.generated|autoscaler)")

PATCHED_ATTRIBUTES = {
    ray_internals.isolate_local_node: {
        Node: ["start_api_server"],
        ray_constants: ["ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"],
    },
    lambda: ray_internals.disable_node_helpers(verbose=False): {
        Node: ["start_monitor", "start_log_monitor"],
        services: ["start_ray_process"],
        utils: ["get_dashboard_dependency_error"],
    },
    lambda: ray_internals.import_while_node_starts("ray.data"): {Node: ["start_ray_processes"]},
    ray_internals.disable_data_helper_actors: {
        streaming_executor: ["create_cluster_autoscaler"],
        _StatsManager: ["gen_dataset_id_from_stats_actor", "register_dataset_to_stats_actor"],
        actor_pool_map_operator: ["get_or_create_actor_location_tracker", "get_actor_locations"],
    },
    ray_internals.disable_placement_group_cleaner: {data_parallel_trainer: ["PlacementGroupCleanerCallback"]},
    ray_internals.disable_sigterm_handlers: {utils: ["set_sigterm_handler"]},
    ray_internals.suppress_raylet_messages: {worker: ["print_to_stdstream"]},
}


def find_names(pattern, *objects):
    """Return the distinct matches of `pattern` in the source code of `objects`."""
    return {name for inspected_object in objects for name in re.findall(pattern, inspect.getsource(inspected_object))}


@pytest.fixture(scope="module")
def ray_sources():
    return {path.relative_to(RAY_DIRECTORY).as_posix(): path.read_bytes() for path in RAY_DIRECTORY.rglob("*.py")}


def test_only_the_api_server_calls_the_cloud_metadata_probe(ray_sources):
    def find_files(*names):
        return {path for path, source in ray_sources.items() if any(name.encode() in source for name in names)}

    usage_module = "_common/usage/usage_lib.py"
    assert find_files("http://169.254.169.254", "metadata.google.internal") == {
        usage_module,
        "_private/accelerators/tpu.py",  # runs only on a machine with TPU devices
        "_private/test_utils.py",
    }
    assert find_files("get_cloud_from_metadata_requests") == {
        usage_module,
        "autoscaler/_private/_azure/node_provider.py",  # runs only on a cluster that was launched on Azure
    }
    assert find_files("get_cluster_config_to_report") == {
        usage_module,
        "dashboard/modules/usage_stats/usage_stats_head.py",  # a module of the API server
    }


def test_a_head_node_starts_the_api_server_only_through_the_patched_method():
    assert find_names(r"self\.(start_\w+)\(", Node.start_head_processes, Node.start_ray_processes) == {
        "start_api_server",
        "start_gcs_server",
        "start_log_monitor",
        "start_monitor",
        "start_ray_client_server",
        "start_raylet",
    }
    assert inspect.getsource(Node).count("services.start_api_server(") == 1
    assert "services.start_api_server(" in inspect.getsource(Node.start_api_server)


@pytest.mark.parametrize(
    ("caller", "expression"),
    [
        (services.get_node_ip_address, "ray_constants.ENABLE_RAY_CLUSTER"),
        (services.start_raylet, "ray._private.utils.get_dashboard_dependency_error() is not None"),
        (services.start_raylet, '"--dashboard_agent_command={}"'),
        (worker._maybe_modify_runtime_env, "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
        (worker.listen_error_messages, " print_to_stdstream("),
        (worker.init, 'kwargs.pop("_system_config"'),
        (worker.init, "_global_node = ray._private.node.Node("),
        (worker.init, "ray._private.utils.set_sigterm_handler("),
        (worker.shutdown, " disconnect(_exiting_interpreter)"),
        (worker.shutdown, "global_worker.core_worker.shutdown_driver()"),
        (iter_threaded, 'name="iter_threaded"'),
        (streaming_executor.StreamingExecutor, 'thread_name = f"StreamingExecutor-'),
        (Node.__init__, "self.start_ray_processes()"),
        (Node._register_shutdown_hooks, "ray._private.utils.set_sigterm_handler("),
        (Node.start_raylet, "self.all_processes[ray_constants.PROCESS_TYPE_RAYLET]"),
        (streaming_executor.StreamingExecutor, " create_cluster_autoscaler("),
        (actor_pool_map_operator, "=get_or_create_actor_location_tracker()"),
        (actor_pool_map_operator, "actor_location_tracker.update_actor_location.remote("),
        (actor_pool_map_operator, " get_actor_locations("),
        (data_parallel_trainer.DataParallelTrainer, " PlacementGroupCleanerCallback()"),
        (SubmissionClient._check_connection_and_version_with_url, "self._server_ray_version = running_ray_version"),
        (SubmissionClient._do_request, "requests.request("),
    ],
    ids=lambda value: value.strip() if isinstance(value, str) else value.__name__,
)
def test_ray_still_uses_the_private_name(caller, expression):
    assert expression in inspect.getsource(caller)


def test_the_ray_data_replacements_cover_every_method_that_ray_calls():
    assert find_names(r"_cluster_autoscaler\.(\w+)", streaming_executor) == {
        "get_total_resources",
        "on_executor_shutdown",
        "try_trigger_scaling",
    }
    assert {name for name in vars(_StatsManager) if not name.startswith("_")} == {
        "gen_dataset_id_from_stats_actor",
        "register_dataset_to_stats_actor",
        "update_execution_metrics",
        "update_iteration_metrics",
    }


def test_autoscaler_reports_have_the_fields_that_are_read():
    assert {"active_nodes", "pending_resources"} <= set(AutoscalerSummary.__dataclass_fields__)
    state_fields = set(autoscaler_pb2.AutoscalingState.DESCRIPTOR.fields_by_name)
    assert {"last_seen_cluster_resource_state_version", "infeasible_gang_resource_requests"} <= state_fields
    assert "details" in autoscaler_pb2.GangResourceRequest.DESCRIPTOR.fields_by_name


@pytest.mark.parametrize("apply_patch", PATCHED_ATTRIBUTES)
def test_patch_replaces_attributes_and_restores_them_after_an_exception(apply_patch, monkeypatch):
    def get_attributes():
        targets = PATCHED_ATTRIBUTES[apply_patch]
        return [inspect.getattr_static(target, name) for target, names in targets.items() for name in names]

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)  # Ray's default on Linux; False in these tests
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    original_attributes = get_attributes()
    with pytest.raises(KeyboardInterrupt), apply_patch():
        assert all(
            patched_value is not original_value
            for patched_value, original_value in zip(get_attributes(), original_attributes, strict=True)
        )
        raise KeyboardInterrupt
    assert get_attributes() == original_attributes


def test_patch_raises_if_ray_has_removed_the_attribute(monkeypatch):
    monkeypatch.delattr(Node, "start_api_server")
    with pytest.raises(AttributeError, match="start_api_server"), ray_internals.isolate_local_node():
        pass


def test_no_other_module_uses_private_ray_names_or_mocks():
    def has_forbidden_name(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
                code = ast.unparse(node).replace(" import ", ".")
                if PRIVATE_RAY_NAME_PATTERN.search(code) or re.search(r"\bunittest\b", code):
                    return True
        return False

    paths = [path for package in ("fmlp_core", "jobs/fmlp_jobs") for path in (REPOSITORY_ROOT / package).rglob("*.py")]
    assert [path.name for path in paths if has_forbidden_name(path)] == ["ray_internals.py"]
