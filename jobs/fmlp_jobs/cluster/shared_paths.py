"""Checking that a local path refers to the same files on every worker node."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fmlp_jobs.cluster.resources import Cluster
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.archive import ArchiveLocation
from fmlp_jobs.storage.local import LocalLocation

SHARED_STORAGE_REMEDY = "Put it in S3, or on a file system that all nodes mount."


def require_shared_path(cluster: Cluster, location: Location) -> None:
    """Check that every worker node can access `location`. S3 locations and embedded clusters always pass.

    Only a worker node can perform the check, so one is started if the driver's node is the only one.

    Raises:
        UsageError: `location` is a local path that another node with CPUs or GPUs cannot access.
    """
    if isinstance(location, ArchiveLocation):
        location = location.archive
    if cluster.is_embedded or not isinstance(location, LocalLocation):
        return
    cpu_count = cluster.count_resource("CPU")
    if not cpu_count:
        cluster.require_cpu()
    elif not _list_remote_worker_node_ids(cluster) and not cluster.try_scale_up("CPU", cpu_count + 1):
        return

    check_exists = ray.remote(num_cpus=0)(lambda path: path.exists())
    # Soft affinity, so that a node that has just left the cluster does not fail the check.
    strategies = [
        NodeAffinitySchedulingStrategy(node_id, soft=True) for node_id in _list_remote_worker_node_ids(cluster)
    ]
    with _find_or_create_probe_file(location) as probe_path:
        result_refs = [check_exists.options(scheduling_strategy=strategy).remote(probe_path) for strategy in strategies]
        if not all(ray.get(result_refs)):
            raise UsageError(f"Other nodes of the cluster cannot access {location}. {SHARED_STORAGE_REMEDY}")


def _list_remote_worker_node_ids(cluster: Cluster) -> list[str]:
    driver_node_id = ray.get_runtime_context().get_node_id()
    return [
        node.id for node in cluster.list_nodes() if node.id != driver_node_id and (node.cpu_count or node.gpu_count)
    ]


@contextmanager
def _find_or_create_probe_file(location: LocalLocation) -> Iterator[Path]:
    """Yield a file under `location`, or else a temporary file in its nearest existing directory.

    Checking the directory itself would accept an unrelated, empty directory with the same path on another node.
    """
    if location.path.is_file():
        yield location.path
        return
    for entry in location.walk():
        if (file_path := location.path / entry.path).exists():
            yield file_path
            return
    existing_directory = next(path for path in (location.path, *location.path.parents) if path.exists())
    with tempfile.NamedTemporaryFile(dir=existing_directory, prefix=".fmlp-") as probe_file:
        yield Path(probe_file.name)
