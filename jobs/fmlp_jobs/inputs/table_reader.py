"""Reading of a user's table (CSV, a workbook or Parquet) as columns of strings."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import batched, chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import (
    GENERIC_ID_COLUMN,
    IMAGE_ID_COLUMNS,
    UNNAMED_COLUMN_PREFIX,
    find_column,
    find_columns,
    normalize_name,
)
from fmlp_jobs.inputs.image_ids import normalize_image_ids
from fmlp_jobs.inputs.spreadsheet import unescape_cells
from fmlp_jobs.inputs.table_formats import SAMPLE_ROW_COUNT, count_nonblank_cells, iterate_csv_rows, read_worksheets
from fmlp_jobs.storage import S3Options, read_input_file

_ROWS_PER_BATCH = 10_000
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, .xls


@dataclass(frozen=True)
class InputTable:
    """The content of a label or metadata file.

    Attributes:
        description: The file's role and path, for error messages: "label file labels.csv".
        table: Trimmed strings under unique, normalized column names. A blank cell is the empty string.
        has_header: False if the file has no header row, so that every column name is generated.
    """

    description: str
    table: pa.Table
    has_header: bool = True

    def __len__(self) -> int:
        return len(self.table)

    def find_column(self, *names: str) -> str | None:
        """Return the name of the column that matches the earliest of `names`, or None."""
        return next(filter(None, (find_column(self.table.column_names, name) for name in names)), None)

    def require_column(self, name: str) -> str:
        """Return the name of the column that matches `name`, or raise UsageError."""
        return _require_column(self.table.column_names, name, self.description)

    def get_column(self, name: str) -> pa.ChunkedArray:
        """Return the cells of the column that matches `name`, or raise UsageError."""
        return self.table[self.require_column(name)]


def read_input_table(
    path: str,
    description: str,
    columns: Sequence[str] = (),
    s3_options: S3Options | None = None,
    known_ids: pa.ChunkedArray | None = None,
) -> InputTable:
    """Read a CSV, workbook or Parquet file. The format, delimiter and header row are detected from the content.

    Args:
        path: A local path or an s3:// URI.
        description: The file's role in error messages, such as "label file".
        columns: The columns that are required. If any are given, other columns may be dropped, except image ids.
        s3_options: The endpoint and credentials for an s3:// URI.
        known_ids: The ids of the images, if known. A first row that names one of them is not a header.

    Raises:
        UsageError: If the file is unreadable, malformed or empty, or lacks one of `columns`.
    """
    content = read_input_file(path, description, s3_options)
    description = f"{description} {path}"
    try:
        if content.startswith(_PARQUET_SIGNATURE):
            table, has_header = _parse_parquet(content, columns, description), True
        elif content.startswith(_WORKBOOK_SIGNATURES):
            table, has_header = _parse_rows(_select_worksheet(content, description), columns, description, known_ids)
        else:
            table, has_header = _parse_rows(iterate_csv_rows(content), columns, description, known_ids)
    except (csv.Error, pa.ArrowException, ValueError) as error:
        message = f"The {description} is malformed ({error}). Save it again as CSV, xlsx or Parquet."
        raise UsageError(message) from error
    if not len(table):
        raise UsageError(f"The {description} has no rows. Provide a file with one row for each image.")
    return InputTable(description, table, has_header)


def _require_column(column_names: Sequence[str], name: str, description: str) -> str:
    if column := find_column(column_names, name):
        return column
    raise UsageError(f"The {description} has no column {name}. Its columns are: {', '.join(column_names)}.")


def _select_columns(header: Sequence[str], required_columns: Sequence[str], description: str) -> dict[str, int]:
    """Return the index of the required and the image id columns, by name; of all columns if either set is empty.

    Columns that have the same name are numbered: `label_1`, `label_2`.
    """
    names = [normalize_name(cell) or f"{UNNAMED_COLUMN_PREFIX}{number}" for number, cell in enumerate(header, 1)]
    name_counts = Counter(names)
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        unique_name, number = name, 0
        while unique_name in indices or name_counts[unique_name] > (unique_name == name):
            number += 1
            unique_name = f"{name}_{number}"
        indices[unique_name] = index
    required_names = [_require_column(list(indices), name, description) for name in required_columns]
    id_names = find_columns(indices, IMAGE_ID_COLUMNS)
    if not (required_names and id_names):
        return indices
    return {name: index for name, index in indices.items() if name in (*required_names, *id_names)}


def _clean_cells(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.utf8_trim_whitespace(unescape_cells(cells))


def _parse_parquet(content: bytes, required_columns: Sequence[str], description: str) -> pa.Table:
    parquet_file = pq.ParquetFile(pa.BufferReader(content))
    header = [
        field.name
        for field in parquet_file.schema_arrow
        if not (pa.types.is_nested(field.type) or field.type in (pa.binary(), pa.large_binary()))
    ]
    indices = _select_columns(header, required_columns, description)
    table = parquet_file.read([header[index] for index in indices.values()])
    cells = [_clean_cells(column.cast(pa.string()).fill_null("")) for column in table.columns]
    return pa.table(cells, names=list(indices))


def _select_worksheet(content: bytes, description: str) -> list[list[str]]:
    """Return the rows of the only sheet with an image id column, or else of the sheet with the most rows."""
    sheets = read_worksheets(content)
    image_sheet_names = [name for name, rows in sheets.items() if any(map(_is_id_header, rows[:SAMPLE_ROW_COUNT]))]
    if len(image_sheet_names) > 1:
        raise UsageError(
            f"The {description} has several sheets that list images: {', '.join(image_sheet_names)}. "
            "Hide the others, or save each sheet as a file of its own."
        )
    return sheets[image_sheet_names[0]] if image_sheet_names else max(sheets.values(), key=len, default=[])


def _is_id_header(row: list[str]) -> bool:
    return bool(find_columns(row, (*IMAGE_ID_COLUMNS, GENERIC_ID_COLUMN)))


def _find_first_row_index(sample: list[list[str]], known_ids: pa.ChunkedArray | None) -> tuple[int, bool]:
    """Return the index of the table's first row, below any title, and True if that row is a header."""
    cell_counts = [count_nonblank_cells(row) for row in sample]
    [(modal_cell_count, _)] = Counter(filter(None, cell_counts)).most_common(1)
    header_indices = [
        index for index, row in enumerate(sample) if _is_id_header(row) and 2 * cell_counts[index] > modal_cell_count
    ]
    if header_indices:
        return max(header_indices, key=cell_counts.__getitem__), True

    # A title has fewer cells than the rows below it. A header may lack the name of a data frame's index column.
    min_cell_count = max(modal_cell_count - 1, min(modal_cell_count, 2))
    first_index = next(index for index, cell_count in enumerate(cell_counts) if cell_count >= min_cell_count)
    if known_ids is not None:
        first_row_ids = normalize_image_ids(pa.array(sample[first_index]))
        if pc.any(pc.is_in(normalize_image_ids(known_ids), first_row_ids)).as_py():
            return first_index, False
    # The first row is a header only if none of its cells recurs in its column. All digit sequences compare equal.
    first_row, *later_rows = (
        [re.sub(r"\d+", "0", normalize_name(cell)) for cell in row] for row in sample[first_index:] if any(row)
    )
    is_data = later_rows[:1] == [first_row] or any(
        cell and cell == later_cell
        for row in later_rows
        if row != first_row  # an identical row further down may be a repeated header
        for cell, later_cell in zip(first_row, row, strict=False)
    )
    return first_index, not is_data


