"""The columns of `features/` that planning needs."""

import random

import pyarrow as pa

from fmlp_jobs.tables.columns import cast_to_schema
from fmlp_jobs.tables.features import FEATURES_SCHEMA
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN, PartitionedTable

NO_ROW = -1  # the sentinel row index of an image without a stored row

_PLANNING_COLUMNS = (
    *("uri", "status", "error", "tiny", "content_hash", "source", "fingerprint"),
    *("segmenter", "encoder", "correction", "measure_version", "retry"),
)
# Ten million paths overflow the 32-bit offsets of `pa.string()`.
_PLANNING_SCHEMA = pa.schema(
    [
        *(
            field.with_type(pa.large_string()) if field.type == pa.string() else field
            for field in map(FEATURES_SCHEMA.field, _PLANNING_COLUMNS)
        ),
        (PART_INDEX_COLUMN, pa.int32()),
    ]
)
_SCRUBBED_PART_COUNT = 2


def read_stored_rows(features_table: PartitionedTable) -> pa.Table:
    """Return the planning columns and `part_index` of all rows. A column that an older table lacks is null."""
    return cast_to_schema(features_table.scan(_PLANNING_COLUMNS) or pa.table({}), _PLANNING_SCHEMA)


def scrub_parts(features_table: PartitionedTable) -> None:
    """Read every column of a few random parts, so that scheduled runs also detect damage outside the planning columns.

    Raises:
        UsageError: A part is damaged.
    """
    part_indices = list(features_table.versions)
    for part_index in random.sample(part_indices, min(_SCRUBBED_PART_COUNT, len(part_indices))):
        features_table.read_part(part_index)


def is_parent_source(source_name: str, other_source_name: str) -> bool:
    """Return True if the SOURCE `other_source_name` is inside the directory or archive `source_name`."""
    return other_source_name.startswith((f"{source_name}/", f"{source_name}!/"))
