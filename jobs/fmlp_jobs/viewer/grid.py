"""The data of the grid screen: pages of rows, their outlines, and value counts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.masks import unpack_mask
from fmlp_jobs.reporting.thumbnails import RowAddress, trace_outline
from fmlp_jobs.tables.features import FLAG_FIELDS
from fmlp_jobs.viewer.columns import ColumnKind
from fmlp_jobs.viewer.concurrency import map_in_batches
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.masks import read_current_mask
from fmlp_jobs.viewer.query import Query, require_column, select_rows

_FLAG_NAMES = tuple(field.name for field in FLAG_FIELDS)
_TILE_COLUMNS = (
    *("image_id", "uri", "status", "error", "width", "content_hash", *_FLAG_NAMES),
    *("label", "corrected", "excluded", "prediction", "p_irregular"),
)
_FACET_COLUMNS = ("status", "prediction", "label", *_FLAG_NAMES, "corrected", "excluded")
_MAX_LISTED_VALUES = 50


def read_tiles(snapshot: Snapshot, row_numbers: np.ndarray, extra_names: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Return the cells that a tile shows for each of `row_numbers`, and the index of its part as `part`."""
    names = [name for name in (*_TILE_COLUMNS, *extra_names) if snapshot.find_column(name)]
    sorted_row_numbers = np.sort(row_numbers)
    rows = [row for table in snapshot.iterate_rows(sorted_row_numbers, names) for row in table.to_pylist()]
    tiles = [
        row | {"part": index} for row, index in zip(rows, snapshot.get_part_indices(sorted_row_numbers), strict=True)
    ]
    return [tiles[position] for position in np.searchsorted(sorted_row_numbers, row_numbers)]


def read_page(snapshot: Snapshot, query: Query, offset: int, limit: int) -> dict[str, Any]:
    """Return up to `limit` tiles of `query` from `offset`, with the numbers of matching rows and of all rows."""
    row_numbers, match_count = select_rows(snapshot, query, offset + limit)
    tiles = read_tiles(snapshot, row_numbers[offset:], [query.sort_column] if query.sort_column else [])
    return {"rows": tiles, "match_count": match_count, "row_count": snapshot.row_count}


def trace_outlines(snapshot: Snapshot, addresses: Sequence[RowAddress]) -> list[dict[str, Any] | None]:
    """Return the outline and mask size of each row, or None for a row without a mask."""
    addresses_by_part = defaultdict(list)
    for address in addresses:
        addresses_by_part[address.part_index].append(address)

    def trace_row_outline(address: RowAddress) -> dict[str, Any] | None:
        if (packed_mask := read_current_mask(snapshot, address)) is None:
            return None
        mask = unpack_mask(packed_mask)
        return {"width": mask.shape[1], "height": mask.shape[0], "path": trace_outline(mask)}

    # One task for each part reads its masks once, even if they do not all fit in the cache.
    outlines: dict[RowAddress, dict[str, Any] | None] = {}
    for part_outlines in map_in_batches(
        lambda part_addresses: {address: trace_row_outline(address) for address in part_addresses},
        list(addresses_by_part.values()),
    ):
        outlines |= part_outlines
    return [outlines[address] for address in addresses]


def summarize_column(snapshot: Snapshot, name: str) -> dict[str, Any]:
    """Return the `minimum` and `maximum` of a numeric column, or else its most frequent `values` with their counts."""
    kind = require_column(snapshot, name).kind
    if not snapshot.part_indices:
        return {"values": []}
    cells = snapshot.read_columns([name])[name].drop_null()
    if kind is ColumnKind.NUMBER:
        return {"minimum": pc.min(cells).as_py(), "maximum": pc.max(cells).as_py(), "values": []}
    counts = pa.Table.from_struct_array(cells.value_counts()).rename_columns(["value", "count"])
    return {"values": counts.sort_by([("count", "descending")])[:_MAX_LISTED_VALUES].to_pylist()}


def count_facet_values(snapshot: Snapshot) -> dict[str, Any]:
    """Return the values and counts of each column that the sidebar offers as a one-click filter."""
    names = [name for name in _FACET_COLUMNS if snapshot.find_column(name)]
    return {name: summarize_column(snapshot, name)["values"] for name in names}
