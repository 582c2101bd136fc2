"""The viewer's index of the output directory: every column of every row, loaded only when a request needs it."""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from http import HTTPStatus
from typing import Any

import numpy as np
import pyarrow as pa

from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.features import FEATURES_SCHEMA
from fmlp_jobs.tables.models import list_targets
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.columns import Column, ColumnSource
from fmlp_jobs.viewer.concurrency import map_in_batches
from fmlp_jobs.viewer.correction_columns import CorrectionColumns
from fmlp_jobs.viewer.errors import RequestError, StaleSnapshotError
from fmlp_jobs.viewer.feature_columns import FeatureColumns
from fmlp_jobs.viewer.label_columns import LabelColumns
from fmlp_jobs.viewer.metadata_columns import METADATA_PREFIX, MetadataColumns
from fmlp_jobs.viewer.prediction_columns import PredictionColumns

_MEGABYTE = 10**6
_COLUMN_CACHE_BYTES = 450 * _MEGABYTE
_BINARY_CACHE_BYTES = 400 * _MEGABYTE
_MAX_SNAPSHOT_AGE_SECONDS = 5
_MAX_ATTEMPTS = 10


class Snapshot:
    """The output directory as of one listing. Rows are in table order, and a `row number` is a position in it.

    Attributes:
        version: Changes whenever any column may have changed.
        predictions: The prediction columns of each target, the border first.
        labels: The label columns of each target, in the same order.
    """

    def __init__(self, output_directory: Location, cache: MemoryCache, binary_cache: MemoryCache) -> None:
        self.output_directory, self.cache = output_directory, cache
        self.features = FeatureColumns(output_directory, cache, binary_cache)
        targets = list_targets(output_directory)
        self.predictions = [PredictionColumns(target, self.features, cache) for target in targets]
        self.labels = [LabelColumns(target, self.features, cache) for target in targets]
        self.corrections = CorrectionColumns(output_directory, self.features, cache)
        self._metadata = MetadataColumns(output_directory, self.features, cache)
        self.part_indices = list(self.features.versions)
        versions = (
            [source.versions for source in self.predictions],
            [source.versions for source in self.labels],
            (self.features.versions, self.corrections.version, self._metadata.versions),
        )
        self.version = hashlib.sha256(repr(versions).encode()).hexdigest()

    @cached_property
    def _table_columns(self) -> dict[str, tuple[Column, ColumnSource]]:
        """All columns except the metadata columns, whose join is slow and is therefore deferred until needed."""
        sources: list[ColumnSource] = [self.features, *self.predictions, *self.labels, self.corrections]
        return {column.name: (column, source) for source in sources for column in source.list_columns()}

    @cached_property
    def _part_offsets(self) -> np.ndarray:
        parts = self.map_parts(lambda part_index: self.features.read_part(part_index, ["status"]))
        return np.cumsum([0, *map(len, parts)])

    @property
    def row_count(self) -> int:
        return int(self._part_offsets[-1])

    def list_columns(self) -> list[Column]:
        """Return every column that can be displayed."""
        return [column for column, _ in self._table_columns.values()] + self._metadata.list_columns()

    def find_column(self, name: str) -> Column | None:
        """Return the column `name`, or None if there is none."""
        if name in self._table_columns:
            return self._table_columns[name][0]
        columns = self._metadata.list_columns() if name.startswith(METADATA_PREFIX) else []
        return next((column for column in columns if column.name == name), None)

    def map_parts[Result](self, function: Callable[[int], Result]) -> list[Result]:
        """Return `function(part_index)` for every part, computed in parallel."""
        return list(map_in_batches(function, self.part_indices))

    def read_part(self, part_index: int, names: Sequence[str]) -> pa.Table:
        """Return the columns `names` of one part. They may include the binary columns of the features."""
        names_by_source: dict[ColumnSource, list[str]] = defaultdict(list)
        for name in dict.fromkeys(names):
            if name in FEATURES_SCHEMA.names:
                names_by_source[self.features].append(name)
            else:
                _, source = self._table_columns.get(name, (None, self._metadata))
                names_by_source[source].append(name)
        columns: dict[str, pa.ChunkedArray] = {}
        for source, source_names in names_by_source.items():
            columns |= dict(zip(source_names, source.read_part(part_index, source_names).columns, strict=True))
        return pa.table({name: columns[name] for name in names})

    def read_columns(self, names: Sequence[str]) -> pa.Table:
        """Return the columns `names` of all rows. The table must have a part."""
        return pa.concat_tables(self.map_parts(lambda part_index: self.read_part(part_index, names)))

    def iterate_rows(self, row_numbers: np.ndarray, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the columns `names` of the ascending `row_numbers`, as one table for each part that contains any."""
        row_numbers_by_part = np.split(row_numbers, np.searchsorted(row_numbers, self._part_offsets[1:-1]))

        def take_part_rows(position: int) -> pa.Table:
            part = self.read_part(self.part_indices[position], names)
            return part.take(row_numbers_by_part[position] - self._part_offsets[position])

        return map_in_batches(
            take_part_rows,
            [position for position, part_row_numbers in enumerate(row_numbers_by_part) if len(part_row_numbers)],
        )

    def get_part_indices(self, row_numbers: np.ndarray) -> list[int]:
        """Return the index of the part that contains each of `row_numbers`."""
        positions = np.searchsorted(self._part_offsets, row_numbers, side="right") - 1
        return [self.part_indices[position] for position in positions]

    def find_row(self, uri: str, expected_part_index: int | None = None) -> RowAddress:
        """Return the address of the row `uri`, searching `expected_part_index` first.

        Raises:
            RequestError: If the table has no such row. Only the files that it lists are ever served.
        """
        if expected_part_index is not None and expected_part_index in self.features.versions:
            row_index = self.features.find_row_index(expected_part_index, uri)
            if row_index is not None:
                return RowAddress(expected_part_index, row_index)
        row_indices = self.map_parts(lambda part_index: self.features.find_row_index(part_index, uri))
        for part_index, row_index in zip(self.part_indices, row_indices, strict=True):
            if row_index is not None:
                return RowAddress(part_index, row_index)
        raise RequestError(f"The table has no row with the uri {uri}.", HTTPStatus.NOT_FOUND)

    def read_row(self, address: RowAddress, names: Sequence[str]) -> dict[str, Any]:
        """Return the columns `names` of one row."""
        rows = self.read_part(address.part_index, names)
        return {name: rows[name][address.row_index].as_py() for name in names}


class Index:
    """Provides snapshots of `output_directory`. They share caches, so a new one reads only the changed parts."""

    def __init__(self, output_directory: Location) -> None:
        self._output_directory = output_directory
        self._caches = MemoryCache(_COLUMN_CACHE_BYTES), MemoryCache(_BINARY_CACHE_BYTES)
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._expiry_time = 0.0

    def invalidate_snapshot(self) -> None:
        """Make the next request list the output directory again."""
        with self._lock:
            self._expiry_time = 0

    def call_with_snapshot[Result](self, function: Callable[[Snapshot], Result]) -> Result:
        """Return `function(snapshot)` for a recent snapshot, repeating it if a run replaces a part meanwhile."""
        for _ in range(_MAX_ATTEMPTS):
            try:
                return function(self._load_snapshot())
            except StaleSnapshotError:
                self.invalidate_snapshot()
        raise RequestError("A run is changing the table faster than it can be read. Try again.", HTTPStatus.CONFLICT)

    def _load_snapshot(self) -> Snapshot:
        with self._lock:
            if self._snapshot is None or time.monotonic() >= self._expiry_time:
                snapshot = Snapshot(self._output_directory, *self._caches)
                if self._snapshot is None or snapshot.version != self._snapshot.version:
                    self._snapshot = snapshot
                self._expiry_time = time.monotonic() + _MAX_SNAPSHOT_AGE_SECONDS
            return self._snapshot
