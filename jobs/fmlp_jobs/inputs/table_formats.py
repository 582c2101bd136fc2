"""Decoding of CSV text and of workbooks into rows of strings."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

SAMPLE_ROW_COUNT = 50  # the rows from which the delimiter and the header are inferred

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference


def count_nonblank_cells(row: list[str]) -> int:
    """Return the number of cells of `row` that contain more than whitespace."""
    return sum(bool(cell.strip()) for cell in row)


def iterate_csv_rows(content: bytes) -> Iterator[list[str]]:
    """Return an iterator over the rows of UTF-8, UTF-16 or Windows-1252 text.

    Raises:
        csv.Error: If `content` is not text. The iterator raises it for an unclosed quote.
    """
    from charset_normalizer import from_bytes

    # charset_normalizer's default threshold and ranking assume prose, and reject or misdetect some tables.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise csv.Error("it is not UTF-8, UTF-16 or Windows-1252 text")
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding

    def create_reader(delimiter: str, strict: bool) -> Iterator[list[str]]:
        text = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
        return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def count_delimited_rows(delimiter: str) -> tuple[int, int]:
        """Return the number of sample rows that `delimiter` splits, and the minimum cell count of those rows."""
        sample = islice(create_reader(delimiter, strict=False), SAMPLE_ROW_COUNT)
        cell_counts = [len(row) for row in sample if len(row) > 1]
        return len(cell_counts), min(cell_counts, default=0)

    return create_reader(max(_DELIMITERS, key=count_delimited_rows), strict=True)


def read_worksheets(content: bytes) -> dict[str, list[list[str]]]:
    """Return the rows of each visible, non-empty sheet of a workbook, by name. A merged cell fills all its rows.

    Raises:
        ValueError: If `content` is not a readable workbook.
    """
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum, load_workbook

    rows_by_sheet = {}
    try:
        workbook = load_workbook(io.BytesIO(content))
        for properties in workbook.sheets_metadata:
            if properties.visible != SheetVisibleEnum.Visible or properties.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = workbook.get_sheet_by_name(properties.name, load_merged_cells=True)
            rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (first_row_index, column_index), (last_row_index, _) in sheet.merged_cell_ranges:
                for row in rows[first_row_index + 1 : last_row_index + 1]:
                    row[column_index : column_index + 1] = rows[first_row_index][column_index : column_index + 1]
            if rows:
                rows_by_sheet[properties.name] = rows
    except CalamineError as error:
        raise ValueError(error) from error
    return rows_by_sheet


def _format_cell(value: object) -> str:
    """Return the text of a cell. A workbook stores integers as floats, and shows 15 significant digits."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)
