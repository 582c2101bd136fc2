"""The only writer of `features/`. A row stays in the part file that first received it, and parts are replaced whole."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.tables import features
from fmlp_jobs.tables.columns import cast_to_schema, set_column, to_boolean_mask
from fmlp_jobs.tables.features import FEATURES_SCHEMA, FeaturesTable
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN

UNASSIGNED_PART_INDEX = np.iinfo(np.int32).max  # for an image without a stored row; sorts last

FIRST_COMMIT_DELAY_SECONDS = 4  # measured from the first queued row
COMMIT_INTERVAL_SECONDS = 30
# The queue size that triggers a commit. It spans several parts, because each commit rewrites the last, partial part.
COMMIT_ROW_COUNT = 80_000
MAX_QUEUED_ROW_COUNT = 120_000  # bounds the driver's memory if storage is slower than the workers

_WRITER_THREAD_COUNT = 4


def create_row_updates(rows: pa.Table, **values: object) -> pa.Table:
    """Return updates for `FeaturesWriter`.

    Args:
        rows: The rows to update, identified by their columns `uri` and `part_index`.
        **values: For each column to set, one value for all rows or an array. A null keeps the stored value.
            `new_uri` moves a row, and `is_deleted` deletes it.
    """
    updates = rows.select(["uri", PART_INDEX_COLUMN])
    for name, value in values.items():
        is_array = isinstance(value, pa.Array | pa.ChunkedArray)
        updates = updates.append_column(name, value if is_array else pa.repeat(value, len(rows)))
    return updates


class FeaturesWriter:
    """Applies row updates, and commits processed rows from a background thread.

    Args:
        table: The `features/` table.
    """

    def __init__(self, table: FeaturesTable) -> None:
        self.table = table
        self._schema: pa.Schema | None = None  # set before the first write
        self._queue_changed = threading.Condition()  # guards the remaining attributes
        self._queued_rows: list[pa.Table] = []
        self._queued_updates: list[pa.Table] = []
        self._queued_count = 0
        self._is_stopping = False
        self._commit_error: Exception | None = None

    def recreate_deleted_parts(self) -> None:
        """Write an empty file for each deleted part, so that the table is readable, and record the part count."""
        for part_index in self.table.list_deleted_parts():
            self.table.write_part(part_index, self._ensure_schema().empty_table())
        self.table.record_part_count()

    def apply_updates(self, updates: pa.Table) -> None:
        """Write `updates`, from `create_row_updates`, synchronously."""
        if not len(updates):
            return
        schema, part_indices = self._ensure_schema(), updates[PART_INDEX_COLUMN].to_numpy()

        def update_part(part_index: int) -> None:
            part_updates = updates.filter(part_indices == part_index)
            self.table.write_part(part_index, _update_rows(self._read_part(part_index, schema), part_updates))

        _process_parts(update_part, part_indices)

    def enqueue_rows(self, rows: pa.Table) -> None:
        """Queue `rows`, which have a `part_index` column, for the next commit. Raises the error of a failed commit."""
        self._enqueue(rows, is_update=False)

    def enqueue_updates(self, updates: pa.Table) -> None:
        """Queue `updates`, from `create_row_updates`, for the next commit. Raises the error of a failed commit."""
        self._enqueue(updates, is_update=True)

    @contextmanager
    def commit_periodically(self) -> Iterator[None]:
        """Commit queued rows at intervals, and once more when the `with` block exits, even by an exception.

        Commits run in a separate thread, so `KeyboardInterrupt` cannot interrupt one.
        """
        self._is_stopping = False
        thread = threading.Thread(target=self._run_commit_loop, daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self._queue_changed:
                self._is_stopping = True
                self._queue_changed.notify_all()
            thread.join()
        if self._commit_error:
            raise self._commit_error

    def _enqueue(self, batch: pa.Table, *, is_update: bool) -> None:
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: self._commit_error or self._queued_count < MAX_QUEUED_ROW_COUNT)
            if self._commit_error:
                raise self._commit_error
            if len(batch):
                (self._queued_updates if is_update else self._queued_rows).append(batch)
                self._queued_count += len(batch)
                self._queue_changed.notify_all()

    def _run_commit_loop(self) -> None:
        delay_seconds, is_last_commit = FIRST_COMMIT_DELAY_SECONDS, False
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: self._is_stopping or self._queued_count)
        try:
            while not is_last_commit:
                with self._queue_changed:
                    self._queue_changed.wait_for(
                        lambda: self._is_stopping or self._queued_count >= COMMIT_ROW_COUNT, delay_seconds
                    )
                    row_batches, update_batches = self._queued_rows, self._queued_updates
                    self._queued_rows, self._queued_updates, self._queued_count = [], [], 0
                    delay_seconds, is_last_commit = COMMIT_INTERVAL_SECONDS, self._is_stopping
                    self._queue_changed.notify_all()
                self._commit(row_batches, update_batches)
        except Exception as error:
            with self._queue_changed:
                self._commit_error = error
                self._queue_changed.notify_all()

    def _commit(self, row_batches: list[pa.Table], update_batches: list[pa.Table]) -> None:
        if update_batches:
            self.apply_updates(pa.concat_tables(update_batches, promote_options="permissive"))
        if not row_batches:
            return
        schema = self._ensure_schema()
        part_indices = np.concatenate([batch[PART_INDEX_COLUMN].to_numpy() for batch in row_batches])
        rows = cast_to_schema(pa.concat_tables(row_batches, promote_options="permissive"), schema)
        is_new = part_indices == UNASSIGNED_PART_INDEX

        def replace_rows_of_part(part_index: int) -> None:
            updated_rows = rows.filter(part_indices == part_index)
            self.table.write_part(part_index, _replace_rows(self._read_part(part_index, schema), updated_rows))

        _process_parts(replace_rows_of_part, part_indices[~is_new])
        if is_new.any():
            self._append_rows(rows.filter(is_new).sort_by("uri"))

    def _append_rows(self, new_rows: pa.Table) -> None:
        """Fill the last part up to `ROWS_PER_PART`, and create further parts as needed, in ascending order."""
        part_index = max(self.table.versions, default=0)
        while len(new_rows):
            stored_rows = self._read_part(part_index, new_rows.schema)
            if (free_row_count := features.ROWS_PER_PART - len(stored_rows)) > 0:
                self.table.write_part(part_index, pa.concat_tables([stored_rows, new_rows[:free_row_count]]))
                new_rows = new_rows[free_row_count:]
            part_index += 1
        self.table.record_part_count()

    def _ensure_schema(self) -> pa.Schema:
        """Migrate the table on the first call, and return its schema."""
        if self._schema is None:
            self._schema = self._migrate_schema()
        return self._schema

    def _migrate_schema(self) -> pa.Schema:
        """Add absent columns of `FEATURES_SCHEMA` to every part, keep unknown columns, and return the new schema."""
        part_indices = sorted(self.table.versions)
        if not part_indices:
            return FEATURES_SCHEMA
        stored_schema = self.table.read_part(part_indices[0]).schema
        unknown_fields = [field for field in stored_schema if field.name not in FEATURES_SCHEMA.names]
        schema = pa.schema([*FEATURES_SCHEMA, *unknown_fields])
        if set(schema.names) != set(stored_schema.names):
            # Readers take the schema from the first part, so it is rewritten last. Until then, a later run
            # still detects that the migration is incomplete.
            for part_index in reversed(part_indices):
                self.table.write_part(part_index, self._read_part(part_index, schema))
        return schema

    def _read_part(self, part_index: int, schema: pa.Schema) -> pa.Table:
        """Return the rows of a part cast to `schema`, or an empty table if the part does not exist."""
        if part_index not in self.table.versions:
            return schema.empty_table()
        return cast_to_schema(self.table.read_part(part_index), schema)


def _process_parts(function: Callable[[int], None], part_indices: np.ndarray) -> None:
    """Call `function` once for each distinct part index, in a thread pool. A failure cancels the pending calls."""
    with ThreadPoolExecutor(_WRITER_THREAD_COUNT) as executor:
        list(executor.map(function, np.unique(part_indices).tolist()))


def _replace_rows(stored_rows: pa.Table, updated_rows: pa.Table) -> pa.Table:
    """Replace the `stored_rows` that have the same `uri` as `updated_rows`, keeping the row order.

    `previous_uris` is cleared if `content_hash` has changed, so that a label for an old URI cannot match the new image.
    """
    replaced_indices = pc.index_in(updated_rows["uri"], stored_rows["uri"]).to_numpy()
    has_other_content = pc.not_equal(stored_rows["content_hash"].take(replaced_indices), updated_rows["content_hash"])
    previous_uris = stored_rows["previous_uris"].take(
        pa.array(replaced_indices, mask=to_boolean_mask(has_other_content))
    )
    take_indices = np.arange(len(stored_rows))
    take_indices[replaced_indices] = len(stored_rows) + np.arange(len(updated_rows))
    return pa.concat_tables([stored_rows, set_column(updated_rows, "previous_uris", previous_uris)]).take(take_indices)


def _update_rows(stored_rows: pa.Table, updates: pa.Table) -> pa.Table:
    """Return `stored_rows` with `updates` applied."""
    updates = updates.take(pc.index_in(stored_rows["uri"], updates["uri"].cast(pa.string())))
    rows = stored_rows
    for name in set(updates.column_names).intersection(rows.column_names) - {"uri"}:
        rows = set_column(rows, name, pc.coalesce(updates[name].cast(rows[name].type), rows[name]))
    if "new_uri" in updates.column_names:
        new_uris = updates["new_uri"].cast(pa.string())
        columns = (column.to_pylist() for column in (rows["previous_uris"], rows["uri"], new_uris))
        previous_uris = [
            [*(uri for uri in stored_previous_uris or () if uri != new_uri), old_uri]
            if new_uri
            else stored_previous_uris
            for stored_previous_uris, old_uri, new_uri in zip(*columns, strict=True)
        ]
        rows = set_column(rows, "previous_uris", pa.array(previous_uris, rows["previous_uris"].type))
        rows = set_column(rows, "uri", pc.coalesce(new_uris, rows["uri"]))
    if "is_deleted" in updates.column_names:
        rows = rows.filter(~to_boolean_mask(updates["is_deleted"]))
    return rows
