"""Detection of an external Ray cluster, without importing or starting Ray."""

import sys

from fmlp_jobs.cluster.environment import get_external_address
from fmlp_jobs.runtime.context import RunContext


def has_external_cluster(run: RunContext) -> bool:
    """Return True if RAY_ADDRESS or the host program supplies a cluster for `run`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from fmlp_jobs.cluster.connection import get_cluster

        return not get_cluster(run).is_embedded
    return get_external_address() is not None
