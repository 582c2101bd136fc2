"""The label file that `fmlp view` stores in the output directory. Users may edit it like any other label file."""

import csv
import io
from collections.abc import Mapping

import pyarrow as pa

from fmlp_jobs.inputs.spreadsheet import escape_cell
from fmlp_jobs.inputs.table_reader import read_input_table
from fmlp_jobs.storage import Location, get_staging_directory, retry_on_conflict
from fmlp_jobs.tables.saved_labels import LABEL_COLUMNS, create_empty_labels, get_saved_labels_location

RANDOM_SELECTION = "random"  # the value of the `selection` column for a lesion of the random sample


def read_saved_labels(output_directory: Location) -> tuple[pa.Table, str | None]:
    """Return the saved labels, with `LABEL_COLUMNS` and any user-added columns, and the file's version if it exists.

    Raises:
        UsageError: If the file is malformed, or lacks one of `LABEL_COLUMNS`.
    """
    location = get_saved_labels_location(output_directory)
    try:
        content, version = location.read_versioned()
    except FileNotFoundError:
        return create_empty_labels(), None
    if len(content.strip().splitlines()) <= 1:  # only the header
        return create_empty_labels(), version
    input_table = read_input_table(location.uri, "label file")
    for name in LABEL_COLUMNS:
        input_table.get_column(name)
    return input_table.table, version


def save_label(output_directory: Location, cells: Mapping[str, str]) -> None:
    """Upsert `cells` into the row keyed by `cells["content_hash"]`, or delete that row if `cells["label"]` is empty.

    The file is replaced by compare-and-swap, so concurrent viewers lose no label.
    """
    retry_on_conflict(lambda: _replace_row(output_directory, cells))


def _replace_row(output_directory: Location, cells: Mapping[str, str]) -> None:
    labels, version = read_saved_labels(output_directory)
    rows, previous_cells = [], {}
    for row in labels.to_pylist():
        if row["content_hash"] == cells["content_hash"]:
            previous_cells = row
        else:
            rows.append(row)
    if cells["label"]:
        rows.append({**previous_cells, **cells})

    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerow(map(escape_cell, labels.column_names))
    writer.writerows([escape_cell(row.get(name, "")) for name in labels.column_names] for row in rows)
    location = get_saved_labels_location(output_directory)
    location.write_if_version(buffer.getvalue().encode(), version, get_staging_directory(output_directory))
