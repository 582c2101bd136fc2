"""The mapping of the values of label files to classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.label_column import (
    BINARY_VALUES,
    BORDER_CLASSES,
    DIAGNOSIS_CLASS_PAIRS,
    OTHER_CLASS,
    LabelColumn,
    format_values,
    normalize_label,
)
from fmlp_jobs.tables.features import count_values
from fmlp_jobs.tables.models import BORDER_TARGET

BAD_MASK_LABEL = "bad_mask"
MAX_CLASS_COUNT = 50

# The codes of rows without a class.
BLANK_CODE = -1
BAD_MASK_CODE = -2

# Column names that do not identify what the value 1 means.
_GENERIC_COLUMN_PATTERN = re.compile(
    r"labels?|class|target|y|value|score|grade|rating|result|truth|diagnosis|column_\d+"
)
# Column names that may hold border labels: `label` or `is_irregular`, but not `irregular_streaks` or `border_color`.
_BORDER_COLUMN_PATTERN = re.compile(
    r"labels?|column_\d+|(?=.*(border|regular))(_?(is|has|not?|non|borders?|(ir)?regular(ity)?|labels?|class|score))+"
)

_NUMBER_PATTERN = re.compile(r"-?[\d.]+")
_MAX_TARGET_NAME_LENGTH = 100


@dataclass(frozen=True)
class LabelClasses:
    """The label column of one or more files, mapped to classes.

    Attributes:
        column: The name of the label column in the first file.
        target: The name of the prediction target; None for the border.
        names: The names of the negative and the positive class; with --multiclass, all values, sorted.
        codes: For each row of each file, its index in `names`, or BLANK_CODE or BAD_MASK_CODE.
        mapping_note: A sentence that states which values map to which class; None if the values are the class names.
        is_multiclass: True with --multiclass.
    """

    column: str
    target: str | None
    names: tuple[str, ...]
    codes: np.ndarray
    mapping_note: str | None = None
    is_multiclass: bool = False


def infer_label_classes(label_columns: Sequence[LabelColumn], config: LabelOptions) -> LabelClasses:
    """Map the values of `label_columns` to classes. The options in `config` override what is inferred.

    Raises:
        UsageError: If the positive class is ambiguous, there are too few or too many classes, or the files' codes
            might have different meanings.
    """
    _require_compatible_codes(label_columns)
    column, input_table = label_columns[0].name, label_columns[0].input_table
    values = pa.chunked_array([label_column.values for label_column in label_columns])
    class_values = [value for value, _ in count_values(values).most_common() if value not in ("", BAD_MASK_LABEL)]
    column_description = f"Column {column} of the {input_table.description}"
    if len(class_values) < 2:
        content = f"one class, {format_values(class_values)}" if class_values else "no labels"
        raise UsageError(f"{column_description} contains {content}. Training requires lesions of two classes.")

    if config.multiclass:
        if len(class_values) > MAX_CLASS_COUNT:
            raise UsageError(
                f"{column_description} contains {len(class_values):,} values, but --multiclass takes at most "
                f"{MAX_CLASS_COUNT}. Merge some, or select another column with --label-column."
            )
        names = tuple(sorted(class_values))
        target = _resolve_target_name(config.target, False, column if input_table.has_header else "label")
        codes = _encode_values(values, {name: index for index, name in enumerate(names)})
        return LabelClasses(column, target, names, codes, is_multiclass=True)

    positive_values, is_border = _resolve_positive_values(class_values, column, column_description, config)
    negative_values = [value for value in class_values if value not in positive_values]
    target = _resolve_target_name(config.target, is_border, column if input_table.has_header else positive_values[0])
    names = _derive_class_names(target, column, positive_values, negative_values)
    mapping_note = None
    if names != (*negative_values, *positive_values):
        mapping_note = (
            f"In column {column}, {format_values(positive_values)} {'were' if positive_values[1:] else 'was'} read as "
            f"{names[1]}, and {format_values(negative_values)} as {names[0]}."
        )
    codes = _encode_values(values, {value: int(value in positive_values) for value in class_values})
    return LabelClasses(column, target, names, codes, mapping_note)


def _encode_values(values: pa.ChunkedArray, class_indices: dict[str, int]) -> np.ndarray:
    codes_by_value = class_indices | {"": BLANK_CODE, BAD_MASK_LABEL: BAD_MASK_CODE}
    value_indices = pc.index_in(values, pa.array(list(codes_by_value))).to_numpy()
    return np.array(list(codes_by_value.values()), np.int16)[value_indices]


def _require_compatible_codes(label_columns: Sequence[LabelColumn]) -> None:
    """Raise UsageError if the files mix numeric and text labels, or their numeric label columns differ in name."""
    columns_by_encoding = {}
    for column in label_columns:
        if values := set(pc.unique(column.values).to_pylist()) - {"", BAD_MASK_LABEL}:
            is_numeric = all(map(_NUMBER_PATTERN.fullmatch, values))
            columns_by_encoding[column.name if is_numeric else None] = column
    if len(columns_by_encoding) > 1:
        column_a, column_b, *_ = columns_by_encoding.values()
        raise UsageError(
            f"Column {column_a.name} of the {column_a.input_table.description} and column {column_b.name} of the "
            f"{column_b.input_table.description} may code their classes differently. Use the same values and column "
            "name in both."
        )


def _resolve_positive_values(
    class_values: list[str], column: str, column_description: str, config: LabelOptions
) -> tuple[list[str], bool]:
    """Return the sorted `class_values` of the positive class, and True if they are border labels."""
    for value in config.positive:
        if normalize_label(value) not in class_values:
            raise UsageError(
                f"{column_description} does not contain {value!r}. "
                f"Set --positive to one of: {format_values(class_values)}."
            )
    requested_values = sorted(set(map(normalize_label, config.positive)))
    if len(requested_values) == len(class_values):
        raise UsageError(f"{column_description} has no value besides those of --positive. Omit the negative ones.")

    if set(class_values) & set(BORDER_CLASSES):
        if invalid_values := [value for value in class_values if value not in BORDER_CLASSES]:
            raise UsageError(
                f"{column_description} contains {format_values(invalid_values)} in addition to border labels. "
                "Correct or clear those cells."
            )
        if requested_values == ["regular"]:
            raise UsageError("For borders, irregular is always the positive class. Omit --positive.")
        return ["irregular"], True

    positive_values = requested_values or [_infer_positive_value(class_values, column, column_description)]
    is_declared_border = config.target == BORDER_TARGET and bool(requested_values)
    is_border = set(class_values) == BINARY_VALUES and (
        is_declared_border or bool(_BORDER_COLUMN_PATTERN.fullmatch(column))
    )
    if is_border and _infer_irregular_value(column) not in (None, *positive_values):
        raise UsageError(
            f"{column_description} implies by its name that {positive_values[0]} means regular. Omit --positive."
        )
    return positive_values, is_border


def _infer_positive_value(class_values: list[str], column: str, column_description: str) -> str:
    """Return the value of the positive class. Raise UsageError unless `class_values` or `column` implies it."""
    if set(class_values) == BINARY_VALUES:
        if irregular_value := _infer_irregular_value(column):
            return irregular_value
        if _BORDER_COLUMN_PATTERN.fullmatch(column):
            raise UsageError(
                f"{column_description} contains 0 and 1, and either could mean irregular (the paper codes regular as "
                "1). Set --positive to the value that means irregular; if these are not border labels, also add "
                "--target NAME."
            )
        if not _GENERIC_COLUMN_PATTERN.fullmatch(column):
            return "1"  # an indicator column, named after its positive class
    for negative_value, positive_value in DIAGNOSIS_CLASS_PAIRS:
        if set(class_values) == {negative_value, positive_value}:
            return positive_value
    raise UsageError(
        f"{column_description} contains {format_values(class_values)}. Specify the positive class with --positive"
        + (", which may be repeated, or add --multiclass." if len(class_values) > 2 else ".")
    )


def _infer_irregular_value(column: str) -> str | None:
    """Return "1" for a column name like `is_irregular`, "0" for one like `is_regular`, and otherwise None."""
    words = set(column.split("_"))
    class_words = words & set(BORDER_CLASSES)
    is_negated = bool(words & {"no", "not", "non"})
    if len(class_words) == 1 and not is_negated and _BORDER_COLUMN_PATTERN.fullmatch(column):
        return "1" if "irregular" in class_words else "0"
    return None


def _resolve_target_name(requested_name: str | None, is_border: bool, default_name: str) -> str | None:
    """Return the target's name, which is safe to use as a directory name; None for the border."""
    sanitized_default = re.sub(r"[^\w-]+", "_", default_name).strip("_-")[:_MAX_TARGET_NAME_LENGTH] or "label"
    name = requested_name or (BORDER_TARGET if is_border else sanitized_default)
    if name == BORDER_TARGET and not is_border:
        raise UsageError(
            "Only the labels regular and irregular train the border model. "
            "Use those labels, or name another target with --target."
        )
    return None if name == BORDER_TARGET else name


def _derive_class_names(
    target: str | None, column: str, positive_values: list[str], negative_values: list[str]
) -> tuple[str, ...]:
    """Return the names of the negative and the positive class."""
    if target is None:
        return BORDER_CLASSES
    positive_name = " or ".join(positive_values)
    if all(map(str.isdigit, positive_values)):
        base_name = target if _GENERIC_COLUMN_PATTERN.fullmatch(column) else column
        is_indicator = (positive_values, negative_values) == (["1"], ["0"])
        positive_name = base_name if is_indicator else f"{base_name} {positive_name}"
    elif len(negative_values) == 1:
        return negative_values[0], positive_name
    return (OTHER_CLASS if len(positive_values) > 1 else f"not {positive_name}"), positive_name
