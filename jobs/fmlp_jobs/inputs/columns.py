"""The columns of label and metadata files, aligned with a table of images, and the interpretation of their cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import (
    ATTRIBUTE_COLUMNS,
    GROUP_COLUMNS,
    IMAGE_ID_COLUMNS,
    find_column,
    find_columns,
    normalize_name,
)
from fmlp_jobs.inputs.image_ids import normalize_text

type Cells = pa.Array | pa.ChunkedArray

_MISSING_VALUES = (
    *("", "-", "--", "_", "?", ".", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),  # spreadsheet error values
    *("unknown", "unk", "missing", "unspecified", "not available", "not known", "not reported", "not recorded"),
)
# These values mean "missing" in attribute columns, but are valid in other columns.
_MISSING_ATTRIBUTE_VALUES = ("none", "-1", "-9", "-99", "-999")
_ROMAN_SKIN_TYPES = ("i", "ii", "iii", "iv", "v", "vi")
_ATTRIBUTE_SYNONYMS = {
    "sex": {"m": "male", "f": "female", "u": ""},
    "skin_type": {"0": "", "9": "", "99": ""}
    | {
        f"{prefix}{spelling}": str(number)
        for number, numeral in enumerate(_ROMAN_SKIN_TYPES, 1)
        for spelling in (numeral, number)
        for prefix in ("", "type ", "fst", "fst ")
    },
}
BOOLEAN_NUMBERS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_NUMBER_PATTERN = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$"
_INTEGER_PATTERN = r"^-?(0|[1-9]\d{0,14})$"  # spreadsheets store 15 significant digits
_DECIMAL_PATTERN = r"^-?(0|[1-9]\d{0,14})(\.\d+(e[+-]\d\d)?)?$"
_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}$"  # the comma may be a decimal or a thousands separator


def is_missing_value(cell: str) -> bool:
    """Return True if `cell` is blank or a placeholder such as "n/a" or "unknown"."""
    return cell.lower().replace("_", " ").strip() in _MISSING_VALUES


def normalize_values(cells: Cells) -> Cells:
    """Return `cells` in lower case, and with one notation for negative numbers and integers."""
    text = pc.replace_substring(normalize_text(cells), "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$", r"-\1\2")  # accounting formats
    return pc.replace_substring_regex(text, r"^([+-]?\d+)(\.0+|,00?)$", r"\1")


def _replace_values(cells: Cells, replacements: dict[str, str]) -> Cells:
    indices = pc.index_in(cells, pa.array(list(replacements), cells.type))
    return pc.coalesce(pa.array(list(replacements.values()), cells.type).take(indices), cells)


def _interpret_cells(cells: Cells, attribute: str | None) -> pa.Array:
    """Return `cells` normalized, with "" for unknown values, and with the standard spellings of `attribute`."""
    missing_values = (*_MISSING_VALUES, *(_MISSING_ATTRIBUTE_VALUES if attribute else ()))
    replacements = dict.fromkeys(missing_values, "") | _ATTRIBUTE_SYNONYMS.get(attribute or "", {})
    encoded_cells = pa.chunked_array(cells).cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
    values = _replace_values(normalize_values(encoded_cells.dictionary), replacements)
    return values.cast(pa.string()).take(encoded_cells.indices)


def infer_column_type(name: str, cells: Cells) -> Cells:
    """Return `cells` as integers or floats if all non-missing cells are numeric, else as text. Blank cells are null.

    Id columns remain text, as do codes that numeric conversion would alter, such as 007.
    """
    is_known = pc.not_equal(_interpret_cells(cells, None), "")
    known_cells = pc.if_else(is_known, cells, None)
    is_id = name.endswith("id") or _find_attribute(name) in GROUP_COLUMNS or find_columns([name], IMAGE_ID_COLUMNS)
    if not is_id:
        for pattern, number_type in ((_INTEGER_PATTERN, pa.int64()), (_DECIMAL_PATTERN, pa.float64())):
            if pc.all(pc.match_substring_regex(known_cells, pattern)).as_py():
                return known_cells.cast(number_type)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def fill_blanks(cells: Cells, fallback_cells: Cells) -> Cells:
    """Return `cells`, with each null or empty cell replaced by the corresponding non-null cell of `fallback_cells`."""
    is_blank = pc.equal(cells, "").fill_null(True)
    return pc.if_else(pc.and_(is_blank, fallback_cells.is_valid()), fallback_cells, cells)


def _find_attribute(column: str) -> str | None:
    return next((name for name, spellings in ATTRIBUTE_COLUMNS.items() if find_columns([column], spellings)), None)


@dataclass(frozen=True)
class ImageColumns:
    """Columns of text with one cell for each image.

    Attributes:
        cells: The cells as written, by column name. A cell is null if no file has a row for that image.
        image_count: The length of every column.
    """

    cells: dict[str, Cells]
    image_count: int

    @classmethod
    def from_table(cls, table: pa.Table) -> "ImageColumns":
        """Return the columns of `table`, which has one row for each image."""
        return cls(dict(zip(table.column_names, table.columns, strict=True)), len(table))

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def find_column(self, name: str) -> str | None:
        """Return the column that `name` refers to, or None. `sex` also refers to a column `gender`, and so on."""
        synonyms = find_columns(self.cells, ATTRIBUTE_COLUMNS.get(normalize_name(name), ()))
        return find_column(self.cells, name) or next(iter(synonyms), None)

    def require_column(self, name: str) -> str:
        """Return the column that `name` refers to, or raise UsageError."""
        if column := self.find_column(name):
            return column
        remedy = f"The columns are: {', '.join(self.cells)}." if self.cells else "Pass its file with --metadata."
        raise UsageError(f"No label or metadata file has a column {name}. {remedy}")

    def get_text(self, name: str) -> pa.Array:
        """Return column `name` in lower case, with "" for unknown values. Raise UsageError if it does not exist."""
        column = self.require_column(name)
        if normalize_name(name) in ATTRIBUTE_COLUMNS:
            return self._get_attribute(normalize_name(name), column)
        return _interpret_cells(self.cells[column], _find_attribute(column))

    def get_numbers(self, name: str) -> np.ndarray:
        """Return column `name` as float64, with NaN for unknown values. Yes and no, or true and false, are 1 and 0.

        Raises:
            UsageError: If the column does not exist, or a cell is not a number.
        """
        cells = _replace_values(self.get_text(name), BOOLEAN_NUMBERS)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        is_valid = pc.and_not(
            pc.match_substring_regex(cells, _NUMBER_PATTERN), pc.match_substring_regex(cells, _THOUSANDS_PATTERN)
        )
        if invalid_cells := cells.filter(pc.invert(is_valid)):
            raise UsageError(
                f"Column {name} contains {invalid_cells[0].as_py()!r}, but must be numeric. "
                "Write numbers with a decimal point and no thousands separator, and leave unknown cells blank."
            )
        return pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)

    def is_equal(self, name: str, value: str) -> np.ndarray:
        """Return, for each image, True if its cell in column `name` is `value`, ignoring case and a zero fraction."""
        column = self.require_column(name)
        [expected_value] = _interpret_cells(pa.array([value]), _find_attribute(column))
        if expected_value.as_py():
            is_equal = pc.equal(self.get_text(name), expected_value)
        else:  # a placeholder such as "unknown" matches only cells with that text, and never an image without a row
            is_equal = pc.equal(normalize_values(self.cells[column]), normalize_values(pa.array([value]))[0])
        return is_equal.fill_null(False).to_numpy(zero_copy_only=False)

    def get_attributes(self, group_column: str | None = None) -> pa.Table:
        """Return the columns of `ATTRIBUTE_COLUMNS`, with "" where unknown. `group` is read from `group_column`."""
        preferred_columns = {"group": group_column and self.find_column(group_column)}
        return pa.table({name: self._get_attribute(name, preferred_columns.get(name)) for name in ATTRIBUTE_COLUMNS})

    def list_group_columns(self, group_column: str | None = None) -> list[str]:
        """Return the names of the columns that hold a patient, lesion or `group_column` id for some image."""
        columns = [name for spellings in GROUP_COLUMNS.values() for name in find_columns(self.cells, spellings)]
        columns += filter(None, [group_column and self.find_column(group_column)])
        return [name for name in dict.fromkeys(columns) if pc.max(_interpret_cells(self.cells[name], "group")).as_py()]

    def take(self, indices: np.ndarray) -> "ImageColumns":
        """Return the cells of the images at `indices`."""
        return ImageColumns({name: cells.take(indices) for name, cells in self.cells.items()}, len(indices))

    def complete_from(self, other: "ImageColumns") -> "ImageColumns":
        """Return the union of `self` and `other`. A cell of `other` is used only where the cell of `self` is blank."""
        completed_cells = {
            name: fill_blanks(self.cells[name], cells) if name in self.cells else cells
            for name, cells in other.cells.items()
        }
        return ImageColumns(self.cells | completed_cells, self.image_count)

    def to_table(self) -> pa.Table:
        return pa.table(self.cells)

    def _get_attribute(self, attribute: str, preferred_column: str | None) -> pa.Array:
        """Return each image's first known value among the columns of `attribute`, whose names may vary by file."""
        columns = [*filter(None, [preferred_column]), *find_columns(self.cells, ATTRIBUTE_COLUMNS[attribute])]
        values = (_interpret_cells(self.cells[column], attribute) for column in dict.fromkeys(columns))
        return reduce(fill_blanks, values, pa.repeat("", self.image_count))


