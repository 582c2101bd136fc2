"""The checks of `infra/` that need neither Kubernetes nor AWS."""

import configparser
import copy
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import ray
import yaml
from ray.autoscaler._private.util import validate_config

from fmlp_jobs import cli
from tests.support.paths import REPOSITORY_ROOT

INFRA_DIRECTORY = REPOSITORY_ROOT / "infra"
SCHEMA_DIRECTORY = Path(os.environ.get("FMLP_SCHEMAS", REPOSITORY_ROOT.parent / "shared/schemas"))


@pytest.fixture(scope="module", params=["job", "nightly"])
def manifests(request):
    """The rendered Kubernetes manifests, by kind, and the service accounts by name."""
    if not shutil.which("kustomize"):
        pytest.skip("requires kustomize")
    rendered_yaml = subprocess.check_output(["kustomize", "build", INFRA_DIRECTORY / "kubernetes" / request.param])
    return {
        document["metadata"]["name"] if document["kind"] == "ServiceAccount" else document["kind"]: document
        for document in yaml.safe_load_all(rendered_yaml)
    }


def forbid_unknown_keys(schema):
    """Return `schema` with `additionalProperties: false` on every object. Kubernetes drops unknown keys silently."""
    if not isinstance(schema, dict):
        return schema
    restriction = {"additionalProperties": False} if isinstance(schema.get("properties"), dict) else {}
    return restriction | {key: forbid_unknown_keys(value) for key, value in schema.items()}


def parse_command_line(command_line):
    """Return the config that the CLI builds from `command_line`, with the image's paths mapped to the repository."""
    program, *arguments = shlex.split(command_line.replace("/opt/fmlp/jobs", str(REPOSITORY_ROOT / "jobs")))
    assert Path(program).name == "fmlp"
    with mock.patch("fmlp_jobs.cli.generator.execute_job") as execute_job, mock.patch("signal.signal"):
        cli.main(arguments, standalone_mode=False)
    return execute_job.call_args.args[0]


def test_rayjob_passes_strict_validation_against_kuberay_schema(manifests):
    if not SCHEMA_DIRECTORY.is_dir():
        pytest.skip(f"no KubeRay definitions in {SCHEMA_DIRECTORY}; set FMLP_SCHEMAS")
    definition = yaml.load((SCHEMA_DIRECTORY / "ray.io_rayjobs.yaml").read_text(), yaml.CSafeLoader)
    (api_version,) = (version for version in definition["spec"]["versions"] if version["name"] == "v1")
    validator = jsonschema.Draft7Validator(forbid_unknown_keys(api_version["schema"]["openAPIV3Schema"]))
    validator.validate(manifests["RayJob"])

    misspelled_job = copy.deepcopy(manifests["RayJob"])
    misspelled_job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplica"] = 3
    assert not validator.is_valid(misspelled_job)


