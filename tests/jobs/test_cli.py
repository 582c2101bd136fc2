"""Console output and exit statuses of the CLI, and logging in the Python API."""

import logging
import re
import shutil
import warnings
from unittest import mock

import pytest
from click.testing import CliRunner

import fmlp_jobs
from fmlp_jobs import JobError, UsageError
from fmlp_jobs.cli import main, open_cli_session
from fmlp_jobs.runtime import progress
from tests.support.command import run_fmlp
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.usefixtures("restore_sigterm_handler")


def test_cli_writes_summary_to_stdout_and_progress_to_stderr(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    command_logger = logging.getLogger("fmlp_jobs.commands.example")

    with open_cli_session(verbose=False):
        command_logger.info("Found 100% of the images.")
        command_logger.warning("A notice.")
        with progress.track_progress("Extracting", 2000, "images") as advance:
            advance(1500)

    output = capsys.readouterr()
    assert output.out == "Found 100% of the images.\nA notice.\n"
    assert re.fullmatch(r"Extracting: 1,500/2,000 images, [\d,.]+ images/s, 0:00:\d\d left\n", output.err)
    assert not logging.getLogger("fmlp_jobs").handlers


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_message"),
    [
        (UsageError("Invalid option."), 2, "Error: Invalid option."),
        (JobError("Node lost."), 1, "Error: Node lost."),
        (ValueError("traceback\ncause"), 1, "Error: ValueError: cause. Add --verbose for the traceback."),
        (KeyboardInterrupt(), 130, "Stopped. Completed work is saved; rerun the command to resume."),
    ],
)
def test_cli_converts_exception_to_message_and_exit_status(capsys, error, expected_status, expected_message):
    with pytest.raises(SystemExit) as exit_info, open_cli_session(verbose=False):
        raise error
    assert exit_info.value.code == expected_status
    assert tuple(capsys.readouterr()) == ("", f"{expected_message}\n")


@pytest.mark.parametrize(
    "arguments",
    [
        ["extract", "images", "out", "--limit", "1", "--limit=2"],
        ["run", "--job", "first.yaml", "--job", "second.yaml"],
        ["segmenter", "train", "images", "masks", "out", "--seed", "1", "--seed", "1"],
        ["submit", "job.yaml", "--address", "first", "--address", "second"],
    ],
)
def test_option_that_takes_one_value_is_rejected_when_repeated(arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert "takes one value, but is given 2 times" in result.output


def test_repeatable_option_and_flag_may_be_repeated():
    with mock.patch("fmlp_jobs.cli.generator.execute_job") as execute_job:
        CliRunner().invoke(main, ["extract", "a", "b", "--where", "x=1", "--where", "x=2", "--prune", "--prune"])
    assert execute_job.call_args.args[0].where == ("x=1", "x=2")


def test_python_api_logs_summary_and_prints_nothing(tmp_path, capsys, caplog):
    output_directory = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        fmlp_jobs.predict(output_directory)
        warnings.warn("from the caller", stacklevel=1)
    logging.getLogger("caller").warning("from the caller")

    assert tuple(capsys.readouterr()) == ("", "")
    assert any(record.name.startswith("fmlp_jobs.") and "Predictions" in record.message for record in caplog.records)
    assert caplog.messages[-1] == str(caught_warnings[-1].message) == "from the caller"


def test_help_imports_no_heavy_library():
    output = run_fmlp("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported_packages = set(re.findall(r"\| +(\w+)$", output, re.MULTILINE))
    assert "click" in imported_packages
    assert not imported_packages & {"boto3", "fmlp_core", "numpy", "psutil", "pyarrow", "ray", "rich", "torch", "yaml"}
