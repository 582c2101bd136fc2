"""Outages of an S3 endpoint."""

import logging
import pickle
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from botocore import exceptions

from fmlp_jobs.storage import S3Options, lock, resolve_location, s3, s3_retry
from fmlp_jobs.storage.base import reachable_endpoints
from fmlp_jobs.storage.formats import read_parquet, serialize_parquet
from fmlp_jobs.storage.lock import Lease
from fmlp_jobs.storage.s3_retry import call_with_retries
from tests.support.proxy import serve_fault_proxy

OUTAGE_SECONDS = 30
ENDPOINT = "http://127.0.0.1:1"  # only a dictionary key; nothing connects to it


def test_listing_read_and_commit_continue_after_an_outage(bucket_uri, s3_server, monkeypatch, caplog):
    monkeypatch.setattr(lock, "LEASE_SECONDS", OUTAGE_SECONDS / 2)
    table, names = pa.table({"value": [1, 2, 3]}), [f"{index}.parquet" for index in range(5)]
    for name in names:
        resolve_location(f"{bucket_uri}/source/{name}").write(serialize_parquet(table))

    def list_source(proxy, bucket):
        events = s3._get_client(bucket.s3_options).meta.events
        events.register("provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2))
        entries = (bucket / "source").walk()
        first_entry = next(entries)
        proxy.start_outage(OUTAGE_SECONDS)
        assert [entry.path for entry in (first_entry, *entries)] == names

    def read_file(proxy, bucket):
        assert read_parquet(bucket / "source/0.parquet").equals(table)
        proxy.start_outage(OUTAGE_SECONDS)
        assert read_parquet(bucket / "source/1.parquet").equals(table)

    def commit_part(proxy, bucket):
        with Lease(bucket / "out", "run").acquire() as output_directory:
            part = output_directory / "part.parquet"
            version = part.write_if_version(b"first", None, output_directory)
            proxy.start_outage(OUTAGE_SECONDS)
            part.write_if_version(b"second", version, output_directory)
        assert part.read() == b"second"

    def run_scenario(scenario):
        with serve_fault_proxy(s3_server) as proxy:
            scenario(proxy, resolve_location(bucket_uri, S3Options(endpoint=proxy.url)))

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(run_scenario, [list_source, read_file, commit_part]))
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert len(warnings) == 3
    assert all("Retrying for up to 150 s" in warning for warning in warnings)


class SimulatedEndpoint:
    """An endpoint and a clock that advances only by `time.sleep`."""

    def __init__(self):
        self.now = self.outage_end = 0.0

    def sleep(self, seconds):
        self.now += seconds

    def send_request(self):
        if self.now < self.outage_end:
            raise exceptions.EndpointConnectionError(endpoint_url=ENDPOINT)
        return "response"

    def measure_failure_seconds(self):
        start_time = self.now
        with pytest.raises(exceptions.EndpointConnectionError):
            call_with_retries(ENDPOINT, self.send_request)
        return self.now - start_time


@pytest.fixture
def endpoint(monkeypatch):
    endpoint = SimulatedEndpoint()
    monkeypatch.setattr(time, "monotonic", lambda: endpoint.now)
    monkeypatch.setattr(time, "sleep", endpoint.sleep)
    monkeypatch.setattr(s3_retry, "_outages_by_endpoint", {})
    reachable_endpoints.discard(ENDPOINT)
    return endpoint


def test_each_outage_of_two_minutes_is_retried(endpoint):
    for outage_seconds in (0, 120, 120):
        endpoint.outage_end = endpoint.now + outage_seconds
        assert call_with_retries(ENDPOINT, endpoint.send_request) == "response"


def test_only_the_first_request_waits_for_the_timeout(endpoint):
    call_with_retries(ENDPOINT, endpoint.send_request)
    endpoint.outage_end = float("inf")
    assert 150 <= endpoint.measure_failure_seconds() < 155
    assert endpoint.measure_failure_seconds() < 1


def test_new_worker_retries_an_endpoint_that_the_driver_has_reached(endpoint):
    call_with_retries(ENDPOINT, endpoint.send_request)
    task_arguments = pickle.dumps(S3Options())
    reachable_endpoints.discard(ENDPOINT)
    endpoint.outage_end = 120
    assert endpoint.measure_failure_seconds() < 7

    pickle.loads(task_arguments)
    assert call_with_retries(ENDPOINT, endpoint.send_request) == "response"


def test_unreachable_endpoint_raises_without_waiting_for_outage_timeout(endpoint):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        reachable_endpoints.discard(url)
        with pytest.raises(OSError, match=f"Could not connect.*{url}"):
            list(resolve_location("s3://bucket", S3Options(endpoint=url)).walk())
    assert endpoint.now < 7
