import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fmlp_jobs
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.lock import Lease
from tests.support.command import run_fmlp

REPOSITORY_ROOT = Path(__file__).parents[3]
LATEST_RUN_ID = "20270104T124311.267-2ed4"


@pytest.fixture
def output_directory(tmp_path):
    return shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "output")


def test_json_output_keeps_released_keys_and_values(output_directory):
    status = json.loads(run_fmlp("status", output_directory, "--json"))
    latest_run, first_run = status.pop("runs")
    assert status == {
        "format": 1,
        "out": str(output_directory),
        "rows": 33,
        "counts": {"ok": 30, "no_lesion": 1, "error": 1, "missing": 1, "excluded": 0},
        "errors": {"not an image": 1},
        "segmenters": {"896a5e338a47": 30},
        "measure_versions": {"1": 30},
        "model": "de2880e816e5",
        "targets": {"border": {"model": "de2880e816e5", "scored_by": "de2880e816e5", "lesions": 30, "drifted": None}},
        "lock": None,
    }
    assert latest_run["id"] == LATEST_RUN_ID
    assert first_run == {
        "id": "20270104T124306.293-066e",
        "command": "extract",
        "outcome": "done",
        "started": "2027-01-04T12:43:06+00:00",
        "ended": "2027-01-04T12:43:10+00:00",
        "error": None,
        "processed": 33,
    }


def test_lists_every_target(output_directory):
    shutil.copytree(output_directory / "models", output_directory / "targets/melanoma/models")
    targets = fmlp_jobs.status(output_directory)["targets"]
    assert list(targets) == ["border", "melanoma"]
    assert targets["melanoma"] == {"model": "de2880e816e5", "scored_by": None, "lesions": 0, "drifted": None}


def test_running_record_is_killed_unless_its_run_holds_lock(output_directory):
    def get_latest_outcome():
        return fmlp_jobs.status(output_directory)["runs"][0]["outcome"]

    record_file = output_directory / f"runs/{LATEST_RUN_ID}.json"
    record_file.write_text(json.dumps(json.loads(record_file.read_text()) | {"outcome": "running"}))
    location = resolve_location(str(output_directory))

    assert get_latest_outcome() == "killed"
    with Lease(location, LATEST_RUN_ID).acquire():
        assert get_latest_outcome() == "running"
    with Lease(location, "other-run").acquire():
        assert get_latest_outcome() == "killed"


def test_status_module_imports_no_heavy_library():
    script = "import sys, fmlp_jobs.commands.status; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"jinja2", "matplotlib", "pandas", "ray", "scipy", "sklearn", "torch"}
