"""A job that is stopped by a signal or a storage failure keeps its finished rows."""

import errno
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

import fmlp_jobs
from fmlp_jobs.tables.partitioned import PartitionedTable
from tests.support.archive import read_table, write_lesion_images
from tests.support.command import run_fmlp
from tests.support.proxy import serve_fault_proxy

# `fmlp` without timed commits. After queueing its first rows, it creates the file `rows_queued` and sleeps.
PAUSING_FMLP_SCRIPT = """
import pathlib, time
from fmlp_jobs.cli import main
from fmlp_jobs.tables import writer

enqueue_rows = writer.FeaturesWriter.enqueue_rows

def enqueue_rows_and_sleep(self, rows):
    enqueue_rows(self, rows)
    pathlib.Path("rows_queued").touch()
    time.sleep(600)

writer.FeaturesWriter.enqueue_rows = enqueue_rows_and_sleep
writer.FIRST_COMMIT_DELAY_SECONDS = 600
main()
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_signal_commits_queued_rows_and_releases_the_lock(tmp_path, signal_number):
    image_count = 12
    source, output_directory = write_lesion_images(tmp_path / "images", range(image_count)), tmp_path / "out"
    command = [sys.executable, "-c", PAUSING_FMLP_SCRIPT, "extract", source, output_directory]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as driver:
        try:
            while not (tmp_path / "rows_queued").exists():
                assert driver.poll() is None, driver.stderr.read()
                time.sleep(0.1)
            assert not list(output_directory.glob("features/*"))
            assert fmlp_jobs.status(output_directory)["lock"]["alive"]
            assert f"process {driver.pid}" in run_fmlp("extract", source, output_directory, expected_status=1)
            driver.send_signal(signal_number)
            assert "Completed work is saved" in driver.communicate(timeout=120)[1]
        finally:
            driver.kill()
    assert driver.returncode == 130
    status = fmlp_jobs.status(output_directory)
    assert 0 < status["counts"]["ok"] == status["rows"] < image_count
    assert (status["lock"], status["runs"][0]["outcome"]) == (None, "stopped")


def test_expired_credentials_stop_the_job_and_write_no_error_row(bucket_uri, s3_server, tmp_path):
    source = s3_server.upload_directory(write_lesion_images(tmp_path / "images", range(40)), bucket_uri)
    output_directory = tmp_path / "out"
    with serve_fault_proxy(s3_server, lambda method, path: "ExpiredToken" if "lesion_03" in path else None) as proxy:
        output = run_fmlp("extract", source, output_directory, "--source-endpoint", proxy.url, expected_status=1)
    assert "expired" in output
    table = read_table(output_directory)
    assert 0 < len(table) <= 30
    assert set(table["status"]) == {"ok"}


def test_full_disk_stops_the_job_with_the_cause(tmp_path):
    source, output_directory = write_lesion_images(tmp_path / "images", range(2)), tmp_path / "out"
    with (
        mock.patch.object(PartitionedTable, "write_part", side_effect=OSError(errno.ENOSPC, "No space left on device")),
        pytest.raises(fmlp_jobs.JobError, match="No space"),
    ):
        fmlp_jobs.extract(source, output_directory)
    latest_run = fmlp_jobs.status(output_directory)["runs"][0]
    assert (latest_run["outcome"], latest_run["processed"]) == ("failed", 2)
