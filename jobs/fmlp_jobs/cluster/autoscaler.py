"""Requesting resources from Ray's autoscaler.

Neither autoscaler version publishes its configuration, so a job cannot see worker groups that have no nodes. Instead,
it creates a pending placement group and reads the autoscaler's response from the report that `ray status` shows.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from fmlp_jobs.cluster.ray_internals import read_autoscaler_report

# An autoscaler reports every 5 s, but on Kubernetes it may start after the job.
RESPONSE_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.25
# The first report predates the request, and the second may have been in progress when the request was made.
_STALE_REPORT_COUNT = 2


def count_resource(resource: str) -> int:
    """Return the total amount of `resource` on the live nodes, including the allocated amount."""
    return int(ray.cluster_resources().get(resource, 0))


def wait_for_resource(resource: str, amount: int, timeout_seconds: float) -> bool:
    """Return True as soon as the cluster has `amount` of `resource`, or False after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while count_resource(resource) < amount:
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)
    return True


@contextmanager
def request_resource(resource: str, amount: int) -> Iterator[bool]:
    """Request a total of `amount` of `resource`, which starts nodes, and withdraw the request on exit.

    Yields:
        True if the cluster has `amount` or the autoscaler accepts the request. Acceptance does not guarantee that
        the cloud provider has the capacity.
    """
    request = placement_group([{resource: 1}] * amount)
    try:
        yield _wait_for_response(resource, amount, request)
    finally:
        remove_placement_group(request)


def _wait_for_response(resource: str, amount: int, request: PlacementGroup) -> bool:
    report_versions = set()
    deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
    while count_resource(resource) < amount:
        if report := read_autoscaler_report(resource, request):
            report_versions.add(report.version)
            if report.is_final or len(report_versions) > _STALE_REPORT_COUNT:
                return report.is_granted or count_resource(resource) >= amount
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)
    return True
