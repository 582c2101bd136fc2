"""The submitting side: check the cluster's Ray version, upload the job, and relay its log and exit status."""

import json
import logging
import secrets
import shlex
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

import requests
import tenacity
from pydantic import TypeAdapter, ValidationError
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from fmlp_jobs.cluster.connection import create_authentication_error
from fmlp_jobs.cluster.environment import override_environment
from fmlp_jobs.cluster.ray_internals import create_job_client, get_server_ray_version
from fmlp_jobs.cluster.ray_logging import silence_ray_logs
from fmlp_jobs.commands.submit.bundle import read_requirements, write_bundle
from fmlp_jobs.commands.submit.paths import resolve_relative_paths
from fmlp_jobs.config import Config, HttpUrl
from fmlp_jobs.errors import AlertError, JobError, UsageError
from fmlp_jobs.runtime.progress import progress_logger

logger = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = (10, 120)  # to connect, and to read the response
RECONNECT_TIMEOUT_SECONDS = 300  # a port-forward can drop while the job continues
STOP_GRACE_PERIOD_SECONDS = 30  # for a stopped job to commit its finished work

# Each poll downloads the whole log, so the interval grows with the job's duration.
_MIN_POLL_INTERVAL_SECONDS = 0.5
_MAX_POLL_INTERVAL_SECONDS = 15
_POLL_INTERVAL_GROWTH = 1 / 60

_ERROR_PREFIX = "Error: "
_RAY_STATUS_MESSAGES = ("Running entrypoint for job", "Runtime env is setting up")
_COMMAND_NOT_FOUND_STATUS = 127
_ERROR_CLASSES_BY_EXIT_STATUS = {error_class.exit_status: error_class for error_class in (UsageError, AlertError)}
_REQUEST_ERRORS = (OSError, RuntimeError)  # requests raises OSError; Ray raises RuntimeError for an HTTP error status


def submit_job(config: Config, address: str, wait: bool) -> str:
    """Submit a job to a Ray cluster.

    Args:
        config: The validated job.
        address: The URL of the cluster's dashboard.
        wait: Relay the job's log, and block until the job ends.

    Returns:
        The job's submission ID.

    Raises:
        UsageError: The address, the token or the cluster's versions are wrong, or the job exited with status 2.
        JobError: The cluster is unreachable, or the job failed or was stopped.
        AlertError: The job completed, and exited with status 3 because of `fail_on`.
    """
    job_id = f"fmlp-{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
    instructions = (
        f"Follow it with: ray job logs --follow --address {address} {job_id}\n"
        f"Stop it with:   ray job stop --address {address} {job_id}"
    )
    with nullcontext() if config.verbose else silence_ray_logs():
        client = _connect_to_dashboard(address)
        try:
            with _translate_request_errors(address):
                _upload_job(client, config, job_id)
            if wait:
                progress_logger.info("Submitted job %s. Ctrl-C leaves it running.", job_id)
                message = f"Lost the connection to the cluster, where the job may still be running.\n{instructions}"
                with _translate_request_errors(address, message):
                    job, error_message = _relay_job_log(client, job_id, config.verbose)
                _raise_for_job_status(job, error_message)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Detached from job {job_id}, which is not stopped.\n{instructions}") from None
    return job_id


@contextmanager
def _translate_request_errors(address: str, message: str | None = None) -> Iterator[None]:
    """Convert a failed request to a `JobError` with `message`, or by default with the cause that the cluster gave."""
    try:
        yield
    except AuthenticationError as error:
        raise create_authentication_error(address) from error
    except _REQUEST_ERRORS as error:
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")
        raise JobError(message or f"The cluster did not accept the job: {cause}.") from error


