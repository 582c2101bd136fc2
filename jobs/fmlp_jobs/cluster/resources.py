"""The nodes, CPUs and GPUs of the connected cluster, and scaling it up."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import ray

from fmlp_jobs.cluster import autoscaler
from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.runtime.progress import progress_logger

logger = logging.getLogger(__name__)

# The timeout for nodes that are still joining a cluster whose autoscaler is absent or has rejected a request.
NODE_JOIN_TIMEOUT_SECONDS = 20
# The timeout for required nodes that the autoscaler is starting. It equals Ray Data's no-progress timeout.
SCALE_UP_TIMEOUT_SECONDS = 1800
# The timeout for a GPU node when --gpus is not given, after which the job uses CPUs.
OPTIONAL_GPU_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Node:
    """A live node and the resources that it declares to Ray."""

    id: str
    cpu_count: float
    gpu_count: float


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster that this process is connected to.

    Attributes:
        is_embedded: The cluster is a single local node that was started for this run, and cannot scale up.
    """

    is_embedded: bool

    def list_nodes(self) -> list[Node]:
        """Return the live nodes."""
        return [
            Node(node["NodeID"], node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
            for node in ray.nodes()
            if node["Alive"]
        ]

    def count_resource(self, resource: str) -> int:
        """Return the total amount of `resource`, "CPU" or "GPU", on the live nodes, including the allocated amount."""
        return autoscaler.count_resource(resource)

    def try_scale_up(self, resource: str, amount: int) -> bool:
        """Scale the cluster to at least `amount` of `resource`, and wait for the new nodes.

        Returns:
            True once the cluster has `amount`; False if there is no autoscaler or it rejects the request.

        Raises:
            JobError: The autoscaler accepted the request, but the nodes did not join in time.
        """
        with self._request_resource(resource, amount) as is_granted:
            if is_granted and self.count_resource(resource) < amount:
                progress_logger.info("Waiting for the cluster to scale up to %d %s(s).", amount, resource)
                if not autoscaler.wait_for_resource(resource, amount, SCALE_UP_TIMEOUT_SECONDS):
                    raise JobError(
                        f"The cluster did not scale up to {amount} {resource}(s) within {SCALE_UP_TIMEOUT_SECONDS} s. "
                        "Check its autoscaler."
                    )
            return is_granted

    def require_resource(self, resource: str, amount: int, remedy: str) -> None:
        """Block until the cluster has at least `amount` of `resource`, scaling it up if necessary.

        Raises:
            UsageError: The cluster cannot scale to `amount`. The message ends with `remedy`.
            JobError: The autoscaler accepted the request, but the nodes did not join in time.
        """
        if not self.try_scale_up(resource, amount):
            self._wait_for_joining_nodes(resource, amount, remedy)

    def require_cpu(self) -> None:
        """Block until the cluster has a CPU for tasks. A head node often declares none."""
        self.require_resource("CPU", 1, "Add a worker node with CPUs.")

    def acquire_gpus(self, requested_count: int | None, *, allow_scale_up: bool = True) -> int:
        """Block until the cluster has a CPU and, if the job is to use GPUs, at least one GPU.

        Args:
            requested_count: The value of --gpus. None selects the GPUs that are present.
            allow_scale_up: If `requested_count` is None and no GPU is present, request a GPU node and wait up to
                `OPTIONAL_GPU_TIMEOUT_SECONDS` for it.

        Returns:
            The number of GPUs to use; 0 means that the job runs on CPUs.

        Raises:
            UsageError: The cluster cannot scale to `requested_count` GPUs, or has no CPU.
            JobError: The autoscaler accepted the request for `requested_count` GPUs, but none joined in time.
        """
        if requested_count:
            self._require_gpus(requested_count)
        elif requested_count is None and allow_scale_up and not self.is_embedded:
            self._request_optional_gpu()
        self.require_cpu()
        return self.count_resource("GPU") if requested_count is None else requested_count

    def _require_gpus(self, gpu_count: int) -> None:
        with self._request_resource("GPU", gpu_count) as is_granted:
            if not is_granted:
                self._wait_for_joining_nodes("GPU", gpu_count, "Lower --gpus, or omit it.")
            if not self._wait_for_first_gpu(SCALE_UP_TIMEOUT_SECONDS):
                raise JobError(
                    f"--gpus is {gpu_count}, but no GPU node joined the cluster within {SCALE_UP_TIMEOUT_SECONDS} s. "
                    "Check the autoscaler and the GPU quota, or pass --gpus 0."
                )

    def _request_optional_gpu(self) -> None:
        with self._request_resource("GPU", 1) as is_granted:
            if not is_granted:
                logger.info("The cluster has no GPU and cannot add one, so the job runs on its CPUs.")
            elif not self._wait_for_first_gpu(OPTIONAL_GPU_TIMEOUT_SECONDS):
                logger.warning(
                    "No GPU node joined the cluster within %d s, so the job runs on its CPUs. "
                    "To wait longer, pass --gpus N.",
                    OPTIONAL_GPU_TIMEOUT_SECONDS,
                )

    def _wait_for_first_gpu(self, timeout_seconds: float) -> bool:
        if self.count_resource("GPU"):
            return True
        logger.info("Waiting for the cluster to start a GPU node. To run on its CPUs instead, pass --gpus 0.")
        deadline = time.monotonic() + timeout_seconds
        self.require_cpu()  # the first CPU node starts concurrently with the GPU node
        return autoscaler.wait_for_resource("GPU", 1, deadline - time.monotonic())

    def _request_resource(self, resource: str, amount: int) -> AbstractContextManager[bool]:
        """Like `autoscaler.request_resource`, but make no request if `amount` is present or the cluster is embedded."""
        is_present = self.count_resource(resource) >= amount
        if is_present or self.is_embedded:
            return nullcontext(is_present)
        return autoscaler.request_resource(resource, amount)

    def _wait_for_joining_nodes(self, resource: str, amount: int, remedy: str) -> None:
        if not autoscaler.wait_for_resource(resource, amount, 0 if self.is_embedded else NODE_JOIN_TIMEOUT_SECONDS):
            raise UsageError(
                f"The job needs {amount} {resource}(s); the cluster has {self.count_resource(resource)} "
                f"and cannot scale to that. {remedy}"
            )
