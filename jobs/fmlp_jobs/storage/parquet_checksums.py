"""Checksums of a Parquet file's footer and of each of its column chunks.

Parquet's own checksums cover neither the page headers nor the footer. fmlp stores its checksums between the last
column chunk and the footer, where other readers ignore them, as little-endian 32-bit integers:

    column chunks | CRC-32 of each chunk | chunk count | CRC-32 of those and the footer | FMLPCRC1 | footer
"""

import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from deflate import crc32  # four times as fast as zlib's

_MAGIC = b"FMLPCRC1"
_TRAILER = struct.Struct("<II8s")  # chunk count, checksum of the footer, _MAGIC
_FILE_END = struct.Struct("<I4s")  # footer length, PAR1
_CHECKSUM_SIZE = 4
_TAIL_PREFETCH_BYTES = 128 * 1024
# Marks a file that must have a trailer. A program that rewrites the file copies the key into the Arrow schema.
_HAS_CHECKSUMS_KEY = b"fmlp.checksums"


class DamagedParquetError(Exception):
    """The file is not valid Parquet, or does not match its checksums."""


class _ColumnChunk(NamedTuple):
    path: str  # such as "uri" or "previous_uris.list.element"
    start: int
    end: int


def _list_column_chunks(metadata: pq.FileMetaData) -> list[_ColumnChunk]:
    chunks = []
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(row_group.column, range(row_group.num_columns)):
            start = column.dictionary_page_offset or column.data_page_offset
            chunks.append(_ColumnChunk(column.path_in_schema, start, start + column.total_compressed_size))
    return chunks


def serialize_with_checksums(table: pa.Table) -> bytes:
    """Return `table` as a Zstandard-compressed Parquet file with checksums."""
    schema_metadata = {key: value for key, value in (table.schema.metadata or {}).items() if key != _HAS_CHECKSUMS_KEY}
    table, sink = table.replace_schema_metadata(schema_metadata), pa.BufferOutputStream()
    # Measures and masks rarely repeat, so a dictionary would only make them slower to write.
    string_columns = [field.name for field in table.schema if field.type in (pa.string(), pa.large_string())]
    with pq.ParquetWriter(
        sink, table.schema, compression="zstd", use_dictionary=string_columns, write_page_checksum=True
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_HAS_CHECKSUMS_KEY: b"crc32"})
    buffer = sink.getvalue()
    metadata, content = pq.read_metadata(buffer), memoryview(buffer)
    footer_start = len(content) - _FILE_END.size - metadata.serialized_size
    chunk_checksums = [crc32(content[chunk.start : chunk.end]) for chunk in _list_column_chunks(metadata)]
    packed_checksums = struct.pack(f"<{len(chunk_checksums)}I", *chunk_checksums)
    footer_checksum = crc32(content[footer_start:], crc32(packed_checksums))
    trailer = _TRAILER.pack(len(chunk_checksums), footer_checksum, _MAGIC)
    return b"".join([content[:footer_start], packed_checksums, trailer, content[footer_start:]])


@contextmanager
def _translate_decoding_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:  # pyarrow's subclass is also an ArrowException
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        first_line = str(error).partition("\n")[0].rstrip(".")
        raise DamagedParquetError(f"not a valid Parquet file: {first_line}") from error


class VerifyingParquetReader:
    """Reads columns of a Parquet file, with or without checksums. Bytes are verified before they are decoded.

    The constructor reads the footer. It and `read_columns` raise `DamagedParquetError`, or the `OSError` of `file`.

    Attributes:
        schema: The file's Arrow schema.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tail_start = file_size = file.seek(0, os.SEEK_END)  # all bytes from `_tail_start` on are in `_content`
        if file_size < _TRAILER.size + _FILE_END.size:
            raise DamagedParquetError(f"not a valid Parquet file: it has {file_size} bytes")
        self._content = memoryview(mmap.mmap(-1, file_size))  # pages that are never written use no memory
        self._fetch_tail(max(0, file_size - _TAIL_PREFETCH_BYTES))
        footer_length, _ = _FILE_END.unpack(self._content[-_FILE_END.size :])
        self._checksums = self._read_checksums(footer_start=file_size - _FILE_END.size - footer_length)
        with _translate_decoding_errors():
            self._parquet_file = pq.ParquetFile(pa.py_buffer(self._content), pre_buffer=False)
            self.schema: pa.Schema = self._parquet_file.schema_arrow
            self._chunks = _list_column_chunks(self._parquet_file.metadata)
            key_values = self._parquet_file.metadata.metadata or {}
        is_rewritten = _HAS_CHECKSUMS_KEY in (self.schema.metadata or {})
        if self._checksums is None and _HAS_CHECKSUMS_KEY in key_values and not is_rewritten:
            raise DamagedParquetError("its checksums are missing")

    def read_columns(self, columns: Sequence[str] | None) -> pa.Table:
        """Return `columns`, or all columns for None. Those that the file lacks are omitted."""
        prefixes = ("",) if columns is None else tuple(f"{name}." for name in columns)
        chunks = {index: chunk for index, chunk in enumerate(self._chunks) if f"{chunk.path}.".startswith(prefixes)}
        for start, end in _merge_adjacent_ranges(chunks.values()):
            self._fetch_range(start, min(end, self._tail_start))
        for index, chunk in chunks.items():
            if self._checksums and crc32(self._content[chunk.start : chunk.end]) != self._checksums[index]:
                raise DamagedParquetError(f"the checksum of column {chunk.path} does not match")
        with _translate_decoding_errors():
            return self._parquet_file.read(columns, use_threads=False)

    def _read_checksums(self, footer_start: int) -> tuple[int, ...] | None:
        """Verify the footer, and return the checksum of each column chunk, or None if the file has no trailer."""
        trailer_start = footer_start - _TRAILER.size
        self._fetch_tail(max(0, trailer_start))
        if trailer_start < 0:
            return None
        chunk_count, footer_checksum, magic = _TRAILER.unpack(self._content[trailer_start:footer_start])
        if magic != _MAGIC:
            return None
        checksums_start = max(0, trailer_start - _CHECKSUM_SIZE * chunk_count)
        self._fetch_tail(checksums_start)
        packed_checksums = self._content[checksums_start:trailer_start]
        if crc32(self._content[footer_start:], crc32(packed_checksums)) != footer_checksum:
            raise DamagedParquetError("the checksum of its footer does not match")
        return struct.unpack(f"<{chunk_count}I", packed_checksums)

    def _fetch_tail(self, start: int) -> None:
        self._fetch_range(start, self._tail_start)
        self._tail_start = min(start, self._tail_start)

    def _fetch_range(self, start: int, end: int) -> None:
        if 0 <= start < end:
            self._file.seek(start)
            self._file.readinto(self._content[start:end])  # type: ignore[attr-defined]


def _merge_adjacent_ranges(chunks: Iterable[_ColumnChunk]) -> list[tuple[int, int]]:
    """Return the byte ranges of `chunks`, which are in file order, with adjacent ranges merged into one request."""
    ranges: list[tuple[int, int]] = []
    for chunk in chunks:
        start = ranges.pop()[0] if ranges and ranges[-1][1] == chunk.start else chunk.start
        ranges.append((start, chunk.end))
    return ranges
