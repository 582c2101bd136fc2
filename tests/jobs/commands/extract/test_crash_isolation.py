"""An image that crashes its worker becomes an error row, and no other row is lost."""

from itertools import islice

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.exceptions import RayError

from fmlp_jobs import JobError
from fmlp_jobs.commands.extract import crash_isolation
from fmlp_jobs.commands.extract.chunks import WorkChunk
from fmlp_jobs.commands.extract.crash_isolation import process_with_crash_isolation
from fmlp_jobs.commands.extract.image_record import deserialize_records, serialize_records
from tests.support.archive import read_table, write_lesion_images
from tests.support.command import create_startup_hook, run_fmlp

CRASH_ON_OPEN_HOOK = """
import os, sys
sys.addaudithook(lambda event, args: event == "open" and "lesion_002.jpg" in str(args[0]) and os._exit(1))
"""
# The first actors die while they load the segmenter. Each one creates a file in `DEATH_DIRECTORY`.
CRASH_ON_START_HOOK = """
import os, sys

def fail_on_import(event, args):
    directory = os.environ["DEATH_DIRECTORY"]
    if event == "import" and args[0] == "onnxruntime" and len(os.listdir(directory)) < 2:
        os.mkdir(f"{directory}/{os.getpid()}")
        raise MemoryError

sys.addaudithook(fail_on_import)
"""
ROW_COUNT = 20


class FakePipeline:
    """Processes blocks of four rows. Drops blocks with a row in `crashing_indices`, and yields the rest twice."""

    def __init__(self, crashing_indices):
        self.crashing_indices = set(crashing_indices)

    def process_rows(self, work, weights, *, isolate_rows):
        for block in work.to_batches(max_chunksize=1 if isolate_rows else 4):
            if self.crashing_indices.isdisjoint(block["work_index"].to_pylist()):
                yield from [serialize_records(deserialize_records(block))] * 2


def process_chunk(pipeline, reason="new"):
    row = {"uri": "/a.jpg", "image_id": "a", "size": 1, "fingerprint": "1", "part_index": 0, "reason": reason}
    chunk = WorkChunk(pa.Table.from_pylist([row] * ROW_COUNT), weights=None)
    return pa.concat_tables(process_with_crash_isolation(pipeline, chunk)).to_pylist()


@given(st.sets(st.integers(0, ROW_COUNT - 1)))
def test_each_row_has_one_result_and_only_crashing_rows_are_errors(crashing_indices):
    results = process_chunk(FakePipeline(crashing_indices))
    assert sorted(row["work_index"] for row in results) == list(range(ROW_COUNT))
    assert {row["work_index"] for row in results if row["error_kind"] == "crashed"} == crashing_indices


@pytest.mark.parametrize(("reason", "expected_retry"), [("new", True), ("retry", False)])
def test_crash_is_permanent_only_if_it_recurs_in_a_retry(reason, expected_retry):
    (crashed_row,) = (row for row in process_chunk(FakePipeline({3}), reason) if row["error"])
    assert crashed_row["retry"] is expected_retry


def test_job_stops_if_too_many_rows_are_lost_repeatedly(monkeypatch):
    monkeypatch.setattr(crash_isolation, "MAX_ISOLATED_ROWS", 5)
    with pytest.raises(JobError, match="crash repeatedly"):
        process_chunk(FakePipeline(range(8)))


def test_ray_error_without_any_result_stops_the_job_with_the_cause():
    class FailingPipeline:
        def process_rows(self, work, weights, *, isolate_rows):
            raise RayError("Traceback\nMemoryError: cannot load the segmenter.")

    with pytest.raises(JobError, match="failed: MemoryError: cannot load the segmenter"):
        process_chunk(FailingPipeline())


@given(st.sets(st.integers(0, ROW_COUNT - 1)), st.lists(st.integers(0, 2), max_size=12))
def test_transient_ray_errors_change_no_result(crashing_indices, batch_counts):
    class InterruptedPipeline(FakePipeline):
        """Raises after each of `batch_counts` batches in turn, but at most twice in a row."""

        remaining_counts, consecutive_error_count = list(batch_counts), 0

        def process_rows(self, work, weights, *, isolate_rows):
            batches = super().process_rows(work, weights, isolate_rows=isolate_rows)
            if self.remaining_counts and self.consecutive_error_count < 2:
                self.consecutive_error_count += 1
                yield from islice(batches, self.remaining_counts.pop())
                raise RayError("The actor is unavailable.")
            self.consecutive_error_count = 0
            yield from batches

    results = process_chunk(InterruptedPipeline(crashing_indices))
    assert sorted(row["work_index"] for row in results) == list(range(ROW_COUNT))
    assert {row["work_index"] for row in results if row["error_kind"] == "crashed"} == crashing_indices


def test_job_survives_actors_that_die_while_they_start(tmp_path):
    source, death_directory = write_lesion_images(tmp_path / "images", range(3)), tmp_path / "deaths"
    death_directory.mkdir()
    environment = create_startup_hook(tmp_path / "hook", CRASH_ON_START_HOOK)
    run_fmlp("extract", source, tmp_path / "out", env=environment | {"DEATH_DIRECTORY": str(death_directory)})
    assert len(list(death_directory.iterdir())) == 2
    assert read_table(tmp_path / "out")["status"].tolist() == ["ok"] * 3


@pytest.mark.parametrize("include_reruns", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_image_that_crashes_a_ray_worker_is_the_only_error_row(tmp_path, include_reruns):
    source, output_directory = write_lesion_images(tmp_path / "images", range(3)), tmp_path / "out"
    environment = create_startup_hook(tmp_path / "hook", CRASH_ON_OPEN_HOOK)
    run_fmlp("extract", source, output_directory, env=environment)
    table = read_table(output_directory).set_index("image_id")
    assert table["status"].to_dict() == {"lesion_000": "ok", "lesion_001": "ok", "lesion_002": "error"}
    assert table.loc["lesion_002", "error"].startswith("crashed: ")
    if include_reruns:
        assert "Processing 1: 1 failed" in run_fmlp("extract", source, output_directory, env=environment)
        assert "Nothing to process" in run_fmlp("extract", source, output_directory, env=environment)
