"""Runs `fmlp demo` with an audit hook that blocks non-loopback connections."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import COMMAND_TIMEOUT_SECONDS, FMLP_COMMAND, create_startup_hook
from tests.support.loopback import create_loopback_environment

# Runs at the startup of every Python process. It logs the process, and logs and blocks each non-loopback address.
NETWORK_AUDIT_HOOK = """
import os, sys

def append_to_log(file_name, *values):
    with open(os.path.expanduser(f"~/{file_name}"), "a") as log_file:
        print(*values, file=log_file)

def block_remote_address(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in (None, "", "127.0.0.1", "::1", "localhost", os.uname()[1]):
            append_to_log("blocked_addresses.log", address)
            raise PermissionError(address)

sys.addaudithook(block_remote_address)
append_to_log("processes.log", *sys.orig_argv[1:3])
"""


@dataclass(frozen=True)
class DemoRun:
    """A completed demo. `home_directory` was its HOME and its working directory."""

    home_directory: Path
    stdout: str

    @property
    def output_directory(self):
        return self.home_directory / "fmlp-demo"

    @property
    def image_directory(self):
        return self.output_directory / "generated/images"


def run_demo_offline(home_directory):
    """Run the demo in `home_directory`, inheriting no environment variable from the test process."""
    environment = {
        "PATH": os.defpath,
        **create_loopback_environment(home_directory),
        **create_startup_hook(home_directory / "startup_hook", NETWORK_AUDIT_HOOK),
    }
    process = subprocess.run(
        [*FMLP_COMMAND, "demo"],
        env=environment,
        cwd=home_directory,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return DemoRun(home_directory, process.stdout)
