"""Split a plan's work into chunks, each of which is one execution of the Ray Data pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.commands.extract.corrections import Corrections
from fmlp_jobs.commands.extract.image_record import SEGMENTATION_COLUMNS
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.tables.columns import cast_to_schema
from fmlp_jobs.tables.features import FEATURES_SCHEMA
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN, PartitionedTable

# These limits bound the driver's memory. Each chunk restarts the workers, so a large cluster needs large chunks.
MAX_CHUNK_ROWS = 2_000_000
MAX_STORED_MASK_CHUNK_ROWS = 500_000

_WORKER_COLUMNS = ("uri", "fetch_uri", "size", "mask_uri", "mask_file", "requires_mask", "reason")
_PLANNED_COLUMNS = (
    *("image_id", "fingerprint", "segmenter", "correction", PART_INDEX_COLUMN, "reason"),
    *("stored_hash", "has_results", "is_image_changed", "has_failed_before", "has_unvalidated_mask"),
    *("uses_stored_mask", "plan_index"),
)


@dataclass(frozen=True)
class WorkChunk:
    """Rows of `ExtractionPlan.work` that use the same operators.

    Attributes:
        rows: The plan's columns; the values of `segmenter` and `correction` for the results; and either
            `mask_file` and `requires_mask`, or the stored `SEGMENTATION_COLUMNS`.
        weights: The segmenter file, or None if the images are measured from their stored masks.
    """

    rows: pa.Table
    weights: bytes | None

    def create_pipeline_input(self) -> pa.Table:
        """Return the columns that workers need, plus each row's position as `work_index`."""
        names = [name for name in (*_WORKER_COLUMNS, *SEGMENTATION_COLUMNS) if name in self.rows.column_names]
        return self.rows.select(names).append_column("work_index", [np.arange(len(self.rows))])

    def add_planned_columns(self, results: pa.Table) -> pa.Table:
        """Return the pipeline's `results` with those columns of `rows` that stay on the driver."""
        planned_rows = self.rows.select(_PLANNED_COLUMNS).take(results["work_index"])
        return pa.table([*results.columns, *planned_rows.columns], names=[*results.column_names, *_PLANNED_COLUMNS])


def count_images_to_segment(work: pa.Table) -> int:
    """Return the number of rows of `work` that pass through the segmenter."""
    return len(work) - pc.sum(work["uses_stored_mask"], min_count=0).as_py()


def split_into_chunks(
    work: pa.Table, inputs: ExtractionInputs, corrections: Corrections, features_table: PartitionedTable
) -> Iterator[WorkChunk]:
    """Yield the images that pass through the segmenter, and then those to measure from a mask in `features_table`.

    Each row gets its position in `work` as `plan_index`.
    """
    work = work.append_column("plan_index", [np.arange(len(work))])
    for rows in _slice_rows(work.filter(pc.invert(work["uses_stored_mask"])), MAX_CHUNK_ROWS):
        yield create_segmentation_chunk(rows, rows["stored_hash"], inputs, corrections)
    for rows in _slice_rows(work.filter(work["uses_stored_mask"]), MAX_STORED_MASK_CHUNK_ROWS):
        yield WorkChunk(_add_stored_masks(rows, features_table).combine_chunks(), weights=None)


def create_segmentation_chunk(
    rows: pa.Table, content_hashes: pa.ChunkedArray, inputs: ExtractionInputs, corrections: Corrections
) -> WorkChunk:
    """Return a chunk of `rows`, with the corrected masks for `content_hashes`, the images' expected hashes."""
    columns = {
        "segmenter": pa.repeat(inputs.segmenter_id, len(rows)),
        "correction": corrections.get_mask_hashes(content_hashes),
        "mask_file": corrections.get_masks(content_hashes),
        "requires_mask": pa.repeat(inputs.uses_masks, len(rows)),
    }
    for name, column in columns.items():
        rows = rows.append_column(name, column)
    return WorkChunk(rows.combine_chunks(), inputs.weights)


def _slice_rows(rows: pa.Table, max_row_count: int) -> Iterator[pa.Table]:
    return (rows.slice(start, max_row_count) for start in range(0, len(rows), max_row_count))


def _add_stored_masks(rows: pa.Table, features_table: PartitionedTable) -> pa.Table:
    """Append the stored mask and its provenance to `rows`, which must be sorted by `part_index`."""
    schema = pa.schema(map(FEATURES_SCHEMA.field, (*SEGMENTATION_COLUMNS, "segmenter", "correction")))
    part_indices = rows[PART_INDEX_COLUMN].to_numpy()
    matched_parts = []
    for part_index in np.unique(part_indices).tolist():
        part = features_table.read_part(part_index, ("uri", *schema.names))
        uris = rows["uri"].filter(part_indices == part_index).cast(pa.string())
        matched_parts.append(cast_to_schema(part, schema).take(pc.index_in(uris, part["uri"])))
    stored_rows = pa.concat_tables(matched_parts)
    for name in schema.names:
        rows = rows.append_column(name, stored_rows[name])
    return rows.drop_columns("mask_uri")
