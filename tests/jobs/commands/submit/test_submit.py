"""`fmlp submit` to a head node and two worker nodes, whose S3 roles have only the policies in `infra/aws`."""

import json
import os
import shutil
import signal
import subprocess

import boto3
import pytest
import requests
from botocore.exceptions import ClientError

import fmlp_jobs
from fmlp_jobs.runtime.record import iterate_run_records
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.lock import Lease
from tests.support.archive import read_table, write_lesion_images
from tests.support.command import FMLP_COMMAND, run_fmlp
from tests.support.loopback import find_free_port
from tests.support.paths import REPOSITORY_ROOT
from tests.support.ray_cluster import RAY_COMMAND, start_ray_cluster
from tests.support.s3 import ACCESS_KEY_ID, HAS_MINIO, SECRET_ACCESS_KEY

JOB_FILE = REPOSITORY_ROOT / "jobs/nightly.yaml"
IMAGE_BUCKET = "amzn-s3-demo-images"
RESULT_BUCKET = "amzn-s3-demo-results"
OUTPUT_URI = f"s3://{RESULT_BUCKET}/nightly"
EMPTY_SOURCE_OPTIONS = ("--set", f"source=s3://{IMAGE_BUCKET}/empty")
ROLE_SECRET = "cluster-role-secret"
IS_POLICY_ENFORCED = HAS_MINIO and shutil.which("mc")


def create_role(s3_server, role, directory):
    """Create a user with the S3 statements of the policy of `role`, and return the variables of its credentials."""
    if not IS_POLICY_ENFORCED:
        return {}
    policy = json.loads((REPOSITORY_ROOT / f"infra/aws/{role}-policy.json").read_text())
    policy["Statement"] = [statement for statement in policy["Statement"] if statement["Action"][0].startswith("s3:")]
    (directory / role).write_text(json.dumps(policy))
    server_alias = {"MC_HOST_store": f"http://{ACCESS_KEY_ID}:{SECRET_ACCESS_KEY}@127.0.0.1:{s3_server.port}"}
    for arguments in (
        ["user", "add", "store", role, ROLE_SECRET],
        ["policy", "create", "store", role, directory / role],
        ["policy", "attach", "store", role, "--user", role],
    ):
        subprocess.run(["mc", "admin", *arguments], env=os.environ | server_alias, check=True, capture_output=True)
    return {"AWS_ACCESS_KEY_ID": role, "AWS_SECRET_ACCESS_KEY": ROLE_SECRET}


@pytest.fixture(scope="module")
def cluster(s3_server, tmp_path_factory):
    for bucket_name in (IMAGE_BUCKET, RESULT_BUCKET):
        s3_server.client.create_bucket(Bucket=bucket_name)
    policy_directory = tmp_path_factory.mktemp("policies")
    head_credentials, worker_credentials = (
        create_role(s3_server, role, policy_directory) for role in ("head", "worker")
    )
    environment = s3_server.environment
    with start_ray_cluster(enable_jobs_api=True, environment=environment | head_credentials) as ray_cluster:
        ray_cluster.add_node(environment=worker_credentials)
        ray_cluster.add_node(environment=worker_credentials)
        yield ray_cluster


def submit_job_file(cluster, *options, expected_status=0, env=None):
    arguments = ["submit", JOB_FILE, "--address", cluster.dashboard_url, *options]
    return run_fmlp(*arguments, expected_status=expected_status, env=cluster.auth_environment | (env or {}))


def list_jobs(cluster):
    headers = {"Authorization": f"Bearer {cluster.auth_environment['RAY_AUTH_TOKEN']}"}
    return requests.get(f"{cluster.dashboard_url}/api/jobs/", headers=headers, timeout=30).json()


def read_latest_record(output_uri):
    return next(iterate_run_records(resolve_location(str(output_uri))))


def get_worker_node_ids(cluster):
    return {node.id for node in cluster.nodes[1:]}


@pytest.mark.usefixtures("bucket_uri")
def test_second_job_processes_only_new_images_on_both_workers(cluster, s3_server, tmp_path):
    source_uri, labels_uri = f"s3://{IMAGE_BUCKET}/dermoscopy", f"s3://{IMAGE_BUCKET}/labels.csv"
    s3_server.upload_directory(write_lesion_images(tmp_path / "first", range(10)), source_uri)
    output = submit_job_file(cluster, env={"AWS_SECRET_ACCESS_KEY": "client-secret"})
    first_rows = read_table(OUTPUT_URI).set_index("uri")

    s3_server.upload_directory(write_lesion_images(tmp_path / "second", range(10, 160)), source_uri)
    label_rows = "".join(f"lesion_{seed:03d},{'irregular' if seed % 2 else 'regular'}\n" for seed in range(60))
    resolve_location(labels_uri).write(f"image_id,label\n{label_rows}".encode())
    output += submit_job_file(cluster, "--set", f"labels={labels_uri}", "--set", "seeds=2")

    record, all_rows = read_latest_record(OUTPUT_URI), read_table(OUTPUT_URI).set_index("uri")
    assert (record.extract.reasons, record.extract.processed) == ({"new": 150}, 150)
    assert all_rows.loc[first_rows.index, "run"].equals(first_rows["run"])
    assert {worker.node for worker in record.extract.workers} == get_worker_node_ids(cluster)
    assert set(read_table(OUTPUT_URI, "predictions")["model"]) == {record.train.version}
    assert f"{OUTPUT_URI}/reports/index.html" in output
    assert fmlp_jobs.status(OUTPUT_URI)["lock"] is None

    visible_text = output + record.model_dump_json() + json.dumps(list_jobs(cluster))
    for secret in ("client-secret", SECRET_ACCESS_KEY, ROLE_SECRET, cluster.auth_environment["RAY_AUTH_TOKEN"]):
        assert secret not in visible_text


