"""Runs the `fmlp` command in a subprocess."""

import os
import subprocess
import sys

FMLP_COMMAND = [sys.executable, "-m", "fmlp_jobs"]
COMMAND_TIMEOUT_SECONDS = 900


def run_fmlp(*arguments, expected_status=0, env=None, cwd=None):
    """Run `fmlp` with the additional variables `env`, assert its exit status, and return stdout and stderr merged."""
    process = subprocess.run(
        [*FMLP_COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert process.returncode == expected_status, process.stdout
    return process.stdout


def create_startup_hook(directory, code):
    """Return environment variables that make every Python process, including Ray's workers, run `code` at startup."""
    directory.mkdir()
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(directory)}
