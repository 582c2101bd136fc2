"""The columns `corrected` and `excluded`, which include the corrections that no run has applied yet."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.storage import Location
from fmlp_jobs.tables.corrections import CorrectionStore
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.columns import Column, ColumnKind
from fmlp_jobs.viewer.feature_columns import FeatureColumns


class CorrectionColumns:
    """One version of the columns `corrected` and `excluded`.

    Attributes:
        store: The stored corrections.
        version: The storage version of `store`.
    """

    def __init__(self, output_directory: Location, features: FeatureColumns, cache: MemoryCache) -> None:
        self._features, self._cache = features, cache
        self.store = CorrectionStore(output_directory)
        self.version = self.store.get_version()

    def list_columns(self) -> list[Column]:
        return [
            Column("corrected", ColumnKind.FLAG, "Your input", "The image has a corrected mask."),
            Column("excluded", ColumnKind.FLAG, "Your input", "The image is left out of training and predictions."),
        ]

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        def join_column(name: str) -> pa.ChunkedArray:
            content_hashes = self._features.read_part(part_index, ["content_hash"])["content_hash"]
            return self._cache.get_or_load(
                (name, part_index, self._features.versions[part_index], self.version),
                lambda: pc.is_in(content_hashes, self._read_hashes(name)),
            )

        return pa.table({name: join_column(name) for name in names})

    def _read_hashes(self, name: str) -> pa.Array:
        list_hashes = self.store.list_corrected_hashes if name == "corrected" else self.store.read_exclusions
        return self._cache.get_or_load((name, self.version), lambda: pa.array(list(list_hashes()), pa.string()))
