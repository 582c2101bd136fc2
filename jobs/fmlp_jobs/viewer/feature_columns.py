"""The columns of `features/`, read lazily and cached by part."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import MEASURES
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.features import FEATURES_SCHEMA, FLAG_FIELDS, open_features_table
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.columns import Column, get_column_kind
from fmlp_jobs.viewer.errors import StaleSnapshotError

_MASK_COLUMNS = ("mask_quality", "confidence", "unmeasured", *(field.name for field in FLAG_FIELDS))
_IMAGE_COLUMNS = ("image_id", "uri", "status", "error", "width", "height", "source")


def _describe_columns() -> list[Column]:
    formulas = {measure.name: measure.formula for measure in MEASURES}
    groups = dict.fromkeys(_IMAGE_COLUMNS, "Image") | dict.fromkeys(_MASK_COLUMNS, "Mask")
    groups |= dict.fromkeys(formulas, "Measures")
    return [
        Column(
            field.name,
            kind,
            groups.get(field.name, "Provenance"),
            formulas.get(field.name) or field.metadata[b"meaning"].decode(),
        )
        for field in FEATURES_SCHEMA
        if (kind := get_column_kind(field.type))
    ]


class FeatureColumns:
    """One version of the features table. Columns that an older part lacks are null.

    Args:
        output_directory: The location of OUT.
        cache: The cache for numbers, flags and text.
        binary_cache: The cache for masks, embeddings and hashes, which are large enough to evict all other columns.

    Attributes:
        versions: The storage version of each part, by part index in ascending order.
    """

    def __init__(self, output_directory: Location, cache: MemoryCache, binary_cache: MemoryCache) -> None:
        self._table = open_features_table(output_directory)
        self._cache, self._binary_cache = cache, binary_cache
        self.versions = self._table.versions

    def list_columns(self) -> list[Column]:
        return _describe_columns()

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        """Return the columns `names` of one part, reading those that are not cached in one pass."""
        keys = {name: (part_index, self.versions[part_index], name) for name in names}
        columns = {name: self._get_cache(name).get(key) for name, key in keys.items()}
        if missing_names := tuple(name for name, column in columns.items() if column is None):
            rows = self.read_part_uncached(part_index, missing_names)
            for name in missing_names:
                columns[name] = rows[name]
                self._get_cache(name).put(keys[name], rows[name])
        return pa.table(columns)

    def read_part_uncached(self, part_index: int, names: Sequence[str]) -> pa.Table:
        """Read the columns `names` of one part. Raise `StaleSnapshotError` if it is no longer of this version."""
        try:
            rows = self._table.read_part(part_index, names)
        except FileNotFoundError as error:
            raise StaleSnapshotError from error
        if self._table.get_part_location(part_index).get_version() != self.versions[part_index]:
            raise StaleSnapshotError
        stored_names = set(rows.column_names)
        return pa.table(
            {
                name: rows[name] if name in stored_names else pa.nulls(len(rows), FEATURES_SCHEMA.field(name).type)
                for name in names
            }
        )

    def find_row_index(self, part_index: int, uri: str) -> int | None:
        """Return the index of the row `uri` in one part, or None if the part does not contain it."""
        row_index = pc.index(self.read_part(part_index, ["uri"])["uri"], uri).as_py()
        return row_index if row_index >= 0 else None

    def _get_cache(self, name: str) -> MemoryCache:
        return self._binary_cache if pa.types.is_binary(FEATURES_SCHEMA.field(name).type) else self._cache
