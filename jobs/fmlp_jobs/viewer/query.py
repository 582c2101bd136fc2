"""Search, filters and sorting, as they appear in the viewer's URL."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.viewer.columns import Column, ColumnKind
from fmlp_jobs.viewer.errors import RequestError
from fmlp_jobs.viewer.index import Snapshot

_CONDITION_PATTERN = re.compile(r"(?s)([^<>=!~]+)(<=|>=|!=|[<>=~])(.*)")
_ORDER_COMPARISONS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
_OPERATORS_BY_KIND = {
    ColumnKind.NUMBER: ("=", "!=", *_ORDER_COMPARISONS),
    ColumnKind.FLAG: ("=", "!="),
    ColumnKind.TEXT: ("=", "!=", "~", *_ORDER_COMPARISONS),
}
_SAMPLING_STRIDE = 32  # the stride of the sample from which `sort_partially` selects its pivot


class Condition(NamedTuple):
    """A filter on one column. The operator `~` means "contains"; `value` is None in a test for null."""

    column: str
    operator: str
    value: str | float | bool | None


class Query(NamedTuple):
    """A selection of rows. Conditions with `=` on the same column are alternatives, and all others must hold."""

    conditions: list[Condition]
    sort_column: str | None
    is_descending: bool


def parse_query(snapshot: Snapshot, search: str, filters: Sequence[str], sort: str) -> Query:
    """Parse the query parameters of a URL.

    Args:
        snapshot: Defines the columns.
        search: Part of an `image_id`, or part of a `uri` if it contains a slash or a period.
        filters: Conditions such as `convexity<0.9`, `status=ok` or `label=` (no label).
        sort: A column, after a minus sign for descending order; empty for table order.

    Raises:
        RequestError: If a column does not exist, or a condition does not suit its column.
    """
    conditions = [_parse_condition(snapshot, text) for text in filters]
    if search := search.strip():
        conditions.append(Condition("uri" if "/" in search or "." in search else "image_id", "~", search))
    sort_column = require_column(snapshot, sort.removeprefix("-")).name if sort else None
    return Query(conditions, sort_column, sort.startswith("-"))


def require_column(snapshot: Snapshot, name: str) -> Column:
    """Return the column `name`, or raise `RequestError`."""
    if column := snapshot.find_column(name):
        return column
    raise RequestError(f"There is no column {name}. Remove it from the filters and the sort order.")


def _parse_condition(snapshot: Snapshot, text: str) -> Condition:
    if not (match := _CONDITION_PATTERN.fullmatch(text)):
        raise RequestError(f"The filter {text} must be a column, an operator and a value, such as convexity<0.9.")
    name, operator, value = match.groups()
    kind = require_column(snapshot, name).kind
    if operator not in _OPERATORS_BY_KIND[kind]:
        raise RequestError(f"The filter {text} must use one of the operators {' '.join(_OPERATORS_BY_KIND[kind])}.")
    if not value and operator in ("=", "!="):
        return Condition(name, operator, None)
    if kind is ColumnKind.TEXT:
        return Condition(name, operator, value)
    if kind is ColumnKind.FLAG:
        if value not in ("true", "false"):
            raise RequestError(f"The filter {text} must have the value true or false.")
        return Condition(name, operator, value == "true")
    try:
        return Condition(name, operator, float(value))
    except ValueError:
        raise RequestError(f"The filter {text} must have a number as its value.") from None


def _evaluate_condition(condition: Condition, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a mask without nulls. A null cell matches only a test for null, and `!=` with a value."""
    _, operator, value = condition
    if operator == "!=":
        return pc.invert(_evaluate_condition(condition._replace(operator="="), cells))
    if value is None:
        return cells.is_null()
    if operator == "~":
        matches = pc.match_substring(pc.utf8_lower(cells), pc.utf8_lower(value).as_py())
    else:
        # As a float64, 0.7 differs from the float32 that is displayed as 0.7.
        operand = pa.scalar(value, cells.type) if pa.types.is_floating(cells.type) else value
        matches = _ORDER_COMPARISONS.get(operator, pc.equal)(cells, operand)
    return matches.fill_null(False)


def _filter_part(rows: pa.Table, conditions: Sequence[Condition]) -> np.ndarray:
    masks_by_disjunction = defaultdict(list)
    for index, condition in enumerate(conditions):
        key = condition.column if condition.operator == "=" else index
        masks_by_disjunction[key].append(_evaluate_condition(condition, rows[condition.column]))
    return reduce(pc.and_, (reduce(pc.or_, masks) for masks in masks_by_disjunction.values())).to_numpy()


def sort_partially(values: pa.ChunkedArray, is_descending: bool, count: int) -> np.ndarray:
    """Return the first `count` indices of a stable sort of `values` with nulls last, without sorting the others."""
    sort_keys = [("", "descending" if is_descending else "ascending")]
    sample = values.take(np.arange(0, len(values), _SAMPLING_STRIDE)).drop_null()
    if not 0 < count <= len(sample):
        return pc.sort_indices(values, sort_keys).to_numpy()[:count].astype(np.int64)
    # At least `count` values precede or equal the sample's value at that rank.
    pivot = sample[pc.sort_indices(sample, sort_keys)[count - 1].as_py()]
    preceding_indices, equal_indices = (
        np.flatnonzero(compare(values, pivot).fill_null(False).to_numpy())
        for compare in (pc.greater if is_descending else pc.less, pc.equal)
    )
    return np.concatenate(
        [preceding_indices[pc.sort_indices(values.take(preceding_indices), sort_keys).to_numpy()], equal_indices]
    )[:count]


def select_rows(snapshot: Snapshot, query: Query, max_count: float = math.inf) -> tuple[np.ndarray, int]:
    """Return the row numbers of the first `max_count` rows of `query`, and the number of all rows that match."""
    if not snapshot.part_indices:
        return np.empty(0, np.int64), 0
    names = [condition.column for condition in query.conditions]
    if names:
        masks = snapshot.map_parts(lambda index: _filter_part(snapshot.read_part(index, names), query.conditions))
        is_selected = np.concatenate(masks)
    else:
        is_selected = np.ones(snapshot.row_count, bool)
    row_numbers = np.flatnonzero(is_selected)
    count = int(min(max_count, len(row_numbers)))
    if query.sort_column is None:
        return row_numbers[:count], len(row_numbers)
    values = snapshot.read_columns([query.sort_column])[query.sort_column]
    sorted_indices = sort_partially(values.filter(is_selected) if names else values, query.is_descending, count)
    return row_numbers[sorted_indices], len(row_numbers)