def _parse_rows(
    rows: Iterable[list[str]], required_columns: Sequence[str], description: str, known_ids: pa.ChunkedArray | None
) -> tuple[pa.Table, bool]:
    """Return `rows` as a table without title, header and blank rows, and True if there is a header."""
    rows = iter(rows)
    sample = list(islice(rows, SAMPLE_ROW_COUNT))
    if not any(map(count_nonblank_cells, sample)):
        return pa.table({}), False
    first_index, has_header = _find_first_row_index(sample, known_ids)
    first_row = sample[first_index]
    indices = _select_columns(first_row if has_header else [""] * len(first_row), required_columns, description)
    header = [cell.strip() for cell in first_row] if has_header else None

    def iterate_data_rows() -> Iterator[list[str]]:
        for row_number, row in enumerate(chain(sample[first_index:], rows), first_index + 1):
            if len(row) != len(first_row):
                if count_nonblank_cells(row[len(first_row) :]):
                    raise UsageError(
                        f"Row {row_number} of the {description} has {len(row)} cells, but row {first_index + 1} has "
                        f"{len(first_row)}. Quote the cells that contain the delimiter, and name every column."
                    )
                row = (row + [""] * len(first_row))[: len(first_row)]
            # Concatenated files repeat the header, including its byte order mark.
            if not (header and row[-1].strip() == header[-1] and [cell.strip('\ufeff" ') for cell in row] == header):
                yield row

    schema = pa.schema(dict.fromkeys(indices, pa.string()))
    batches = []
    for batch_rows in batched(iterate_data_rows(), _ROWS_PER_BATCH):
        columns = list(zip(*batch_rows, strict=True))
        cells = [_clean_cells(pa.array(columns[index], pa.string())) for index in indices.values()]
        is_nonblank = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
        batches.append(pa.record_batch(cells, schema=schema).filter(is_nonblank))
    table = pa.Table.from_batches(batches, schema)
    unnamed_columns = [name for name in indices if name.startswith(UNNAMED_COLUMN_PREFIX)]
    return table.drop_columns([name for name in unnamed_columns if not pc.max(table[name]).as_py()]), has_header