def test_rayjob_matches_the_cli_and_the_installed_ray_version(manifests):
    job_spec = manifests["RayJob"]["spec"]
    assert parse_command_line(job_spec["entrypoint"]).out.startswith("s3://")
    assert job_spec["rayClusterSpec"]["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert '"image": "fmlp-' not in json.dumps(manifests), "a placeholder image name was not replaced"


def test_pods_that_control_the_job_avoid_spot_nodes(manifests):
    job_spec = manifests["RayJob"]["spec"]
    templates = [job_spec["submitterPodTemplate"], job_spec["rayClusterSpec"]["headGroupSpec"]["template"]]
    if "CronJob" in manifests:
        templates.append(manifests["CronJob"]["spec"]["jobTemplate"]["spec"]["template"])
    for template in templates:
        affinity = json.dumps(template["spec"]["affinity"])
        assert "eks.amazonaws.com/capacityType" in affinity and "cloud.google.com/gke-spot" in affinity
        assert template["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert job_spec["preRunningDeadlineSeconds"] < job_spec["activeDeadlineSeconds"]


def test_head_and_workers_have_their_own_roles(manifests):
    def get_role_name(group):
        account = manifests[group["template"]["spec"]["serviceAccountName"]]
        return account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"].rpartition("/")[2]

    cluster_spec = manifests["RayJob"]["spec"]["rayClusterSpec"]
    assert get_role_name(cluster_spec["headGroupSpec"]) == "fmlp-head"
    assert set(map(get_role_name, cluster_spec["workerGroupSpecs"])) == {"fmlp-worker"}


def test_dockerfile_uses_the_project_python_version():
    python_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    assert f"\nFROM python:{python_version}-" in (INFRA_DIRECTORY / "Dockerfile").read_text()


def test_ec2_cluster_config_passes_ray_validation():
    config = yaml.safe_load((INFRA_DIRECTORY / "aws/cluster.yaml").read_text())
    validate_config(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(config | {"max_worker": 1})


def read_policy_resources(file_name):
    """Return the resources of each action that a policy in `infra/aws` allows."""
    statements = json.loads((INFRA_DIRECTORY / "aws" / file_name).read_text())["Statement"]
    assert not any("Principal" in statement for statement in statements), "an identity policy has no Principal"
    return {action: statement["Resource"] for statement in statements for action in statement["Action"]}


def test_ec2_policies_match_the_cluster_config():
    config = yaml.safe_load((INFRA_DIRECTORY / "aws/cluster.yaml").read_text())
    autoscaler_resources = read_policy_resources("head-autoscaler-policy.json")
    repository = config["docker"]["image"].rpartition("/")[2].partition(":")[0]
    for name, node_type in config["available_node_types"].items():
        node_config = node_type["node_config"]
        assert node_config["SecurityGroupIds"], "Ray would create a group that allows SSH from anywhere"
        role_name = node_config["IamInstanceProfile"]["Name"]
        role_resources = read_policy_resources(f"{role_name.removeprefix('fmlp-')}-policy.json")
        assert role_resources["ecr:BatchGetImage"][0].endswith(f"repository/{repository}")
        if name != config["head_node_type"]:
            assert autoscaler_resources["iam:PassRole"][0].endswith(f"role/{role_name}")
            image_parameter = node_config["ImageId"].replace("resolve:ssm:", "arn:aws:ssm:us-east-1::parameter")
            assert fnmatch(image_parameter, autoscaler_resources["ssm:GetParameters"][0])


def test_systemd_unit_has_a_valid_command_line():
    unit = configparser.ConfigParser()
    unit.read(INFRA_DIRECTORY / "systemd/fmlp.service")
    assert parse_command_line(unit["Service"]["ExecStart"]).fail_on == ("drift", "errors>1%")


SUCCEEDED_STATUS = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
HEAD_LOST_STATUS = {"jobDeploymentStatus": "Failed", "jobStatus": "RUNNING", "reason": "JobStatusCheckTimeoutExceeded"}
DEADLINE_EXCEEDED_STATUS = {"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded"}


def create_failed_status(exit_status):
    message = f"Job entrypoint command failed with exit code {exit_status}, last available logs: exit code 9"
    return {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "reason": "AppFailed", "message": message}


class FakeRayJobApi:
    """The Kubernetes API for RayJobs. Each job that is created ends immediately, with the next of `final_statuses`."""

    def __init__(self, final_statuses, previous_deployment_status=None, entrypoint="fmlp"):
        self.final_statuses = list(final_statuses)
        template_spec = {"suspend": True, "backoffLimit": 1, "entrypoint": entrypoint}
        self.jobs = {"fmlp-template": {"metadata": {}, "spec": template_spec}}
        if previous_deployment_status:
            status = {"jobDeploymentStatus": previous_deployment_status}
            self.jobs["fmlp-nightly"] = {"spec": {"entrypoint": "previous"}, "status": status}

    def send_request(self, method, name="", body=None):
        if method == "POST":
            assert body["metadata"]["name"] not in self.jobs
            self.jobs[body["metadata"]["name"]] = body | {"status": self.final_statuses.pop(0)}
        return self.jobs.pop(name) if method == "DELETE" else self.jobs.get(name)


def run_nightly_job(api, arguments=()):
    script_globals = runpy.run_path(str(INFRA_DIRECTORY / "kubernetes/nightly/start.py"))
    return script_globals["run_nightly_job"](api.send_request, arguments)


@pytest.mark.parametrize("previous_deployment_status", [None, "Complete", "Failed"])
def test_nightly_job_is_created_from_the_template(previous_deployment_status):
    api = FakeRayJobApi([SUCCEEDED_STATUS], previous_deployment_status)
    assert run_nightly_job(api) == 0
    assert api.jobs["fmlp-nightly"]["spec"] == {"suspend": False, "backoffLimit": 0, "entrypoint": "fmlp"}


@pytest.mark.parametrize("manifests", ["nightly"], indirect=True)
def test_nightly_job_has_the_alert_conditions_of_the_cronjob(manifests):
    (container,) = manifests["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    api = FakeRayJobApi([SUCCEEDED_STATUS], entrypoint=manifests["RayJob"]["spec"]["entrypoint"])
    run_nightly_job(api, container["args"])
    assert parse_command_line(api.jobs["fmlp-nightly"]["spec"]["entrypoint"]).fail_on == ("drift", "errors>1%")


@pytest.mark.parametrize(
    ("final_statuses", "expected_exit_status"),
    [
        ([create_failed_status(3)], 3),
        ([create_failed_status(2)], 2),
        ([DEADLINE_EXCEEDED_STATUS], 1),
        ([HEAD_LOST_STATUS, SUCCEEDED_STATUS], 0),
        ([create_failed_status(1), create_failed_status(3)], 3),
        ([create_failed_status(1), create_failed_status(1)], 1),
    ],
)
def test_nightly_job_is_retried_only_if_a_retry_can_succeed(final_statuses, expected_exit_status):
    api = FakeRayJobApi(final_statuses)
    assert run_nightly_job(api) == expected_exit_status
    assert api.final_statuses == []


def test_ray_exit_status_message_has_the_expected_format():
    source = (Path(ray.__file__).parent / "dashboard/modules/job/job_supervisor.py").read_text()
    assert re.search(r'"Job entrypoint command "\s+f"failed with exit code {return_code}', source)


def test_nightly_job_is_skipped_while_the_previous_one_is_running(capsys):
    api = FakeRayJobApi([], previous_deployment_status="Running")
    assert run_nightly_job(api) == 1
    assert "still running" in capsys.readouterr().err
    assert api.jobs["fmlp-nightly"]["spec"] == {"entrypoint": "previous"}
