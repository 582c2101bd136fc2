"""Format versions and corrupt files."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel

from fmlp_jobs import UsageError
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.formats import read_document, read_parquet, serialize_json, serialize_parquet


class ExampleDocument(BaseModel, extra="forbid"):
    row_count: int


@pytest.fixture
def file(tmp_path):
    return resolve_location(str(tmp_path / "file"))


def test_document_round_trips(file):
    assert read_document(file, ExampleDocument) is None
    file.write(serialize_json(ExampleDocument(row_count=3)))
    assert read_document(file, ExampleDocument) == ExampleDocument(row_count=3)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'{"row_count": 3, "form', "is corrupt"),
        (b'{"row_count": "many", "format": 1}', r"is corrupt \(row_count"),
        (b'{"row_count": 3}', "not written by fmlp"),
        (b"[3]", "not written by fmlp"),
        (b'{"rows": 3, "format": 99}', "has format 99.*Upgrade fmlp"),
    ],
)
def test_invalid_document_raises_usage_error(file, content, expected_message):
    file.write(content)
    with pytest.raises(UsageError, match=expected_message):
        read_document(file, ExampleDocument)


def test_read_parquet_omits_missing_columns(file):
    file.write(serialize_parquet(pa.table({"a": [1], "b": [2]})))
    assert read_parquet(file, ["b", "missing"]).to_pydict() == {"b": [2]}


@pytest.mark.parametrize(
    ("metadata", "expected_message"), [(None, "not written by fmlp"), ({"fmlp.format": "99"}, "has format 99")]
)
def test_read_parquet_rejects_unknown_format(file, metadata, expected_message):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"a": [1]}, metadata=metadata), buffer)
    file.write(buffer.getvalue())
    with pytest.raises(UsageError, match=expected_message):
        read_parquet(file)


def test_read_parquet_rejects_truncated_file(file):
    file.write(serialize_parquet(pa.table({"a": [1]}))[:-10])
    with pytest.raises(UsageError, match="not a valid Parquet file"):
        read_parquet(file)