class MatchedRows(NamedTuple):
    """The rows of one file, and parallel arrays that pair them with images."""

    table: pa.Table
    row_indices: np.ndarray
    image_indices: np.ndarray


def align_rows(files: Sequence[MatchedRows], image_count: int) -> tuple[ImageColumns, dict[str, int]]:
    """Merge the rows of `files` into one row for each image. A cell is blank if the image's rows conflict in it.

    Returns:
        The columns, and the number of images with conflicting values, by column name. Zero counts are omitted.
    """
    columns, conflict_counts = {}, {}
    for name in dict.fromkeys(name for file in files for name in file.table.column_names):
        source_files = [file for file in files if name in file.table.column_names]
        cell_arrays = [
            file.table[name].cast(pa.large_string()).take(file.row_indices).combine_chunks() for file in source_files
        ]
        cells = pa.concat_arrays(cell_arrays)
        image_indices = np.concatenate([file.image_indices for file in source_files])

        cell_indices = np.full(image_count, -1)
        cell_indices[image_indices] = np.arange(len(cells))
        is_conflicting = np.zeros(image_count, bool)
        if np.count_nonzero(cell_indices >= 0) < len(cells):  # some image has several rows
            values = _interpret_cells(cells, _find_attribute(name))
            known_indices = np.flatnonzero(pc.not_equal(values, "").to_numpy(zero_copy_only=False))
            known_image_indices = image_indices[known_indices]
            cell_indices[known_image_indices] = known_indices
            is_different = pc.not_equal(values.take(known_indices), values.take(cell_indices[known_image_indices]))
            is_conflicting[known_image_indices[is_different.to_numpy(zero_copy_only=False)]] = True
        columns[name] = cells.take(pa.array(cell_indices, mask=cell_indices < 0))
        if is_conflicting.any():
            columns[name] = pc.if_else(is_conflicting, "", columns[name])
            conflict_counts[name] = int(is_conflicting.sum())
    return ImageColumns(columns, image_count), conflict_counts
