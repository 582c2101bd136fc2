"""The life cycle of a run: its lock and the record that it stores."""

import json

import pytest

from fmlp_jobs import JobError, UsageError
from fmlp_jobs.config import ExtractConfig, PredictConfig, ReportConfig
from fmlp_jobs.runtime.context import open_run, run_command
from fmlp_jobs.runtime.record import iterate_run_records, read_run_record
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.lock import Lease, get_lock_status
from tests.support.paths import REPOSITORY_ROOT

FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests/stored/format-1"


@pytest.fixture
def config(tmp_path):
    return ExtractConfig(source="images", out=tmp_path / "out")


def test_record_is_stored_at_lock_acquisition_and_at_exit(config, tmp_path):
    with open_run(config) as run:
        assert not (tmp_path / "out").exists()
        run.acquire_lock()
        assert read_run_record(run.output_directory, run.id).outcome == "running"
        assert get_lock_status(run.output_directory).run == run.id
        with run.time_stage("list"):
            pass

    stored_record = json.loads((tmp_path / "out/runs" / f"{run.id}.json").read_text())
    assert set(stored_record) == {
        *("id", "command", "outcome", "started", "ended", "config", "versions", "seconds", "format")
    }
    assert (stored_record["outcome"], list(stored_record["seconds"])) == ("done", ["list"])
    assert get_lock_status(run.output_directory) is None


@pytest.mark.parametrize(
    ("error", "expected_error_class", "expected_outcome"),
    [
        (ValueError("the cause"), ValueError, "failed"),
        (OSError("the cause"), JobError, "failed"),
        (KeyboardInterrupt("the cause"), KeyboardInterrupt, "stopped"),
    ],
)
def test_exception_is_recorded_and_releases_lock(config, error, expected_error_class, expected_outcome):
    with pytest.raises(expected_error_class, match="the cause"), open_run(config) as run:
        run.acquire_lock()
        raise error
    (record,) = iterate_run_records(run.output_directory)
    assert (record.outcome, record.error) == (expected_outcome, "the cause")
    assert get_lock_status(run.output_directory) is None


def test_dry_run_writes_nothing(config, tmp_path):
    with open_run(config.model_copy(update={"dry_run": True})) as run:
        run.acquire_lock()
    assert not (tmp_path / "out").exists()


def test_command_that_reads_results_rejects_empty_output_directory(tmp_path):
    with pytest.raises(UsageError, match="contains no results"), open_run(PredictConfig(out=tmp_path)):
        pass
    assert not list(tmp_path.iterdir())


def test_run_that_lost_its_lock_writes_only_its_record(config, tmp_path, monkeypatch):
    with pytest.raises(JobError, match="took over"), open_run(config) as run:
        run.acquire_lock()
        (tmp_path / "out/lock.json").unlink()
        monkeypatch.setattr(Lease, "_get_age_seconds", lambda lease: 60)
        (run.output_directory / "models/current.json").write(b"stale")
    assert not (tmp_path / "out/models/current.json").exists()
    assert read_run_record(run.output_directory, run.id).outcome == "failed"


def test_read_only_command_and_lock_holder_do_not_block_each_other(config):
    with open_run(config) as first_run:
        first_run.acquire_lock()
        record = run_command(ReportConfig(out=config.out), lambda config, run: run.acquire_lock())
    assert read_run_record(first_run.output_directory, record.id).outcome == "done"

    with open_run(ReportConfig(out=config.out)), open_run(config) as second_run:
        second_run.acquire_lock()
        assert get_lock_status(second_run.output_directory).run == second_run.id


@pytest.mark.parametrize("page_path", ["reports/index.html", "targets/melanoma/reports/index.html"])
def test_read_only_command_is_retried_instead_of_overwriting_a_newer_page(output_uri, page_path):
    with open_run(ExtractConfig(source="images", out=output_uri)) as nightly_run:
        nightly_run.acquire_lock()
        table_file, page_file = nightly_run.output_directory / "table", nightly_run.output_directory / page_path
        table_file.write(b"old")
        pages_before_write = []

        def write_report(config, run):
            rows = table_file.read()
            if rows == b"old":  # the nightly run finishes while the page is rendered
                table_file.write(b"new")
                page_file.write(b"nightly page of new rows")
            pages_before_write.append(page_file.read())
            (run.output_directory / page_path).write(b"page of " + rows + b" rows")

        run_command(ReportConfig(out=output_uri), write_report)

    assert pages_before_write == [b"nightly page of new rows"] * 2
    assert page_file.read() == b"page of new rows"
    assert [record.outcome for record in iterate_run_records(nightly_run.output_directory)] == ["done", "done"]


def test_format_1_records_round_trip_newest_first():
    paths = sorted((FORMAT_1_DIRECTORY / "runs").iterdir(), reverse=True)
    records = list(iterate_run_records(resolve_location(str(FORMAT_1_DIRECTORY))))
    assert len(records) == 2
    for path, record in zip(paths, records, strict=True):
        assert record.model_dump(mode="json", exclude_unset=True) | {"format": 1} == json.loads(path.read_text())
