"""The fixed test set of `--split-column` or `--hold-out`."""

from typing import NamedTuple

import numpy as np

from fmlp_jobs.config import TrainOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.columns import ImageColumns

_TRAIN_VALUES = ("train", "training")
_VALIDATION_VALUES = ("val", "valid", "validation", "dev")
_TEST_VALUES = ("test", "testing", "holdout", "hold-out", "hold_out")
_MAX_LISTED_VALUES = 8


class FixedSplit(NamedTuple):
    """The training and test masks of a fixed split. `notes` give the reasons for lesions that are in neither set."""

    description: str
    is_training: np.ndarray
    is_test: np.ndarray
    notes: list[str]


def list_split_columns(config: TrainOptions) -> list[str]:
    """Return the names of the columns that define the fixed split."""
    return [config.split_column] if config.split_column else [value.partition("=")[0] for value in config.hold_out]


def resolve_fixed_split(config: TrainOptions, columns: ImageColumns, group_ids: np.ndarray) -> FixedSplit | None:
    """Return the split that `config` defines on `columns`, or None if it defines none.

    The test set is kept as given. A training lesion that shares its group with a test lesion is excluded.

    Raises:
        UsageError: If a column does not exist or has unknown values, or if no lesion is in the test set.
    """
    if config.split_column:
        split = _read_split_column(config.split_column, columns)
    elif config.hold_out:
        is_test = np.any([_match_condition(condition, columns) for condition in config.hold_out], axis=0)
        split = FixedSplit(" or ".join(config.hold_out), ~is_test, is_test, notes=[])
    else:
        return None
    is_leaking = split.is_training & np.isin(group_ids, group_ids[split.is_test])
    if is_leaking.any():
        split.notes.append(
            f"Left out {is_leaking.sum():,} training lesion(s) that share a patient, lesion or photograph with the "
            "test set."
        )
    return split._replace(is_training=split.is_training & ~is_leaking)


def _read_split_column(column: str, columns: ImageColumns) -> FixedSplit:
    """Read the split in `column`. Validation rows join the training set, or form the test set if none exists.

    No separate validation set is needed, because tuning uses cross-validation.
    """
    values = columns.get_text(column).to_numpy(zero_copy_only=False)
    is_training, is_validation, is_test = (
        np.isin(values, names) for names in (_TRAIN_VALUES, _VALIDATION_VALUES, _TEST_VALUES)
    )
    is_blank = values == ""
    if not (is_training | is_validation | is_test | is_blank).all() or not (is_test | is_validation).any():
        raise UsageError(
            f"--split-column {column} must contain train and test, but contains {_format_distinct_values(values)}. "
            f"Name the test set's value with --hold-out {column}=VALUE."
        )
    if is_test.any():
        is_training |= is_validation
    else:
        is_test = is_validation
    notes = [f"Left out {is_blank.sum():,} lesion(s) with no value in column {column}."] if is_blank.any() else []
    return FixedSplit(f"{column}={values[is_test][0]}", is_training, is_test, notes)


def _match_condition(condition: str, columns: ImageColumns) -> np.ndarray:
    column, _, value = (part.strip() for part in condition.partition("="))
    is_match = columns.is_equal(column, value)
    if not is_match.any():
        values = _format_distinct_values(columns.get_text(column).to_numpy(zero_copy_only=False))
        raise UsageError(f"--hold-out {condition} matches no labelled lesion. Column {column} contains {values}.")
    return is_match


def _format_distinct_values(values: np.ndarray) -> str:
    distinct_values = np.unique(values).tolist()
    suffix = " and more" if len(distinct_values) > _MAX_LISTED_VALUES else ""
    return ", ".join(map(repr, distinct_values[:_MAX_LISTED_VALUES])) + suffix
