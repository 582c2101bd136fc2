"""A local Ray cluster under Ray's own autoscaler, with a CPU and a GPU worker group that scale from zero."""

import json
from contextlib import contextmanager

from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from tests.support.command import create_startup_hook
from tests.support.loopback import find_free_port
from tests.support.ray_cluster import start_ray_cluster

# While this file exists in the cluster's configuration directory, the launch of a GPU node blocks.
NO_GPU_CAPACITY_FILE_NAME = "no-gpu-capacity"

_AUTOSCALER_STARTUP_HOOK = """
import builtins, os, sys, time

if any(argument.endswith("/monitor.py") for argument in sys.orig_argv):
    from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

    # Ray's wheel lacks the default configuration that autoscaler version 2 reads for this provider.
    def open_file(file, *args, builtin_open=builtins.open, **kwargs):
        is_default_config = str(file).endswith("fake_multi_node/example.yaml")
        return builtin_open({config_path!r} if is_default_config else file, *args, **kwargs)

    def create_node(self, node_config, tags, *args, create=FakeMultiNodeProvider.create_node_with_resources_and_labels):
        while tags["ray-user-node-type"] == "gpu" and os.path.exists({no_capacity_path!r}):
            time.sleep(0.1)
        create(self, node_config, tags, *args)

    builtins.open = open_file
    FakeMultiNodeProvider.create_node_with_resources_and_labels = create_node
"""


def _define_node_type(max_node_count, **resources):
    return {"resources": resources | {"object_store_memory": 10**8}, "node_config": {}, "max_workers": max_node_count}


@contextmanager
def start_autoscaling_cluster(config_directory, autoscaler_version, max_gpu_nodes, head_cpu_count=0):
    """Yield a `RayCluster` that can add one node with a CPU, and `max_gpu_nodes` nodes with only a declared GPU."""
    port = find_free_port()
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": FAKE_HEAD_NODE_ID,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": _define_node_type(0, CPU=head_cpu_count),
            "cpu": _define_node_type(1, CPU=1),
            "gpu": _define_node_type(max_gpu_nodes, CPU=0, GPU=1),
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        **{f"{phase}_commands": [] for phase in ("initialization", "setup", "head_setup", "worker_setup")},
        **{key: [] for key in ("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files")},
    }
    config_path = config_directory / "cluster.json"
    config_path.write_text(json.dumps(config))
    startup_hook = _AUTOSCALER_STARTUP_HOOK.format(
        config_path=str(config_path), no_capacity_path=str(config_directory / NO_GPU_CAPACITY_FILE_NAME)
    )
    environment = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(int(autoscaler_version == 2)),
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        **create_startup_hook(config_directory / "startup", startup_hook),
    }
    head_options = [f"--autoscaling-config={config_path}"]
    with start_ray_cluster(head_cpu_count, environment=environment, head_options=head_options, port=port) as cluster:
        yield cluster
