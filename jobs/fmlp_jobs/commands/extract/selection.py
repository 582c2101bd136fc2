"""Apply --where and --limit to the listed images, with the metadata that OUT has for them under earlier paths."""

import logging
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.commands.extract.moves import Moves, find_moves
from fmlp_jobs.commands.extract.stored_rows import NO_ROW, read_stored_rows
from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.inputs.selection import select_images
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.columns import cast_to_schema
from fmlp_jobs.tables.features import FEATURES_SCHEMA, FeaturesTable, open_features_table
from fmlp_jobs.tables.row_status import RowStatus

logger = logging.getLogger(__name__)

_URI_HISTORY_SCHEMA = pa.schema([("uri", pa.large_string()), FEATURES_SCHEMA.field("previous_uris")])


def select_inputs(config: ExtractConfig, inputs: ExtractionInputs, output_directory: Location) -> ExtractionInputs:
    """Return `inputs`, which cover all of SOURCE, after --metadata, --where and --limit. Nothing is written.

    Raises:
        UsageError: A metadata file is invalid, or no image is selected.
    """
    images, moves = inputs.images, None
    table = open_features_table(output_directory, allow_deleted_parts=True)
    if config.where and table.versions:
        moves = find_moves(inputs, read_stored_rows(table))
        images = images.append_column("previous_uris", _find_previous_uris(images["uri"], moves, table))
    replaced_sources = moves.replaced_sources if moves else []
    selection = select_images(config, images, inputs.source_name, output_directory, replaced_sources)
    if moves:
        _log_unselected_rows(moves, selection.images["uri"])
    return replace(
        inputs,
        images=selection.images.select(inputs.images.column_names)[: config.limit],
        is_complete_listing=not (config.where or config.limit),
        metadata_files=selection.metadata_files,
        replaced_sources=replaced_sources,
    )


def _find_previous_uris(uris: pa.ChunkedArray, moves: Moves, table: FeaturesTable) -> pa.ChunkedArray:
    """Return the `previous_uris` that the row of each of `uris` has once `moves` is applied."""
    rows = cast_to_schema(table.scan(_URI_HISTORY_SCHEMA.names) or pa.table({}), _URI_HISTORY_SCHEMA)
    if not moves.moved_counts:
        return rows["previous_uris"].take(pc.index_in(uris, rows["uri"]))
    updates = pa.concat_tables(update for update in moves.updates if "new_uri" in update.column_names)
    old_uris = updates["uri"].take(pc.index_in(uris, updates["new_uri"]))
    stored_uri_lists = rows["previous_uris"].take(pc.index_in(pc.coalesce(old_uris, uris), rows["uri"]))
    uri_lists = [
        [*(stored_uris or ()), old_uri] if old_uri else stored_uris
        for stored_uris, old_uri in zip(stored_uri_lists.to_pylist(), old_uris.to_pylist(), strict=True)
    ]
    return pa.chunked_array(pa.array(uri_lists, stored_uri_lists.type))


def _log_unselected_rows(moves: Moves, selected_uris: pa.ChunkedArray) -> None:
    """Warn of listed images that have an `ok` row but are not selected, as after a withdrawal of consent."""
    rows = moves.stored_rows.select(["uri", "status"]).take(moves.row_indices[moves.row_indices != NO_ROW])
    uris = rows["uri"].filter(pc.and_not(pc.equal(rows["status"], RowStatus.OK), pc.is_in(rows["uri"], selected_uris)))
    if uris:
        logger.warning(
            f"{len(uris):,} image(s) that --where does not select, such as {uris[0]}, have rows from an earlier run. "
            "To omit them from training and predictions, list them in --exclude."
        )
