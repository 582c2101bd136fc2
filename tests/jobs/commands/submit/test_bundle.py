"""The uploaded code bundle, and its check of the cluster's Python and library versions."""

import ast
import platform
import re
import subprocess
import sys

import pytest

from fmlp_jobs.commands.submit.bundle import write_bundle

OLDEST_RAY_PYTHON = (3, 10)


@pytest.fixture
def bundle_directory(tmp_path):
    write_bundle(tmp_path)
    return tmp_path


def edit_metadata(bundle_directory, field, value):
    """Replace the first `field` in the bundle's package metadata."""
    (path,) = bundle_directory.glob("fmlp-*.dist-info/METADATA")
    path.write_text(re.sub(rf"^{field}: .*", f"{field}: {value}", path.read_text(), count=1, flags=re.MULTILINE))


def run_driver(bundle_directory):
    command = [sys.executable, "-m", "fmlp_jobs.driver", "invalid job"]
    return subprocess.run(command, cwd=bundle_directory, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("field", "value", "expected_message"),
    [
        ("Requires-Python", "==3.99.*", f"lacks Python==3.99.* (found {platform.python_version()})."),
        ("Requires-Dist", "pytest>=99", f"pytest>=99 (found {pytest.__version__})"),
        ("Requires-Dist", "absent-package>=1", "absent-package>=1 (not installed)"),
    ],
)
def test_driver_reports_an_unmet_requirement(bundle_directory, field, value, expected_message):
    edit_metadata(bundle_directory, field, value)
    process = run_driver(bundle_directory)
    assert process.returncode == 2
    assert expected_message in process.stderr


def test_version_check_needs_no_recent_python_syntax_and_no_library(bundle_directory):
    """A cluster with an older Python, or without fmlp's dependencies, must reach the check to report it."""
    script = """
import sys
initial_modules = set(sys.modules)
import fmlp_jobs.driver
for name in set(sys.modules) - initial_modules:
    if not name.startswith("_") and name.partition(".")[0] not in sys.stdlib_module_names:
        print(name, sys.modules[name].__file__)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=bundle_directory, text=True)
    paths_by_module = dict(line.split(" ", 1) for line in output.splitlines())
    assert {name.partition(".")[0] for name in paths_by_module} == {"fmlp_jobs", "packaging"}
    for name, path in paths_by_module.items():
        if name.startswith("fmlp"):
            assert path.startswith(str(bundle_directory))
            ast.parse((bundle_directory / path).read_bytes(), feature_version=OLDEST_RAY_PYTHON)
