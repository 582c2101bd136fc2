"""Local paths in a submitted job."""

import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.commands.submit.paths import resolve_relative_paths, validate_local_paths
from fmlp_jobs.inputs.job_file import load_job_config

JOB_OPTIONS = {
    "source": "images.zip!/train",
    "out": "s3://bucket/out",
    "labels": ["labels.csv", "s3://bucket/labels.csv"],
    "metadata": "metadata-*.csv",
    "model": "0123456789ab",
}
FILE_NAMES = ("images.zip", "labels.csv", "metadata-1.csv")


@pytest.fixture
def submitted_job(tmp_path, monkeypatch):
    """The config and base directories that the cluster receives."""
    monkeypatch.chdir(tmp_path)
    for file_name in FILE_NAMES:
        (tmp_path / file_name).touch()
    job_options, base_directories = resolve_relative_paths(load_job_config(None, JOB_OPTIONS))
    return load_job_config(None, job_options), base_directories


def test_each_relative_path_becomes_absolute(submitted_job, tmp_path):
    config, base_directories = submitted_job
    assert config.source == f"{tmp_path}/images.zip!/train"
    assert config.labels == (f"{tmp_path}/labels.csv", "s3://bucket/labels.csv")
    assert config.metadata == (f"{tmp_path}/metadata-*.csv",)
    assert config.model == JOB_OPTIONS["model"]
    validate_local_paths(config, base_directories)


@pytest.mark.parametrize(("key", "file_name"), list(zip(("source", "labels", "metadata"), FILE_NAMES, strict=True)))
def test_error_names_input_missing_on_the_cluster(submitted_job, tmp_path, key, file_name):
    (tmp_path / file_name).unlink()
    with pytest.raises(UsageError, match=f"cannot access '{key}'"):
        validate_local_paths(*submitted_job)
