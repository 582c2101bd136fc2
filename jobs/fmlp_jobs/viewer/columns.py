"""The description of a column, and the interface of the stored data that provides columns."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

import pyarrow as pa

_OPERATOR_ESCAPES = str.maketrans({"<": "_lt_", ">": "_gt_", "=": "_eq_", "!": "_not_", "~": "_tilde_"})


class ColumnKind(StrEnum):
    """The type of a column's values, which determines its filter operators."""

    NUMBER = "number"
    FLAG = "flag"
    TEXT = "text"


class Column(NamedTuple):
    """A column that users can filter, sort and export. `group` is its heading in a menu."""

    name: str
    kind: ColumnKind
    group: str
    description: str = ""


class ColumnSource(Protocol):
    """Columns whose rows are aligned with those of the features table."""

    def list_columns(self) -> list[Column]:
        """Return the columns, in display order."""

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        """Return the columns `names` for every row of one features part."""


def escape_operators(column_name: str) -> str:
    """Spell out the filter operators in `column_name`, because a filter's column ends at its first operator."""
    return column_name.translate(_OPERATOR_ESCAPES)


def get_column_kind(data_type: pa.DataType) -> ColumnKind | None:
    """Return the kind of an Arrow type, or None if its values cannot be displayed."""
    if pa.types.is_boolean(data_type):
        return ColumnKind.FLAG
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return ColumnKind.NUMBER
    return ColumnKind.TEXT if pa.types.is_string(data_type) or pa.types.is_large_string(data_type) else None
