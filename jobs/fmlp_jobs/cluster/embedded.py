"""A single-node Ray instance for one run: bound to loopback, with no dashboard and no outbound connections."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil
import ray

from fmlp_jobs.cluster import ray_internals
from fmlp_jobs.cluster.environment import override_environment


@contextmanager
def start_embedded_ray(verbose: bool) -> Iterator[None]:
    """Start Ray on this machine and connect to it; on exit, stop it and all its processes.

    Args:
        verbose: Forward the workers' output to this process.
    """
    with ExitStack() as stack:
        stack.enter_context(override_environment(_build_environment()))
        stack.enter_context(ray_internals.isolate_local_node())
        stack.enter_context(ray_internals.disable_node_helpers(verbose))
        stack.enter_context(ray_internals.import_while_node_starts("ray.data"))
        stack.callback(_stop_local_node)
        ray.init(
            "local",
            num_cpus=_count_usable_cpus(),
            include_dashboard=False,
            log_to_driver=verbose,
            logging_level=logging.getLogger("ray").level,  # the default would overwrite the host program's level
            **ray_internals.NO_TELEMETRY_INIT_OPTIONS,
        )
        stack.enter_context(ray_internals.disable_data_helper_actors())
        yield


def _build_environment() -> dict[str, str]:
    environment = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # otherwise Ray writes a token to the user's home directory
        "RAY_preload_python_modules": "ray.data",  # idle workers preload it while the driver builds the pipeline
        # `ray.data` loads OpenBLAS before Ray sets OMP_NUM_THREADS, so each worker would start one thread per core.
        "OPENBLAS_NUM_THREADS": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # selects the loopback interface, on Linux too
        # Ray's default niceness of 15 starves the workers whenever another program competes for the CPUs.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
    }
    if sys.platform == "linux":
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return environment


def _count_usable_cpus() -> int:
    """Return the smaller of the CPU quota and the size of the affinity mask, which Ray ignores."""
    cpu_count = ray_internals.get_cpu_quota()
    if hasattr(os, "sched_getaffinity"):
        cpu_count = min(cpu_count, len(os.sched_getaffinity(0)))
    return max(1, cpu_count)


def _stop_local_node() -> None:
    """Stop Ray and kill its remaining workers. A worker that exits during shutdown can otherwise hang indefinitely."""
    worker_processes = ray_internals.list_local_worker_processes()
    ray_internals.shut_down_ray()
    for process in worker_processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
