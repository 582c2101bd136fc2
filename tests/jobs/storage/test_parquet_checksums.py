"""Parquet checksums detect corruption, and other programs can still read and rewrite the file."""

import io
import pickle
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fmlp_jobs.storage import CorruptFileError, resolve_location
from fmlp_jobs.storage.formats import read_parquet, serialize_parquet
from fmlp_jobs.storage.s3 import S3Location
from tests.support.paths import REPOSITORY_ROOT

FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests/stored/format-1"
UNUSED_HEADER_BYTES = 4  # the leading PAR1


def create_table(row_count, mask_size=20):
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "uri": [f"s3://bucket/{index}.jpg" for index in range(row_count)],
            "value": rng.random(row_count),
            "mask": [rng.bytes(mask_size) for _ in range(row_count)],
            "value.flag": rng.random(row_count) < 0.5,
            "previous_uris": [["a", "b"][: index % 3] for index in range(row_count)],
        }
    )


def flip_bit(content, bit_index):
    damaged_content = bytearray(content)
    damaged_content[bit_index // 8] ^= 1 << bit_index % 8
    return damaged_content


@pytest.fixture
def file(tmp_path):
    return resolve_location(str(tmp_path / "part.parquet"))


def test_every_flipped_bit_is_detected(file):
    content = serialize_parquet(create_table(50))
    rng = random.Random(0)
    footer_start = len(content) - 8 - pq.read_metadata(io.BytesIO(content)).serialized_size
    bit_indices = [
        *rng.sample(range(8 * UNUSED_HEADER_BYTES, 8 * footer_start), 600),
        *rng.sample(range(8 * footer_start, 8 * len(content)), 600),
        *range(8 * (footer_start - 40), 8 * footer_start),  # the checksums themselves
        *range(8 * (len(content) - 8), 8 * len(content)),  # the footer's length
    ]
    for bit_index in bit_indices:
        file.path.write_bytes(flip_bit(content, bit_index))
        with pytest.raises(CorruptFileError, match=r"part\.parquet is corrupt"):
            read_parquet(file)


def test_zeroed_sector_is_detected(file):
    content = serialize_parquet(create_table(200))
    for start in range(0, len(content) - 512, 97):
        file.path.write_bytes(content[:start] + bytes(512) + content[start + 512 :])
        with pytest.raises(CorruptFileError):
            read_parquet(file)


def test_undamaged_columns_remain_readable(file):
    table = create_table(50)
    content = serialize_parquet(table)
    mask_offset = pq.read_metadata(io.BytesIO(content)).row_group(0).column(2).data_page_offset
    file.path.write_bytes(flip_bit(content, 8 * mask_offset))

    columns = ["uri", "value", "previous_uris"]
    assert read_parquet(file, columns).to_pydict() == table.select(columns).to_pydict()
    with pytest.raises(CorruptFileError, match="column mask") as raised:
        read_parquet(file, ["mask"])
    assert pickle.loads(pickle.dumps(raised.value)).location == file


@pytest.mark.parametrize("row_count", [0, 1, 20_000])
def test_other_readers_return_the_same_rows(file, row_count):
    table = create_table(max(row_count, 3))[:row_count]
    file.write(serialize_parquet(table))
    assert read_parquet(file).to_pydict() == table.to_pydict()
    assert read_parquet(file, []).num_rows == row_count
    assert pd.read_parquet(file.path)["mask"].tolist() == table["mask"].to_pylist()
    assert duckdb.read_parquet(file.uri).fetchall() == [tuple(row.values()) for row in table.to_pylist()]


def test_table_with_several_row_groups_round_trips(file):
    table = pa.table({"a": np.arange(1_100_000), "b": np.arange(1_100_000) % 7})
    file.write(serialize_parquet(table))
    assert pq.read_metadata(file.path).num_row_groups > 1
    assert read_parquet(file, ["b"])["b"].equals(table["b"])


def test_file_that_pyarrow_has_rewritten_is_readable(file):
    file.write(serialize_parquet(create_table(5)))
    pq.write_table(pq.read_table(file.path).append_column("note", pa.array(list("abcde"))), file.path)
    assert read_parquet(file, ["note"])["note"].to_pylist() == list("abcde")


def test_format_1_files_without_checksums_are_readable():
    paths = list(FORMAT_1_DIRECTORY.rglob("*.parquet"))
    assert len(paths) == 6
    for path in paths:
        assert read_parquet(resolve_location(str(path))).equals(pq.read_table(path))


def test_column_read_fetches_a_fraction_of_the_object(bucket_uri, monkeypatch):
    file, table = resolve_location(f"{bucket_uri}/part.parquet"), create_table(5_000, mask_size=1_000)
    file.write(serialize_parquet(table))
    response_sizes = []
    get_object = S3Location.get_object

    def record_response_size(location, **parameters):
        data, version = get_object(location, **parameters)
        response_sizes.append(len(data))
        return data, version

    monkeypatch.setattr(S3Location, "get_object", record_response_size)
    assert read_parquet(file, ["uri", "value"]).equals(table.select(["uri", "value"]))
    assert len(response_sizes) == 2  # the footer, and the two adjacent columns
    assert sum(response_sizes) < file.stat().size / 10
