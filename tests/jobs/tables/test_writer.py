"""The writer of `features/`: partitioning, schema migration, fencing, and damaged or deleted parts."""

import shutil
import threading
from unittest import mock

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fmlp_jobs
from fmlp_jobs import UsageError
from fmlp_jobs.storage import ConflictError, resolve_location
from fmlp_jobs.tables import features, writer
from fmlp_jobs.tables.features import FEATURES_SCHEMA, open_features_table
from fmlp_jobs.tables.partitioned import PartitionedTable
from fmlp_jobs.tables.writer import UNASSIGNED_PART_INDEX, FeaturesWriter
from tests.support.archive import read_table
from tests.support.simulated_extraction import read_rows, simulate_extraction, write_files


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Eight files, which fill three parts."""
    monkeypatch.setattr(features, "ROWS_PER_PART", 3)
    return write_files(tmp_path / "images", {f"{index}.jpg": b"image %d" % index for index in range(8)})


def read_part_uris(output_directory):
    return [pq.read_table(path)["uri"].to_pylist() for path in sorted(output_directory.glob("features/*"))]


def test_row_stays_in_its_part_when_it_changes_or_moves(source, tmp_path):
    simulate_extraction(source, tmp_path / "out")
    write_files(source, {"1.jpg": b"edited", "0a.jpg": b"added", "0b.jpg": b"also added"})
    simulate_extraction(new_source := source.rename(tmp_path / "moved"), tmp_path / "out")
    expected_names = [["0", "1", "2"], ["3", "4", "5"], ["6", "7", "0a"], ["0b"]]
    assert read_part_uris(tmp_path / "out") == [
        [f"{new_source}/{name}.jpg" for name in part] for part in expected_names
    ]


def test_table_is_readable_at_every_step_of_a_schema_migration(source, tmp_path):
    old_fields = [field for field in FEATURES_SCHEMA if field.name != "convexity"]
    old_schema = pa.schema([*old_fields, pa.field("removed_measure", pa.int8())])
    output_directory = tmp_path / "out"
    for part_index in range(3):
        row = {"uri": f"/b/{part_index}", "status": "ok", "source": "/b", "removed_measure": part_index}
        table = open_features_table(resolve_location(str(output_directory)))
        table.write_part(part_index, pa.Table.from_pylist([row], old_schema))
    write_part, row_counts = PartitionedTable.write_part, []

    def write_part_and_count_rows(*arguments):
        write_part(*arguments)
        duckdb_rows = duckdb.connect().sql(f"from '{output_directory}/features/*.parquet'").fetchall()
        row_counts.append((len(read_table(output_directory)), len(duckdb_rows)))

    with mock.patch.object(PartitionedTable, "write_part", write_part_and_count_rows):
        simulate_extraction(source, output_directory, limit=1)
    assert row_counts == [(3, 3)] * 3 + [(4, 4)]
    table = read_table(output_directory)
    assert "convexity" in table
    assert table["removed_measure"].tolist()[:3] == [0, 1, 2]


def test_write_raises_conflict_on_stale_version(source, output_uri):
    simulate_extraction(source, output_uri, limit=1)
    stale_table = open_features_table(resolve_location(output_uri))
    stale_rows = stale_table.read_part(next(iter(stale_table.versions)))
    simulate_extraction(source, output_uri, limit=2)
    with pytest.raises(ConflictError):
        stale_table.write_part(0, stale_rows)
    assert len(read_table(output_uri)) == 2


def test_full_queue_triggers_early_commit_and_applies_backpressure(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FIRST_COMMIT_DELAY_SECONDS", 600)
    monkeypatch.setattr(writer, "COMMIT_ROW_COUNT", 2)
    monkeypatch.setattr(writer, "MAX_QUEUED_ROW_COUNT", 2)
    features_writer = FeaturesWriter(open_features_table(resolve_location(str(tmp_path))))
    write_part, written_row_counts, lock = PartitionedTable.write_part, [0], threading.Lock()

    def write_part_and_count_rows(table, part_index, rows):
        write_part(table, part_index, rows)
        with lock:
            written_row_counts.append(len(rows))

    with (
        mock.patch.object(PartitionedTable, "write_part", write_part_and_count_rows),
        features_writer.commit_periodically(),
    ):
        for index in range(12):
            features_writer.enqueue_rows(pa.table({"uri": [f"/{index}"], "part_index": [UNASSIGNED_PART_INDEX]}))
            assert index + 1 - written_row_counts[-1] <= 4  # one queue, and one commit in progress
    assert len(read_rows(tmp_path)) == 12


@pytest.mark.parametrize(("metadata", "expected_message"), [(None, "not an OUT"), ({"fmlp.format": "2"}, "Upgrade")])
def test_table_with_unknown_or_newer_format_is_rejected(source, tmp_path, metadata, expected_message):
    (tmp_path / "out/features").mkdir(parents=True)
    pq.write_table(pa.table({"uri": ["x"]}, metadata=metadata), tmp_path / "out/features/part-00000.parquet")
    with pytest.raises(UsageError, match=expected_message):
        simulate_extraction(source, tmp_path / "out")


@pytest.mark.parametrize(("part_index", "lost_row_count"), [(0, 3), (1, 3), (2, 2)])
def test_deleted_part_is_reported_and_its_images_are_reprocessed(source, tmp_path, part_index, lost_row_count):
    output_directory = tmp_path / "out"
    simulate_extraction(source, output_directory)
    (part_file := output_directory / f"features/part-{part_index:05d}.parquet").unlink()
    with pytest.raises(UsageError, match=f"{part_file} no longer exists"):
        fmlp_jobs.status(output_directory)
    result = simulate_extraction(source, output_directory)
    assert (result["deleted_parts"], result["reasons"]) == ([str(part_file)], {"new": lost_row_count})
    assert fmlp_jobs.status(output_directory)["counts"]["ok"] == len(read_rows(output_directory)) == 8
    assert simulate_extraction(source, output_directory)["deleted_parts"] == []


def test_part_restored_after_reprocessing_creates_no_duplicate_rows(source, tmp_path):
    output_directory = tmp_path / "out"
    simulate_extraction(source, output_directory)
    backup_file = shutil.move(part_file := output_directory / "features/part-00000.parquet", tmp_path / "backup")
    simulate_extraction(source, output_directory)
    shutil.move(backup_file, part_file)
    simulate_extraction(source, output_directory)
    assert [row["status"] for row in read_rows(output_directory).values()] == ["ok"] * 8


def test_extraction_names_a_part_that_is_damaged_outside_the_planning_columns(source, tmp_path):
    output_directory = tmp_path / "out"
    simulate_extraction(source, output_directory, limit=3)
    part_file = output_directory / "features/part-00000.parquet"
    mask_chunk = pq.read_metadata(part_file).row_group(0).column(FEATURES_SCHEMA.get_field_index("mask"))
    content = bytearray(part_file.read_bytes())
    content[(mask_chunk.dictionary_page_offset or mask_chunk.data_page_offset) + 40] ^= 1
    part_file.write_bytes(content)
    with pytest.raises(UsageError, match=f"{part_file} is corrupt.*delete it and run fmlp extract"):
        simulate_extraction(source, output_directory, limit=3)
    assert part_file.read_bytes() == content
