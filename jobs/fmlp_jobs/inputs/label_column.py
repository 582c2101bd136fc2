"""Selection of the column of a label file that holds the labels, and the normal form of its values."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import (
    ATTRIBUTE_COLUMNS,
    GENERIC_ID_COLUMN,
    IMAGE_ID_COLUMNS,
    UNNAMED_COLUMN_PREFIX,
    find_columns,
    normalize_name,
)
from fmlp_jobs.inputs.columns import BOOLEAN_NUMBERS, is_missing_value
from fmlp_jobs.inputs.table_reader import InputTable
from fmlp_jobs.tables.models import BORDER_TARGET

BORDER_CLASSES = ("regular", "irregular")  # negative, positive
DIAGNOSIS_CLASS_PAIRS = (  # negative, positive
    ("benign", "malignant"),
    ("benign", "melanoma"),
    ("nevus", "melanoma"),
    ("negative", "positive"),
)
BINARY_VALUES = {"0", "1"}
OTHER_CLASS = "other"

_NUMBER_CHARACTERS = str.maketrans(",\N{FULLWIDTH FULL STOP}\N{MINUS SIGN}", "..-")
_UNDECIDED_VALUES = ("unsure", "uncertain", "skip", "blank")
# In order of preference.
_CONVENTIONAL_COLUMNS = (
    *(BORDER_TARGET, "label", "labels"),
    *("benign_malignant", "diagnosis_1", "melanoma", "mel", "class", "target", "malignant"),
)
_DIAGNOSIS_COLUMNS = ("dx", "diagnosis", "diagnostic")
_TARGET_SPECIFIC_COLUMNS = (BORDER_TARGET, "melanoma", "mel", "malignant")
_ONE_HOT_COLUMN = "diagnosis"  # the name of the label column that one-hot columns are merged into

_MAX_SAMPLED_VALUES = 100  # unique values inspected in each candidate column
_MAX_LISTED_VALUES = 8  # values listed in one message


class LabelColumn(NamedTuple):
    """The labels of one file.

    Attributes:
        name: The name of the column.
        values: The normalized label of each row; "" if it has none.
        source_columns: The file's columns that were read: `name`, or the one-hot columns that were merged into it.
        input_table: The file.
    """

    name: str
    values: pa.Array
    source_columns: list[str]
    input_table: InputTable


def normalize_label(cell: str) -> str:
    """Return the canonical form of a label: "1" for "1.0", "1,0" and "TRUE"; "" for a missing value."""
    value = normalize_name(cell)
    if is_missing_value(cell) or value in _UNDECIDED_VALUES or value.startswith("indeterminate"):
        return ""
    try:
        return f"{float(cell.translate(_NUMBER_CHARACTERS)):.15g}"
    except ValueError:
        return BOOLEAN_NUMBERS.get(value, value)


def format_values(values: list[str]) -> str:
    """Return the first `_MAX_LISTED_VALUES` of `values`, quoted, for a message."""
    return ", ".join(map(repr, values[:_MAX_LISTED_VALUES])) + (", …" if len(values) > _MAX_LISTED_VALUES else "")


def read_label_column(input_table: InputTable, id_column: str, config: LabelOptions) -> LabelColumn:
    """Return the labels of `input_table`.

    Raises:
        UsageError: If no column, or more than one, could hold them, or `config.label_column` does not exist.
    """
    if config.label_column:
        name = input_table.require_column(config.label_column)
    else:
        values_by_column = _sample_candidate_columns(input_table, id_column, config.group_column)
        if one_hot_column := _merge_one_hot_columns(input_table, values_by_column, config):
            return one_hot_column
        name = _select_column(values_by_column, input_table.description, config)
    return LabelColumn(name, _normalize_labels(input_table.table[name]), [name], input_table)


def _normalize_labels(cells: pa.ChunkedArray) -> pa.Array:
    encoded_cells = cells.combine_chunks().dictionary_encode()
    return pa.array(map(normalize_label, encoded_cells.dictionary.to_pylist()), pa.string()).take(encoded_cells.indices)


def _sample_candidate_columns(input_table: InputTable, id_column: str, group_column: str | None) -> dict[str, set[str]]:
    """Return a sample of the normalized labels of each column, except id, index and attribute columns."""
    table = input_table.table
    other_names = [id_column, GENERIC_ID_COLUMN, *IMAGE_ID_COLUMNS, "content_hash", *filter(None, [group_column])]
    other_names += (name for spellings in ATTRIBUTE_COLUMNS.values() for name in spellings)
    other_columns = {id_column, *find_columns(table.column_names, other_names)}
    if input_table.has_header and f"{UNNAMED_COLUMN_PREFIX}1" in table.column_names and table.num_columns > 2:
        other_columns.add(f"{UNNAMED_COLUMN_PREFIX}1")  # a data frame's index
    return {
        name: set(map(normalize_label, pc.unique(table[name])[:_MAX_SAMPLED_VALUES].to_pylist())) - {""}
        for name in table.column_names
        if name not in other_columns
    }


def _merge_one_hot_columns(
    input_table: InputTable, values_by_column: dict[str, set[str]], config: LabelOptions
) -> LabelColumn | None:
    """Return one-hot columns merged into one label column, if `config.multiclass` or `config.positive` selects them."""
    # ISIC's test sets add `score_weight` and `validation_weight`.
    class_names = [
        name for name, values in values_by_column.items() if values <= BINARY_VALUES and values and "weight" not in name
    ]
    positive_values = set(map(normalize_label, config.positive))
    has_class_column = find_columns(
        values_by_column.keys() - class_names, (*_CONVENTIONAL_COLUMNS, *_DIAGNOSIS_COLUMNS)
    )
    if len(class_names) < 2 or has_class_column or not (config.multiclass or positive_values & set(class_names)):
        return None
    cells = [_normalize_labels(input_table.table[name]) for name in class_names]
    is_one, is_zero = (np.stack([pc.equal(column, value) for column in cells], axis=1) for value in ("1", "0"))
    if (is_one.sum(axis=1) > 1).any():
        raise UsageError(
            f"In the {input_table.description}, a row has 1 in several of the columns {format_values(class_names)}, "
            "so they are not classes. Select one with --label-column."
        )
    class_indices = np.select(
        [is_one.any(axis=1), is_zero.all(axis=1)], [is_one.argmax(axis=1), len(class_names)], len(class_names) + 1
    )
    values = pa.array([*map(normalize_label, class_names), OTHER_CLASS, ""]).take(class_indices)
    return LabelColumn(_ONE_HOT_COLUMN, values, class_names, input_table)


def _select_column(values_by_column: dict[str, set[str]], file_description: str, config: LabelOptions) -> str:
    columns = [name for name, values in values_by_column.items() if values]
    target_columns = [name for name in values_by_column if name == normalize_name(config.target or "")]
    nonbinary_positive_values = set(map(normalize_label, config.positive)) - BINARY_VALUES
    positive_columns = [
        name for name in columns if nonbinary_positive_values and values_by_column[name] >= nonbinary_positive_values
    ]
    border_columns = [name for name in columns if values_by_column[name] & set(BORDER_CLASSES)]
    conventional_columns = [name for name in _CONVENTIONAL_COLUMNS if name in values_by_column]
    named_diagnosis_columns = [name for name in _DIAGNOSIS_COLUMNS if name in columns]
    diagnosis_columns = [
        name for name in columns if any(values_by_column[name] >= set(pair) for pair in DIAGNOSIS_CLASS_PAIRS)
    ]
    if config.target not in (None, BORDER_TARGET):  # exclude the columns of other targets
        border_columns = []
        conventional_columns = [name for name in conventional_columns if name not in _TARGET_SPECIFIC_COLUMNS]
    if config.multiclass and named_diagnosis_columns:  # a diagnosis has more classes than `benign_malignant`
        border_columns, conventional_columns = [], named_diagnosis_columns

    candidates = (
        target_columns
        or (positive_columns if len(positive_columns) == 1 else [])
        or border_columns
        or conventional_columns[:1]
        or diagnosis_columns
        or named_diagnosis_columns
        or columns
    )
    if not candidates:
        raise UsageError(f"The {file_description} has no label column. Give each row an image id and a label.")
    if len(candidates) > 1:
        raise UsageError(
            f"The {file_description} has several columns that could hold the labels: {format_values(candidates)}. "
            "Select one with --label-column."
        )
    return candidates[0]
