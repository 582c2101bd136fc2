"""The columns of the stored metadata files, joined to the features."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.columns import ImageColumns
from fmlp_jobs.inputs.metadata import MATCH_COLUMNS, load_metadata
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.row_status import RowStatus
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.columns import Column, ColumnKind, escape_operators
from fmlp_jobs.viewer.concurrency import map_in_batches
from fmlp_jobs.viewer.feature_columns import FeatureColumns

METADATA_PREFIX = "metadata."

_NUMBER_PATTERN = r"^[+-]?(\d|[.,]\d)"
_IDENTIFIER_PATTERN = r"^(0\d|\d{16})"  # digits that a float would not preserve


def format_column_name(name: str) -> str:
    """Return the viewer's name for the column `name` of a metadata file."""
    return METADATA_PREFIX + escape_operators(name)


class MetadataColumns:
    """One version of the metadata. A file's rows are matched against all images, so all parts are joined at once.

    Attributes:
        versions: The storage versions of the metadata files.
    """

    def __init__(self, output_directory: Location, features: FeatureColumns, cache: MemoryCache) -> None:
        self._output_directory, self._features, self._cache = output_directory, features, cache
        self.versions = tuple(sorted(entry.version for entry in (output_directory / "metadata").walk()))

    def list_columns(self) -> list[Column]:
        if not (self.versions and self._features.versions):
            return []
        return [
            Column(field.name, ColumnKind.NUMBER if field.type == pa.float64() else ColumnKind.TEXT, "Metadata")
            for field in self._parts[0].schema
        ]

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        return self._parts[list(self._features.versions).index(part_index)].select(names)

    @cached_property
    def _parts(self) -> tuple[pa.Table, ...]:
        """The joined parts, which stay in memory even if the cache evicts them, as a new join takes seconds."""
        key = ("metadata", self.versions, tuple(self._features.versions.values()))
        return self._cache.get_or_load(key, self._load_parts)

    def _load_parts(self) -> tuple[pa.Table, ...]:
        names, part_indices = [*MATCH_COLUMNS, "status"], list(self._features.versions)
        parts = list(map_in_batches(lambda index: self._features.read_part_uncached(index, names), part_indices))
        rows = pa.concat_tables(parts)
        is_present = pc.not_equal(rows["status"], RowStatus.MISSING).to_numpy()
        columns = load_metadata(self._output_directory, rows.filter(is_present)).columns
        indices = pa.array(np.cumsum(is_present) - 1, mask=~is_present)
        table = pa.table(
            {format_column_name(name): _convert_cells(columns, name).take(indices) for name in columns.names}
        )
        offsets = np.cumsum([0, *map(len, parts)])
        return tuple(table.slice(offset, len(part)) for offset, part in zip(offsets, parts, strict=False))


def _convert_cells(columns: ImageColumns, name: str) -> pa.Array:
    """Return column `name` as numbers if every known cell is numeric, or else as strings. Blank cells are null."""
    cells = columns.cells[name].cast(pa.string())
    values = pc.unique(cells)
    has_numbers = pc.any(pc.match_substring_regex(values, _NUMBER_PATTERN)).as_py()
    if has_numbers and not pc.any(pc.match_substring_regex(values, _IDENTIFIER_PATTERN)).as_py():
        with suppress(UsageError):
            return pa.array(columns.get_numbers(name), from_pandas=True)
    return pc.if_else(pc.equal(cells, ""), None, cells)
