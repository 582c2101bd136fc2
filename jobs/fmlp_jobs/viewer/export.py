"""The CSV export of a selection. Parts are encoded in table order to a temporary file, and lines read back sorted."""

import io
import tempfile
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fmlp_jobs.inputs.spreadsheet import escape_cells
from fmlp_jobs.viewer.columns import ColumnKind, get_column_kind
from fmlp_jobs.viewer.errors import RequestError
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.query import Query, select_rows

MAX_EXPORTED_ROWS = 1_000_000

_LINES_PER_CHUNK = 2_000


def export_rows(snapshot: Snapshot, query: Query) -> Iterator[bytes]:
    """Read every column of the rows of `query`, and return an iterator over the bytes of their CSV file.

    All rows are read before this function returns, because a stale snapshot cannot be retried during a response.

    Raises:
        RequestError: If more than `MAX_EXPORTED_ROWS` rows match.
    """
    row_numbers, match_count = select_rows(snapshot, query, MAX_EXPORTED_ROWS)
    if match_count > MAX_EXPORTED_ROWS:
        raise RequestError(
            f"The selection has {match_count:,} rows, and the limit is {MAX_EXPORTED_ROWS:,}. "
            "Add a filter, or use fmlp export."
        )
    chunks = _generate_chunks(snapshot, row_numbers)
    return chain([next(chunks)], chunks)


def _generate_chunks(snapshot: Snapshot, row_numbers: np.ndarray) -> Iterator[bytes]:
    """Yield the header once all rows are read, and then their lines in the order of `row_numbers`."""
    names, sorted_row_numbers = [column.name for column in snapshot.list_columns()], np.sort(row_numbers)
    with tempfile.TemporaryFile() as file:
        line_end_offsets = [np.zeros(1, np.int64)]
        for rows in snapshot.iterate_rows(sorted_row_numbers, names):
            content = _encode_lines(rows)
            line_end_offsets.append(file.tell() + _find_line_ends(content))
            file.write(content)
        yield _encode_lines(pa.table({name: [name] for name in names}))

        offsets, line_indices = np.concatenate(line_end_offsets), np.searchsorted(sorted_row_numbers, row_numbers)
        for indices in np.split(line_indices, range(_LINES_PER_CHUNK, len(line_indices), _LINES_PER_CHUNK)):
            lines = []
            for start, end in zip(offsets[indices].tolist(), offsets[indices + 1].tolist(), strict=True):
                file.seek(start)
                lines.append(file.read(end - start))
            yield b"".join(lines)


def _encode_lines(rows: pa.Table) -> bytes:
    columns = [
        escape_cells(column) if get_column_kind(column.type) is ColumnKind.TEXT else column for column in rows.columns
    ]
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, rows.column_names), buffer, pyarrow.csv.WriteOptions(include_header=False))
    return buffer.getvalue()


def _find_line_ends(content: bytes) -> np.ndarray:
    """Return the offset after each record of CSV `content`. A newline after an odd number of quotes is in a cell."""
    characters = np.frombuffer(content, np.uint8)
    newline_offsets, quote_offsets = np.flatnonzero(characters == ord("\n")), np.flatnonzero(characters == ord('"'))
    return newline_offsets[np.searchsorted(quote_offsets, newline_offsets) % 2 == 0] + 1
