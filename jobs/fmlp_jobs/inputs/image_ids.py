"""Image ids in label and metadata files: their normal form, and the column that holds them."""

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import GENERIC_ID_COLUMN, IMAGE_ID_COLUMNS, UNNAMED_COLUMN_PREFIX, find_columns
from fmlp_jobs.inputs.file_names import IMAGE_EXTENSIONS

if TYPE_CHECKING:
    from fmlp_jobs.inputs.table_reader import InputTable

DOWNSAMPLED_SUFFIX = "_downsampled"  # occurs in some ISIC 2019 file names

_DIRECTORY_OR_SUFFIX_PATTERN = rf"^.*[/\\]|({DOWNSAMPLED_SUFFIX})?(\.({'|'.join(sorted(IMAGE_EXTENSIONS))}))*$"
_INTEGER_PATTERN = r"^0*(\d+)(\.0+)?$"  # spreadsheets drop leading zeros, and data frames append ".0"
_MIN_RELATIVE_MATCH_COUNT = 0.5  # an id column candidate requires this fraction of the highest match count


def normalize_text(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `cells` trimmed, in lower case and in one Unicode normal form."""
    return pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(cells.cast(pa.large_string())), "NFKC"))


def normalize_image_ids(image_ids: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `image_ids` in lower case, without directory, image file extension or `_downsampled` suffix.

    >>> normalize_image_ids(pa.array(["train/ISIC_01_downsampled.jpg", "007.png"])).to_pylist()
    ['isic_01', '7']
    """
    names = pc.replace_substring_regex(normalize_text(image_ids), _DIRECTORY_OR_SUFFIX_PATTERN, "")
    return pc.replace_substring_regex(names, _INTEGER_PATTERN, r"\1")


def find_id_column(input_table: "InputTable", known_ids: pa.ChunkedArray, requested_name: str | None = None) -> str:
    """Return the name of the column of `input_table` that holds image ids.

    Args:
        input_table: A label or metadata file.
        known_ids: The ids of the images. Among the columns that contain them, a conventional name is preferred.
        requested_name: The value of --id-column. It is ignored if the file has no such column.

    Raises:
        UsageError: If several columns contain image ids, and their ids conflict.
    """
    if requested_name and (requested_column := input_table.find_column(requested_name)):
        return requested_column
    table = input_table.table
    conventional_columns = find_columns(table.column_names, IMAGE_ID_COLUMNS)
    normalized_ids = pc.unique(normalize_image_ids(known_ids))

    candidate_columns = _find_matching_columns(table.select(conventional_columns), normalized_ids)
    if not candidate_columns:
        candidate_columns = _find_matching_columns(table.drop_columns(conventional_columns), normalized_ids)
        if conventional_columns:  # any numeric column may contain a few numeric file names by chance
            candidate_columns = _select_text_columns(table, candidate_columns)
    if not candidate_columns:
        return input_table.find_column(*conventional_columns, GENERIC_ID_COLUMN) or table.column_names[0]

    # Numeric and unnamed columns may contain row numbers, so text columns are preferred, and then named columns.
    named_columns = [name for name in candidate_columns if not name.startswith(UNNAMED_COLUMN_PREFIX)]
    id_column, *other_columns = _select_text_columns(table, candidate_columns) or named_columns or candidate_columns
    if conflicting_columns := [name for name in other_columns if _has_conflicting_ids(table[id_column], table[name])]:
        raise UsageError(
            f"In the {input_table.description}, column {' or '.join([id_column, *conflicting_columns])} could hold the "
            "image ids. Select one with --id-column."
        )
    return id_column


def _find_matching_columns(table: pa.Table, normalized_ids: pa.Array) -> list[str]:
    """Return the columns of `table` whose match count with `normalized_ids` reaches the relative minimum."""
    match_counts = {
        name: pc.sum(pc.is_in(normalize_image_ids(pc.unique(table[name])), normalized_ids)).as_py()
        for name in table.column_names
    }
    min_match_count = _MIN_RELATIVE_MATCH_COUNT * max(match_counts.values(), default=0)
    return [name for name, count in match_counts.items() if count and count >= min_match_count]


def _select_text_columns(table: pa.Table, column_names: list[str]) -> list[str]:
    return [name for name in column_names if pc.any(pc.match_substring_regex(table[name], r"\pL")).as_py()]


def _has_conflicting_ids(first_cells: pa.ChunkedArray, second_cells: pa.ChunkedArray) -> bool:
    """Return True if the two columns name different files on most rows where neither is blank."""
    is_filled = pc.and_(pc.not_equal(first_cells, ""), pc.not_equal(second_cells, ""))
    first_cells, second_cells = first_cells.filter(is_filled), second_cells.filter(is_filled)
    is_different = pc.not_equal(normalize_image_ids(first_cells), normalize_image_ids(second_cells))
    # `clinic/1.jpg` and `derm/1.jpg` are different files, but `derm/1.jpg` and `/data/derm/1.jpg` are not.
    first_parents, second_parents = (
        pc.struct_field(pc.extract_regex(cells, r"(?P<parent>[^/\\]+)[/\\][^/\\]*$"), "parent")
        for cells in (first_cells, second_cells)
    )
    is_different = pc.or_(is_different, pc.not_equal(first_parents, second_parents).fill_null(False))
    return 2 * pc.sum(is_different, min_count=0).as_py() > len(is_different)
