"""Operations on the columns of Arrow tables."""

import numpy as np
import pyarrow as pa


def cast_to_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `rows` with exactly the columns of `schema`. Absent columns are filled with nulls."""
    column_names = set(rows.column_names)
    columns = [rows[field.name] if field.name in column_names else pa.nulls(len(rows), field.type) for field in schema]
    return pa.table(columns, names=schema.names).cast(schema)


def set_column(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return `rows` with `values`, which must have the column's type, in the column `name`."""
    column_index = rows.schema.get_field_index(name)
    return rows.set_column(column_index, rows.field(column_index), values)


def to_boolean_mask(condition: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert a nullable boolean column to a NumPy mask in which null is False."""
    return condition.fill_null(False).to_numpy(zero_copy_only=False)
