"""Connecting to Ray: the host program's session, the cluster at RAY_ADDRESS, or an embedded instance."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import FrameType
from weakref import WeakKeyDictionary

import ray

from fmlp_jobs.cluster.embedded import start_embedded_ray
from fmlp_jobs.cluster.environment import get_external_address
from fmlp_jobs.cluster.ray_internals import clear_auth_token_cache, disable_sigterm_handlers, shut_down_ray
from fmlp_jobs.cluster.ray_logging import silence_native_logs, silence_ray_logs
from fmlp_jobs.cluster.resources import Cluster
from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.runtime.context import RunContext

CONNECT_TIMEOUT_SECONDS = 10

_clusters_by_run: WeakKeyDictionary[RunContext, Cluster] = WeakKeyDictionary()


def get_cluster(run: RunContext) -> Cluster:
    """Return the run's cluster. The first call connects to Ray, and the connection closes when the run ends."""
    if run not in _clusters_by_run:
        with run.time_stage("start Ray"):
            _clusters_by_run[run] = run.resources.enter_context(connect_to_ray(run.verbose))
    return _clusters_by_run[run]


@contextmanager
def connect_to_ray(verbose: bool) -> Iterator[Cluster]:
    """Connect to Ray until exit.

    A Ray session that the host program has opened is used and left open. Otherwise this joins the cluster at
    RAY_ADDRESS or, if that is unset or "local", starts an embedded instance.

    Args:
        verbose: Show Ray's own messages and the workers' output.

    Raises:
        UsageError: RAY_ADDRESS is a URL, or the cluster rejects the authentication token.
        JobError: The cluster at RAY_ADDRESS is unreachable.
    """
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(silence_ray_logs())
        if ray.is_initialized():
            yield Cluster(is_embedded=False)
            return
        address = get_external_address()
        # One process may run several jobs, each with a different token.
        clear_auth_token_cache()
        stack.callback(clear_auth_token_cache)
        with _defer_interrupts(), disable_sigterm_handlers(), nullcontext() if verbose else silence_native_logs():
            stack.enter_context(_join_cluster(address, verbose) if address else start_embedded_ray(verbose))
        yield Cluster(is_embedded=address is None)


def create_authentication_error(address: str) -> UsageError:
    """Return the error for a token that the cluster at `address` has rejected."""
    return UsageError(
        f"The Ray cluster at {address} rejected the authentication token. Set RAY_AUTH_TOKEN to the output of "
        "`ray get-auth-token` on its head node, or set RAY_AUTH_MODE=disabled if it uses no token."
    )


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Deliver a SIGINT or SIGTERM only on exit, because a partly started Ray cannot be shut down cleanly.

    A second signal interrupts immediately. Restoring the handlers also removes those of Ray's native code.
    """
    pending_signals: list[int] = []

    def defer_signal(signal_number: int, frame: FrameType | None) -> None:
        if pending_signals:
            raise KeyboardInterrupt
        pending_signals.append(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, defer_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and signal.getsignal(signal_number) not in (None, signal.SIG_IGN)
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
        if pending_signals:
            signal.raise_signal(pending_signals[0])


@contextmanager
def _join_cluster(address: str, verbose: bool) -> Iterator[None]:
    _validate_address(address)
    with ExitStack() as stack:
        stack.callback(shut_down_ray)
        try:
            ray.init(address, log_to_driver=verbose, logging_level=logging.getLogger("ray").level)
        except ray.exceptions.AuthenticationError as error:
            raise create_authentication_error(address) from error
        except ConnectionError as error:
            raise JobError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield


def _validate_address(address: str) -> None:
    """Reject a URL, or a HOST:PORT that accepts no connection, which `ray.init` would retry for many minutes."""
    if "://" in address:
        raise UsageError(
            "RAY_ADDRESS must be the head node's HOST:PORT, or auto. To reach a cluster by its URL, use fmlp submit."
        )
    host, _, port = address.rpartition(":")
    if port.isdigit():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=CONNECT_TIMEOUT_SECONDS).close()
        except OSError as error:
            raise JobError(f"No Ray cluster is reachable at {address}. Check RAY_ADDRESS, or unset it.") from error
