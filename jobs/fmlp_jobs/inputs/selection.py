"""Selection of the images of a SOURCE by their metadata (--where)."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import normalize_name
from fmlp_jobs.inputs.columns import ImageColumns
from fmlp_jobs.inputs.metadata import Metadata, join_metadata, read_metadata_files
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.metadata import MetadataFile, read_stored_metadata

logger = logging.getLogger(__name__)

_MAX_EXAMPLE_VALUES = 8  # shown when a --where value matches no row


class Selection(NamedTuple):
    """The images that satisfy --where, and the files of --metadata for `store_metadata`."""

    images: pa.Table
    metadata_files: list[MetadataFile]


def select_images(
    config: ExtractConfig,
    images: pa.Table,
    source_name: str,
    output_directory: Location,
    replaced_sources: Sequence[str] = (),
) -> Selection:
    """Read `config.metadata`, and select the `images` whose metadata satisfies `config.where`.

    Conditions on the same column are combined with OR, and conditions on different columns with AND. An image is
    never selected by a row that might describe another image.

    Args:
        config: The options. A column that its files lack is read from the newest files stored for this SOURCE.
        images: The listing of SOURCE, with the columns `uri`, `image_id` and optionally `size` and `previous_uris`.
        source_name: The value of the `source` column for these images.
        output_directory: The job's OUT. Nothing is written to it.
        replaced_sources: The earlier SOURCEs that have moved to this one, whose stored files also apply.

    Raises:
        UsageError: If a file is invalid, a column does not exist, or no image is selected.
    """
    if not (config.metadata or config.where):
        return Selection(images, [])
    stored_files = [
        replace(file, sources=(source_name,))
        for file in read_stored_metadata(output_directory)
        if not {source_name, *replaced_sources}.isdisjoint(file.sources)
    ]
    generation = 1 + max((file.generation for file in stored_files), default=0)
    new_files = [
        replace(file, sources=(source_name,), generation=generation)
        for file in read_metadata_files(config, images, stored_files)
    ]
    listing = images.append_column("source", pa.repeat(source_name, len(images)).dictionary_encode())
    values_by_column = _parse_conditions(config.where)

    def join_files(files: list[MetadataFile]) -> Metadata:
        metadata = join_metadata([], files, listing, allow_relocation=not config.where)
        _log_join(metadata, images, is_filtered=bool(config.where))
        return metadata

    metadata_by_generation = {generation: join_files(new_files)} if new_files else {}
    is_selected = np.ones(len(images), bool)
    for column, values in values_by_column.items():
        files = _find_newest_files_with_column([*stored_files, *new_files], column)
        _check_values(files, column, values)
        if files[0].generation not in metadata_by_generation:
            metadata_by_generation[files[0].generation] = join_files(files)
        columns = metadata_by_generation[files[0].generation].columns
        is_selected &= np.any([columns.is_equal(column, value) for value in values], axis=0)
    if not is_selected.any():
        raise UsageError(
            f"None of the {len(images):,} images satisfies --where {' --where '.join(config.where)}. Check the "
            "conditions, and give paths in the metadata if images share a name."
        )
    return Selection(images.filter(is_selected), metadata_by_generation[generation].new_files if new_files else [])


def _parse_conditions(conditions: Sequence[str]) -> dict[str, list[str]]:
    values_by_column = defaultdict(list)
    for condition in conditions:
        column, _, value = condition.partition("=")
        values_by_column[normalize_name(column)].append(value.strip())
    return values_by_column


def _find_newest_files_with_column(files: list[MetadataFile], column: str) -> list[MetadataFile]:
    """Return the files of the newest generation that has `column`. Older generations may have outdated values."""
    generations = [file.generation for file in files if ImageColumns.from_table(file.table).find_column(column)]
    if generations:
        return [file for file in files if file.generation == max(generations)]
    if not files:
        raise UsageError(
            f"--where {column}=… requires metadata, and OUT has none for this SOURCE. Add --metadata FILE."
        )
    column_names = dict.fromkeys(name for file in files for name in file.table.column_names)
    raise UsageError(f"The metadata has no column {column}. Its columns are: {', '.join(column_names)}.")


def _check_values(files: list[MetadataFile], column: str, values: list[str]) -> None:
    """Log a warning if some of `values` are absent from `column` of `files`. Raise UsageError if all are absent."""
    all_columns = [ImageColumns.from_table(file.table) for file in files]
    file_columns = [columns for columns in all_columns if columns.find_column(column)]
    absent_values = [
        value for value in values if not any(columns.is_equal(column, value).any() for columns in file_columns)
    ]
    if not absent_values:
        return
    cells = file_columns[0].cells[file_columns[0].require_column(column)]
    examples = ", ".join(map(repr, pc.unique(cells)[:_MAX_EXAMPLE_VALUES].to_pylist()))
    message = f"No metadata row has {column}={' or '.join(absent_values)}. That column contains: {examples}."
    if absent_values == values:
        raise UsageError(message)
    logger.warning(message)


def _log_join(metadata: Metadata, images: pa.Table, is_filtered: bool) -> None:
    id_columns = ", ".join(dict.fromkeys(file.id_column for file in metadata.new_files))
    logger.info(f"Metadata: {metadata.has_row.sum():,} of {len(images):,} images have a row, by column {id_columns}.")
    if not metadata.has_row.all():
        example_uri = images["uri"][int(metadata.has_row.argmin())]
        consequence = ", so --where does not select them" if is_filtered else ""
        logger.warning(
            f"{(~metadata.has_row).sum():,} image(s), such as {example_uri}, have no metadata row{consequence}."
        )
    for note in metadata.notes:
        logger.warning(note)
