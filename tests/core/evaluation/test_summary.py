"""The schema of the stored training summary."""

import json
import subprocess
import sys

from fmlp_core.evaluation.summary import TrainingSummary
from tests.support.paths import REPOSITORY_ROOT


def test_format_1_summary_round_trips_with_same_values():
    content = (REPOSITORY_ROOT / "tests/stored/format-1/reports/summary.json").read_text()
    summary = TrainingSummary.model_validate(json.loads(content))
    assert summary.model_dump(mode="json", exclude_unset=True) == json.loads(content)


def test_summary_module_imports_neither_torch_nor_scikit_learn():
    script = "import sys, fmlp_core.evaluation.summary; print({'torch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
