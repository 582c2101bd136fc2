"""The retry policy of S3 requests.

botocore's built-in policy stops retrying within 2 seconds, and does not retry errors in reading the response body.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import tenacity
from botocore import exceptions

from fmlp_jobs.storage.base import reachable_endpoints
from fmlp_jobs.storage.s3_errors import is_transient_error, translate_error

OUTAGE_TIMEOUT_SECONDS = 150.0
FIRST_CONNECTION_TIMEOUT_SECONDS = 2.0
WARNING_DELAY_SECONDS = 5.0
_INITIAL_BACKOFF_SECONDS = 0.05
# Less than the time for which another run polls an expired lease, so that the holder renews it before a takeover.
_MAX_BACKOFF_SECONDS = 4.0
_MIN_ATTEMPTS = 3

_progress_logger = logging.getLogger("fmlp_jobs.progress")


@dataclass
class _Outage:
    """An uninterrupted sequence of transient errors from one endpoint. Times are from `time.monotonic`."""

    start_time: float
    last_failure_time: float
    is_logged: bool = False


# Shared by all requests, so that `OUTAGE_TIMEOUT_SECONDS` applies per outage and not per queued request.
_outages_by_endpoint: dict[str, _Outage] = {}


def call_with_retries[Result](endpoint: str, send_request: Callable[[], Result]) -> Result:
    """Return `send_request()`, repeating it after transient errors for up to `OUTAGE_TIMEOUT_SECONDS`.

    An `endpoint` that has never accepted a connection is probably mistyped, so it fails after
    `FIRST_CONNECTION_TIMEOUT_SECONDS` instead.
    """

    def is_retryable(state: tenacity.RetryCallState) -> bool:
        """Record the outcome of an attempt, and return True if it is a transient error."""
        assert state.outcome
        error = state.outcome.exception()
        if not isinstance(error, exceptions.ConnectionError | exceptions.NoCredentialsError):
            reachable_endpoints.add(endpoint)
        if error and is_transient_error(error):
            _record_failure(endpoint, error)
            return True
        _outages_by_endpoint.pop(endpoint, None)
        return False

    def has_timed_out(state: tenacity.RetryCallState) -> bool:
        if endpoint not in reachable_endpoints:
            return time.monotonic() - state.start_time >= FIRST_CONNECTION_TIMEOUT_SECONDS
        outage = _outages_by_endpoint.get(endpoint)
        start_time = min(state.start_time, outage.start_time) if outage else state.start_time
        return state.attempt_number >= _MIN_ATTEMPTS and time.monotonic() - start_time >= OUTAGE_TIMEOUT_SECONDS

    backoff = tenacity.wait_random_exponential(_INITIAL_BACKOFF_SECONDS, max=_MAX_BACKOFF_SECONDS)
    return tenacity.Retrying(retry=is_retryable, stop=has_timed_out, wait=backoff, reraise=True)(send_request)


def _record_failure(endpoint: str, error: BaseException) -> None:
    """Start or extend the outage of `endpoint`, and log it once it has lasted for `WARNING_DELAY_SECONDS`."""
    now = time.monotonic()
    outage = _outages_by_endpoint.get(endpoint)
    if outage is None or now - outage.last_failure_time > OUTAGE_TIMEOUT_SECONDS / 2:
        outage = _outages_by_endpoint[endpoint] = _Outage(start_time=now, last_failure_time=now)
    outage.last_failure_time = now
    if not outage.is_logged and now - outage.start_time >= WARNING_DELAY_SECONDS:
        outage.is_logged = True
        cause = getattr(translate_error(error), "strerror", error)
        _progress_logger.warning(
            "%s is unavailable: %s. Retrying for up to %d s.", endpoint, cause, OUTAGE_TIMEOUT_SECONDS
        )
