"""The index reloads changed parts, reads columns lazily, and opens format 1 tables."""

import shutil
from unittest import mock

import numpy as np
import pyarrow as pa

from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.metadata import MetadataFile, store_metadata
from fmlp_jobs.tables.partitioned import PartitionedTable
from tests.support.archive import read_table
from tests.support.paths import REPOSITORY_ROOT
from tests.support.viewer import create_lesion_row, write_rows


def record_reads():
    return mock.patch.object(PartitionedTable, "read_part", autospec=True, side_effect=PartitionedTable.read_part)


def test_first_page_reads_no_binary_column_and_no_measure(client):
    with record_reads() as read_part:
        client.get("rows", limit=3)
    columns_by_part = {(call.args[1], name) for call in read_part.call_args_list for name in call.args[2]}
    assert {name for part_index, name in columns_by_part if part_index > 0} == {"status"}
    assert not {name for _, name in columns_by_part} & {"mask", "embedding", "perceptual_hash", "convexity"}


def test_new_rows_appear_and_only_the_changed_part_is_read(client, rows, output_directory, tmp_path):
    version = client.get("version")
    client.get("rows", sort="convexity")
    assert client.get("version") == version

    changed_copy = write_rows(tmp_path / "copy", [*rows.values(), create_lesion_row(tmp_path / "images", 23)])
    shutil.copy(changed_copy / "features/part-00003.parquet", output_directory / "features")
    assert client.get("version") != version
    with record_reads() as read_part:
        assert "lesion_023" in client.list_names(sort="convexity")
    assert {call.args[1] for call in read_part.call_args_list} == {3}


def test_part_replaced_between_column_reads_does_not_misalign_rows(client, rows, output_directory):
    client.get("rows")
    write_rows(output_directory, list(rows.values())[::-1])
    for row in client.get("rows", sort="solidity")["rows"]:
        assert row["solidity"] == rows[row["image_id"]].get("solidity")


def test_metadata_columns_filter_and_sort_by_their_type(client, output_directory):
    cells = {
        "image_id": ["lesion_007", "lesion_002", "lesion_011"],
        "age": ["9", "70", "unknown"],
        "status": ["Biopsied", "", "Monitored"],
        "patient_id": ["007", "07", "7"],
    }
    store_metadata(
        resolve_location(str(output_directory)),
        [MetadataFile("meta.csv", pa.table(cells), "image_id", np.zeros(3, bool))],
    )
    assert client.list_names(where="metadata.age>5", sort="metadata.age") == ["lesion_007", "lesion_002"]
    assert client.list_names(where="metadata.status=Biopsied") == ["lesion_007"]
    assert client.list_names(where="metadata.patient_id=07") == ["lesion_002"]


def test_table_of_format_1_opens_without_the_newer_columns(client, output_directory):
    shutil.rmtree(output_directory)
    shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", output_directory)
    table = read_table(output_directory)
    assert client.get("rows", sort="mask_quality")["match_count"] == len(table)
    uri = table.query("status == 'ok'")["uri"].iloc[0]
    assert client.get("lesion", uri=uri)["scores"][0]["threshold"] is not None
    assert client.get("related", uri=uri)["similar"] is None
    assert client.get("mask", uri=uri)["outline"]
    assert "convexity" in client.get("distributions")
    assert client.get("rows", where="label=irregular")["match_count"] > 0


def test_output_directory_without_parts_has_no_rows(client, output_directory):
    shutil.rmtree(output_directory)
    assert client.get("rows", sort="convexity", where="tiny=true")["rows"] == []
    assert (client.get("distributions"), client.get("facets")["status"]) == ({}, [])
