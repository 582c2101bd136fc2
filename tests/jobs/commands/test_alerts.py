import shutil

import pytest

import fmlp_jobs
from fmlp_core.imaging.masks import pack_mask
from fmlp_core.synthetic import generate_lesion
from fmlp_jobs.runtime.alerts import find_alerts
from fmlp_jobs.runtime.results.extract import ExtractResult
from fmlp_jobs.runtime.results.status import StatusResult
from tests.support.command import run_fmlp
from tests.support.feature_tables import generate_feature_rows, write_features
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture
def output_directory(tmp_path):
    """A table with 1 error among 32 existing images, which is 3.1%."""
    return shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "output")


@pytest.mark.parametrize("conditions", ["errors", "errors>0", "Errors > 3.1 %", "drift,errors>3%", ["drift", "errors"]])
def test_exceeded_limit_raises_alert(output_directory, conditions):
    with pytest.raises(fmlp_jobs.AlertError, match="1 of the 32 images in the table failed"):
        fmlp_jobs.status(output_directory, fail_on=conditions)


@pytest.mark.parametrize("conditions", ["errors>1", "errors>3.2%", "drift"])
def test_value_within_limit_raises_no_alert(output_directory, conditions):
    assert fmlp_jobs.status(output_directory, fail_on=conditions)["rows"] == 33


@pytest.mark.parametrize("conditions", ["error", "errors<5%", "errors>100%", "drift>1", ""])
def test_invalid_condition_is_usage_error(output_directory, conditions):
    with pytest.raises(fmlp_jobs.UsageError, match=r"fail.on"):
        fmlp_jobs.status(output_directory, fail_on=conditions)


def test_alert_exits_with_status_3_after_printing_results(output_directory):
    assert "30 ok" in run_fmlp("status", output_directory, "--fail-on", "errors", expected_status=3)


def test_error_rate_of_a_run_is_independent_of_table_size():
    status = StatusResult.model_construct(rows=1_000_000, counts={"error": 10, "missing": 0})
    extract_result = ExtractResult.model_construct(processed=50, statuses={"ok": 40, "error": 10})
    assert find_alerts(["errors>5%"], status, None) == []
    assert find_alerts(["errors>5%"], status, extract_result) == [
        "--fail-on errors>5%: 10 of the 50 images processed by this run failed."
    ]


def test_drift_found_by_report_appears_in_status_and_raises_alert(tmp_path):
    _, mask = generate_lesion(0, irregular=False)
    write_features(
        tmp_path, generate_feature_rows(300, convexity=0.4, run="0", mask=pack_mask(mask), width=512, height=384)
    )
    fmlp_jobs.predict(tmp_path, model="shipped")
    fmlp_jobs.report(tmp_path, no_images=True)
    assert "convexity" in fmlp_jobs.status(tmp_path)["targets"]["border"]["drifted"]
    with pytest.raises(fmlp_jobs.AlertError, match=r"convexity.* drifted from the training set of the border model"):
        fmlp_jobs.status(tmp_path, fail_on="drift")