def _connect_to_dashboard(address: str) -> JobSubmissionClient:
    try:
        TypeAdapter(HttpUrl).validate_python(address)
    except ValidationError:
        raise UsageError("--address must be a URL without a password, such as http://localhost:8265.") from None
    message = (
        f"No Ray dashboard is reachable at {address}. "
        "Check the address (the port is usually 8265) and any tunnel to it."
    )
    # Ray gives RAY_API_SERVER_ADDRESS, and then RAY_ADDRESS, precedence over the address argument.
    with _translate_request_errors(address, message), override_environment({"RAY_API_SERVER_ADDRESS": address}):
        requests.head(address, timeout=REQUEST_TIMEOUT_SECONDS)  # Ray would report a missing token first
        client = create_job_client(address, REQUEST_TIMEOUT_SECONDS)
    ray_version, ray_specifier = get_server_ray_version(client), read_requirements()["ray"]
    if not ray_specifier.contains(ray_version, prereleases=True):
        raise UsageError(
            f"The cluster runs Ray {ray_version}, but this version of fmlp requires ray{ray_specifier}. "
            "Start the cluster from the image of infra/Dockerfile."
        )
    return client


def _upload_job(client: JobSubmissionClient, config: Config, job_id: str) -> None:
    entrypoint = ["exec", "python", "-m", "fmlp_jobs.driver", json.dumps(resolve_relative_paths(config))]
    with tempfile.TemporaryDirectory(prefix="fmlp-submit-") as bundle_directory:
        write_bundle(Path(bundle_directory))
        client.submit_job(
            submission_id=job_id,
            entrypoint=shlex.join(entrypoint),
            # Ray puts `working_dir` first on every process's import path. No local environment variable is sent.
            runtime_env={
                "working_dir": bundle_directory,
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_GRACE_PERIOD_SECONDS)},
            },
        )


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_REQUEST_ERRORS),
    stop=tenacity.stop_after_delay(RECONNECT_TIMEOUT_SECONDS),
    wait=tenacity.wait_exponential(max=_MAX_POLL_INTERVAL_SECONDS),
    reraise=True,
)
def _fetch_job_and_log(client: JobSubmissionClient, job_id: str) -> tuple[JobDetails, str]:
    job = client.get_job_info(job_id)  # before the log, so that the log of a finished job is complete
    return job, client.get_job_logs(job_id)


def _relay_job_log(client: JobSubmissionClient, job_id: str, verbose: bool) -> tuple[JobDetails, str | None]:
    """Log the job's output until the job ends. Return its final state, and its error message if it printed one."""
    start_time = time.monotonic()
    relayed_length = 0
    error_message = None
    while True:
        job, log = _fetch_job_and_log(client, job_id)
        complete_lines = log if job.status.is_terminal() else log[: log.rfind("\n") + 1]
        for line in complete_lines[relayed_length:].splitlines():
            is_error = line.startswith(_ERROR_PREFIX)
            if is_error:
                error_message = line.removeprefix(_ERROR_PREFIX)
            if verbose or not (is_error or any(message in line for message in _RAY_STATUS_MESSAGES)):
                logger.info("%s", line)
        relayed_length = max(relayed_length, len(complete_lines))
        if job.status.is_terminal():
            return job, error_message
        poll_interval = _MIN_POLL_INTERVAL_SECONDS + _POLL_INTERVAL_GROWTH * (time.monotonic() - start_time)
        time.sleep(min(poll_interval, _MAX_POLL_INTERVAL_SECONDS))


def _raise_for_job_status(job: JobDetails, error_message: str | None) -> None:
    """Unless `job` succeeded, raise the error class that matches its exit status."""
    if job.status == JobStatus.SUCCEEDED:
        return
    if job.status == JobStatus.STOPPED:
        raise JobError(f"Job {job.submission_id} was stopped. Finished work is kept; submit it again to resume.")
    if job.driver_exit_code == _COMMAND_NOT_FOUND_STATUS:
        raise UsageError("The cluster has no `python` on its PATH. Start Ray from an activated environment.")
    first_line = (job.message or "Ray reported no cause").strip().partition("\n")[0]
    cause = first_line.partition(", last available logs")[0].rstrip(".")
    error_class = _ERROR_CLASSES_BY_EXIT_STATUS.get(job.driver_exit_code, JobError)
    raise error_class(error_message or f"Job {job.submission_id} failed: {cause}. Submit it again to resume.")
