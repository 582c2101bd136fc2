"""Restricts Ray, Daft and S3 clients to the loopback interface, for tests and benchmarks."""

import os
import socket
import sys
from pathlib import Path


def create_loopback_environment(home_directory):
    """Prepare `home_directory` as HOME, and return the variables that disable telemetry and cloud metadata requests."""
    # A Ray head node requests cloud metadata addresses unless HOME contains this file.
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    cache_directory = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    return {
        "HOME": str(home_directory),
        "XDG_CACHE_HOME": cache_directory,
        "HF_HOME": os.environ.get("HF_HOME", f"{cache_directory}/huggingface"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "NCCL_SOCKET_IFNAME": "lo",
        "DO_NOT_TRACK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def find_free_port():
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.socket() as temporary_socket:
        temporary_socket.bind(("127.0.0.1", 0))
        return temporary_socket.getsockname()[1]