@pytest.mark.skipif(not IS_POLICY_ENFORCED, reason="requires MinIO and mc")
@pytest.mark.parametrize(
    ("role", "operation", "bucket", "key"),
    [
        ("head", "put_object", IMAGE_BUCKET, "x.jpg"),
        ("head", "delete_object", RESULT_BUCKET, "nightly/features/part-00000.parquet"),
        ("worker", "put_object", RESULT_BUCKET, "nightly/features/part-00000.parquet"),
        ("worker", "delete_object", RESULT_BUCKET, "nightly/lock.json"),
    ],
)
def test_policy_denies_operations_not_required_by_the_role(cluster, s3_server, role, operation, bucket, key):
    client = boto3.client("s3", endpoint_url=s3_server.url, aws_access_key_id=role, aws_secret_access_key=ROLE_SECRET)
    with pytest.raises(ClientError, match="AccessDenied"):
        getattr(client, operation)(Bucket=bucket, Key=key)


@pytest.mark.usefixtures("bucket_uri")
def test_error_message_and_exit_status_of_a_failed_job_are_relayed(cluster, s3_server, tmp_path):
    assert "no images" in submit_job_file(cluster, *EMPTY_SOURCE_OPTIONS, expected_status=2)

    source_uri = s3_server.upload_directory(write_lesion_images(tmp_path, [0]), f"s3://{IMAGE_BUCKET}/single")
    locked_uri = f"s3://{RESULT_BUCKET}/locked"
    with Lease(resolve_location(locked_uri), "other-run").acquire():
        options = ["--set", f"source={source_uri}", "--set", f"out={locked_uri}"]
        assert "Run other-run" in submit_job_file(cluster, *options, expected_status=1)


def test_alert_is_relayed_with_exit_status_3(cluster, tmp_path):
    output_directory = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")
    (tmp_path / "job.yaml").write_text(f"command: status\nout: {output_directory}\nfail_on: errors\n")
    arguments = ["submit", tmp_path / "job.yaml", "--address", cluster.dashboard_url]
    output = run_fmlp(*arguments, expected_status=3, env=cluster.auth_environment)
    assert "--fail-on" in output.splitlines()[-1]


def test_local_path_that_the_cluster_cannot_access_is_rejected(cluster, tmp_path):
    output = submit_job_file(cluster, "--set", f"source={tmp_path / 'client-only'}", expected_status=2)
    assert "cannot access 'source'" in output and "Put it in S3" in output


def test_invalid_key_token_or_address_submits_no_job(cluster):
    job_count = len(list_jobs(cluster))
    assert "Did you mean 'limit'" in submit_job_file(cluster, "--set", "limt=3", expected_status=2)
    (line,) = submit_job_file(cluster, env={"RAY_AUTH_TOKEN": "wrong"}, expected_status=2).splitlines()
    assert "rejected the authentication token" in line
    unused_address = f"http://127.0.0.1:{find_free_port()}"
    (line,) = run_fmlp("submit", JOB_FILE, "--address", unused_address, expected_status=1).splitlines()
    assert "No Ray dashboard is reachable" in line
    assert len(list_jobs(cluster)) == job_count


def test_no_wait_prints_only_the_job_id(cluster):
    (job_id,) = submit_job_file(cluster, "--no-wait", *EMPTY_SOURCE_OPTIONS).split()
    assert job_id in [job["submission_id"] for job in list_jobs(cluster)]


def test_sigint_detaches_without_stopping_the_job(cluster):
    command = [*FMLP_COMMAND, "submit", JOB_FILE, "--address", cluster.dashboard_url, *EMPTY_SOURCE_OPTIONS]
    environment = os.environ | cluster.auth_environment
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as client:
        assert "Submitted job" in client.stderr.readline()
        client.send_signal(signal.SIGINT)
        assert "ray job stop" in client.stderr.read()
    assert client.returncode == 128 + signal.SIGINT
    assert "STOPPED" not in [job["status"] for job in list_jobs(cluster)]


def test_ray_job_submit_runs_fmlp_on_a_shared_file_system(cluster, tmp_path):
    entrypoint = ["fmlp", "extract", write_lesion_images(tmp_path / "images", range(3)), tmp_path / "out"]
    command = [*RAY_COMMAND, "job", "submit", "--address", cluster.dashboard_url, "--", *entrypoint]
    subprocess.run(command, env=os.environ | cluster.auth_environment, check=True, capture_output=True)
    result = read_latest_record(tmp_path / "out").extract
    assert result.statuses == {"ok": 3}
    assert result.workers
    assert {worker.node for worker in result.workers} <= get_worker_node_ids(cluster)
