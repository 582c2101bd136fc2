"""`fmlp remove-source`: delete the rows of a SOURCE that is no longer used."""

import logging
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config import RemoveSourceConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.remove_source import RemoveSourceResult
from fmlp_jobs.storage import Location, resolve_location
from fmlp_jobs.tables.features import count_values, open_features_table, split_source_name
from fmlp_jobs.tables.metadata import remove_metadata_source
from fmlp_jobs.tables.models import list_targets
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN
from fmlp_jobs.tables.predictions import open_predictions_table
from fmlp_jobs.tables.writer import FeaturesWriter, create_row_updates

logger = logging.getLogger(__name__)


def remove_source(config: RemoveSourceConfig, run: RunContext) -> RemoveSourceResult:
    """Delete the rows of `config.source` from `features/` and from every table of predictions, and its metadata.

    Raises:
        UsageError: No row, or rows of several endpoints, have that `source`.
    """
    table = open_features_table(run.output_directory)
    rows = table.scan(["uri", "source"])
    source_name = _find_source_name(config.source, count_values(rows["source"]) if rows else Counter())
    assert rows is not None
    removed_rows = rows.filter(pc.equal(rows["source"], source_name))

    # `features/` is last, so that an interrupted command can be repeated.
    _delete_predictions(run.output_directory, removed_rows)
    remove_metadata_source(run.output_directory, source_name)
    FeaturesWriter(table).apply_updates(create_row_updates(removed_rows, is_deleted=True))

    result = run.record.remove_source = RemoveSourceResult(
        source=source_name, removed_row_count=len(removed_rows), remaining_row_count=len(rows) - len(removed_rows)
    )
    logger.info(
        f"Deleted the {result.removed_row_count:,} row(s) of {source_name}; {result.remaining_row_count:,} remain."
    )
    logger.info("The next fmlp run, or fmlp predict and fmlp report, updates the reports.")
    return result


def _find_source_name(source: str, row_counts: Counter[str]) -> str:
    """Return the stored `source` value that matches the argument `source`."""
    if source in row_counts:
        return source
    uris = {source.rstrip("/"), resolve_location(source).uri}
    source_names = [name for name in row_counts if split_source_name(name)[1] in uris]
    if len(source_names) == 1:
        return source_names[0]
    choices = ", ".join(f"{name!r} ({row_counts[name]:,} rows)" for name in source_names or row_counts)
    cause = f"SOURCE {source} is stored for several endpoints" if source_names else f"No row has the SOURCE {source}"
    raise UsageError(f"{cause}. Pass one of: {choices}." if choices else f"{cause}: the table is empty.")


def _delete_predictions(output_directory: Location, removed_rows: pa.Table) -> None:
    part_indices = set(pc.unique(removed_rows[PART_INDEX_COLUMN]).to_pylist())
    for target in list_targets(output_directory):
        predictions = open_predictions_table(target)
        for part_index in part_indices.intersection(predictions.versions):
            uris = removed_rows["uri"].filter(pc.equal(removed_rows[PART_INDEX_COLUMN], part_index))
            part = predictions.read_part(part_index)
            predictions.write_part(part_index, part.filter(pc.invert(pc.is_in(part["uri"], uris))))
