"""Streaming writers of a table, by file extension. Each yields a function that appends rows."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq

from fmlp_jobs.inputs.spreadsheet import escape_cell, escape_cells

MAX_XLSX_ROW_COUNT = 2**20 - 1  # excluding the header row

type RowWriter = Callable[[pa.Table], None]


@contextmanager
def _open_parquet(file: BinaryIO, schema: pa.Schema) -> Iterator[RowWriter]:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        yield writer.write_table


@contextmanager
def _open_csv(file: BinaryIO, schema: pa.Schema) -> Iterator[RowWriter]:
    """Yield a CSV writer that prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    escaped_schema = pa.schema([field.with_name(escape_cell(field.name)) for field in schema])
    with pa_csv.CSVWriter(file, escaped_schema) as writer:

        def write_rows(rows: pa.Table) -> None:
            columns = [escape_cells(cells) if cells.type == pa.string() else cells for cells in rows.columns]
            writer.write_table(pa.table(columns, schema=escaped_schema))

        yield write_rows


@contextmanager
def _open_xlsx(file: BinaryIO, schema: pa.Schema) -> Iterator[RowWriter]:
    """Yield an XLSX writer that stores text as string cells, which are never evaluated as formulas."""
    from xlsxwriter import Workbook

    with Workbook(file, {"constant_memory": True, "use_zip64": True}) as workbook:
        sheet = workbook.add_worksheet("images")
        sheet.freeze_panes(1, 1)
        for column_index, name in enumerate(schema.names):
            sheet.write_string(0, column_index, name)
        writers_by_type = {pa.string(): sheet.write_string, pa.bool_(): sheet.write_boolean}
        cell_writers = [writers_by_type.get(field.type, sheet.write_number) for field in schema]
        row_indices = count(1)

        def write_rows(rows: pa.Table) -> None:
            for row in zip(*(_replace_nonfinite(cells).to_pylist() for cells in rows.columns), strict=True):
                row_index = next(row_indices)
                for column_index, value in enumerate(row):
                    if value is not None:
                        cell_writers[column_index](row_index, column_index, value)

        yield write_rows


def _replace_nonfinite(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_finite(cells), cells, None) if pa.types.is_floating(cells.type) else cells


WRITERS: dict[str, Callable[[BinaryIO, pa.Schema], AbstractContextManager[RowWriter]]] = {
    ".csv": _open_csv,
    ".parquet": _open_parquet,
    ".xlsx": _open_xlsx,
}
