"""Create the nightly RayJob from the suspended template, wait for it, and exit with its status.

The arguments are appended to the entrypoint. Failed runs are retried here, because KubeRay's `backoffLimit` would retry
an alert of --fail-on, and would not retry the loss of the head node.

Every run uses the same RayJob name, so Kubernetes rejects a second run while the first exists, even if the pod that
watched the first has been evicted.
"""

import re
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

TEMPLATE_NAME = "fmlp-template"
JOB_NAME = "fmlp-nightly"
TERMINAL_STATUSES = ("Complete", "Failed", "ValidationFailed")
MAX_ATTEMPTS = 2
FAILURE_EXIT_STATUS = 1
FINAL_EXIT_STATUSES = (0, 2, 3)  # fmlp's success, invalid input and --fail-on, which a retry would repeat
FINAL_FAILURE_REASONS = ("DeadlineExceeded", "PreRunningDeadlineExceeded", "ValidationFailed")
EXIT_STATUS_PATTERN = re.compile(r"Job entrypoint command failed with exit code (\d+)")  # in Ray's status message
POLL_INTERVAL_SECONDS = 15
REQUEST_TIMEOUT_SECONDS = 30
RETRY_POLICY = Retry(total=8, backoff_factor=1, status_forcelist=(429, 500, 503))
SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")

JsonObject = dict[str, Any]


def send_rayjob_request(method: str, name: str = "", body: JsonObject | None = None) -> JsonObject | None:
    """Send a request for this namespace's RayJobs. Return the response, or None if `name` does not exist."""
    namespace = (SERVICE_ACCOUNT_DIRECTORY / "namespace").read_text()
    token = (SERVICE_ACCOUNT_DIRECTORY / "token").read_text()  # read for each request, because Kubernetes rotates it
    with requests.Session() as session:
        session.mount("https://", HTTPAdapter(max_retries=RETRY_POLICY))
        response = session.request(
            method,
            f"https://kubernetes.default.svc/apis/ray.io/v1/namespaces/{namespace}/rayjobs/{name}".rstrip("/"),
            json=body,
            headers={"Authorization": f"Bearer {token}"},
            verify=str(SERVICE_ACCOUNT_DIRECTORY / "ca.crt"),
            timeout=REQUEST_TIMEOUT_SECONDS,
        )
    if name and response.status_code == HTTPStatus.NOT_FOUND:
        return None
    response.raise_for_status()
    return response.json()


def is_terminal(job: JsonObject) -> bool:
    return job.get("status", {}).get("jobDeploymentStatus") in TERMINAL_STATUSES


class NightlyJobError(Exception):
    """The RayJob could not be started, or was deleted."""


def execute_rayjob(send_request: Callable[..., JsonObject | None], arguments: Sequence[str]) -> JsonObject:
    """Replace the previous RayJob with a new one, wait for it, and return its final `status` object."""
    if previous_job := send_request("GET", JOB_NAME):
        if not is_terminal(previous_job):
            raise NightlyJobError(f"The RayJob {JOB_NAME} is still running, so this run is skipped.")
        # Foreground deletion removes the RayJob only after its cluster.
        send_request("DELETE", JOB_NAME, {"propagationPolicy": "Foreground"})
        while send_request("GET", JOB_NAME):
            time.sleep(POLL_INTERVAL_SECONDS)
    if not (template := send_request("GET", TEMPLATE_NAME)):
        raise NightlyJobError(f"The RayJob {TEMPLATE_NAME} is missing. Apply infra/kubernetes/nightly again.")

    metadata = {"name": JOB_NAME, "labels": template["metadata"].get("labels", {})}
    entrypoint = " ".join([template["spec"]["entrypoint"].strip(), *map(shlex.quote, arguments)])
    spec = template["spec"] | {"suspend": False, "backoffLimit": 0, "entrypoint": entrypoint}
    send_request("POST", body={"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec})
    print(f"Started the RayJob {JOB_NAME}. Follow it with: kubectl logs --follow job/{JOB_NAME}")

    while (job := send_request("GET", JOB_NAME)) and not is_terminal(job):
        time.sleep(POLL_INTERVAL_SECONDS)
    if not job:
        raise NightlyJobError(f"The RayJob {JOB_NAME} was deleted before it finished.")
    return job["status"]


def parse_exit_status(job_status: JsonObject) -> int:
    """Return the exit status of the job's entrypoint, or 1 if the job failed without one."""
    if job_status.get("jobStatus") == "SUCCEEDED":
        return 0
    match = EXIT_STATUS_PATTERN.search(job_status.get("message", ""))
    return int(match[1]) if match else FAILURE_EXIT_STATUS


def run_nightly_job(send_request: Callable[..., JsonObject | None], arguments: Sequence[str]) -> int:
    """Execute the RayJob up to `MAX_ATTEMPTS` times, and return the exit status of the last attempt."""
    for _ in range(MAX_ATTEMPTS):
        try:
            job_status = execute_rayjob(send_request, arguments)
        except NightlyJobError as error:
            print(error, file=sys.stderr)
            return FAILURE_EXIT_STATUS
        if exit_status := parse_exit_status(job_status):
            print(f"The RayJob {JOB_NAME} failed: {job_status.get('message')}", file=sys.stderr)
        if exit_status in FINAL_EXIT_STATUSES or job_status.get("reason") in FINAL_FAILURE_REASONS:
            break
    return exit_status


if __name__ == "__main__":
    sys.exit(run_nightly_job(send_rayjob_request, sys.argv[1:]))
