"""The metadata files that are stored in `metadata/`.

Their rows are stored as the user wrote them, and are matched to images when they are read. So they also describe
images that a later run adds, and images that have moved.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import CorruptFileError, Location
from fmlp_jobs.storage.formats import read_document, read_parquet, serialize_json, serialize_parquet

_DIRECTORY_NAME = "metadata"
_INDEX_FILE = "index.json"
_IS_LISTED_COLUMN = "fmlp listed"  # no normalized column name contains a space
_FILE_HASH_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class MetadataFile:
    """One metadata file.

    Attributes:
        path: The absolute path or URI from which it was read.
        table: Its cells, as strings under normalized column names.
        id_column: The column that names the images.
        is_listed: For each row, True if it names an image of `sources`. Such a row matches no other source.
        sources: The `source` values of the SOURCE that the file was given with, and of that SOURCE after each move.
            Empty if the file was given without a SOURCE.
        generation: Equal for the files of one command, and higher for the files of a later command.
    """

    path: str
    table: pa.Table
    id_column: str
    is_listed: np.ndarray
    sources: tuple[str, ...] = ()
    generation: int = 0


class _IndexEntry(BaseModel, frozen=True):
    file: str  # the name of the Parquet file in `metadata/`
    path: str
    id_column: str
    sources: tuple[str, ...]
    generation: int


class _Index(BaseModel, frozen=True):
    """The schema of `metadata/index.json`, which is the commit marker of the Parquet files."""

    files: list[_IndexEntry]


def has_stored_metadata(output_directory: Location) -> bool:
    """Return True if `output_directory` has a metadata file. Only the index is read."""
    return bool(_read_index(output_directory))


def read_stored_metadata(output_directory: Location) -> list[MetadataFile]:
    """Return the metadata files of `output_directory`, oldest first."""
    return [_read_file(output_directory, entry) for entry in _read_index(output_directory)]


def store_metadata(output_directory: Location, files: Sequence[MetadataFile]) -> None:
    """Store `files` as the newest generation, and delete the files that they supersede. Requires the lock."""
    if not files:
        return
    stored_entries = _read_index(output_directory)
    generation = max((entry.generation for entry in stored_entries), default=0)
    entries = []
    for entry in stored_entries:
        stored_file = _read_file(output_directory, entry)
        successor_sources = [set(file.sources) for file in files if _supersedes(file, stored_file)]
        sources = tuple(name for name in entry.sources if not any(name in names for names in successor_sources))
        if sources or not successor_sources:
            entries.append(entry.model_copy(update={"sources": sources}))
    if any(entry.generation == generation for entry in entries):
        generation += 1

    for file in files:
        content = serialize_parquet(file.table.append_column(_IS_LISTED_COLUMN, pa.array(file.is_listed)))
        file_name = f"{hashlib.sha256(content).hexdigest()[:_FILE_HASH_LENGTH]}.parquet"
        if all(entry.file != file_name for entry in stored_entries):
            (output_directory / _DIRECTORY_NAME / file_name).write(content)
        entries.append(
            _IndexEntry(
                file=file_name, path=file.path, id_column=file.id_column, sources=file.sources, generation=generation
            )
        )
    _write_index(output_directory, entries, stored_entries)


def add_metadata_source(output_directory: Location, old_source: str, new_source: str) -> None:
    """Make the metadata of the SOURCE `old_source` describe `new_source` too. Requires the lock."""
    _update_sources(output_directory, old_source, lambda sources: tuple(dict.fromkeys((*sources, new_source))))


def remove_metadata_source(output_directory: Location, source: str) -> None:
    """Delete the metadata that describes only the SOURCE `source`. Requires the lock."""
    _update_sources(output_directory, source, lambda sources: tuple(name for name in sources if name != source))


def _update_sources(
    output_directory: Location, source: str, update: Callable[[tuple[str, ...]], tuple[str, ...]]
) -> None:
    """Apply `update` to the sources of each file that has `source`, and delete the files with no remaining source."""
    stored_entries = _read_index(output_directory)
    entries = []
    for entry in stored_entries:
        if source not in entry.sources:
            entries.append(entry)
        elif sources := update(entry.sources):
            entries.append(entry.model_copy(update={"sources": sources}))
    _write_index(output_directory, entries, stored_entries)


def _supersedes(file: MetadataFile, stored_file: MetadataFile) -> bool:
    """Return True if `file` is for the same SOURCE as `stored_file`, and has its path or all its columns and ids."""
    if (file.sources or stored_file.sources) and set(file.sources).isdisjoint(stored_file.sources):
        return False
    return file.path == stored_file.path or (
        set(stored_file.table.column_names) <= set(file.table.column_names)
        and pc.all(pc.is_in(stored_file.table[stored_file.id_column], file.table[file.id_column])).as_py()
    )


def _read_index(output_directory: Location) -> list[_IndexEntry]:
    index = read_document(output_directory / _DIRECTORY_NAME / _INDEX_FILE, _Index)
    return index.files if index else []


def _write_index(output_directory: Location, entries: list[_IndexEntry], stored_entries: list[_IndexEntry]) -> None:
    if entries == stored_entries:
        return
    directory = output_directory / _DIRECTORY_NAME
    (directory / _INDEX_FILE).write(serialize_json(_Index(files=entries)))
    for file_name in {entry.file for entry in stored_entries} - {entry.file for entry in entries}:
        (directory / file_name).delete()


def _read_file(output_directory: Location, entry: _IndexEntry) -> MetadataFile:
    directory = output_directory / _DIRECTORY_NAME
    try:
        table = read_parquet(directory / entry.file)
    except (FileNotFoundError, CorruptFileError) as error:
        raise UsageError(
            f"{directory / entry.file}, the stored copy of {entry.path}, is missing or corrupt. "
            f"Restore it, or delete {directory} and pass every --metadata file again."
        ) from error
    cells, is_listed = table.drop_columns(_IS_LISTED_COLUMN), table[_IS_LISTED_COLUMN].to_numpy()
    return MetadataFile(entry.path, cells, entry.id_column, is_listed, entry.sources, entry.generation)
