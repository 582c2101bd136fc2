"""Reading of metadata files, and their join to images."""

import fnmatch
import glob
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.config.metadata import MetadataOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.columns import ImageColumns, MatchedRows, align_rows
from fmlp_jobs.inputs.image_ids import find_id_column, normalize_image_ids
from fmlp_jobs.inputs.matching import RowMatches, match_rows_to_images
from fmlp_jobs.inputs.table_reader import InputTable, read_input_table
from fmlp_jobs.storage import Location, S3Options, describe_os_error, get_source_s3_options, resolve_location
from fmlp_jobs.tables.features import split_source_name
from fmlp_jobs.tables.metadata import MetadataFile, read_stored_metadata
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN, PartitionedTable

# The columns of the features table that joins use. Only `uri` and `image_id` are required.
MATCH_COLUMNS = ("uri", "image_id", "source", "content_hash", "perceptual_hash", "previous_uris", "diameter_px")

_GLOB_CHARACTER_PATTERN = re.compile(r"[*?\[]")
_SCALE_EXPONENTS = {"mm_per_pixel": 1, "pixels_per_mm": -1}  # by metadata column


@dataclass(frozen=True)
class Metadata:
    """The metadata of a table of images.

    Attributes:
        columns: The columns of all files, aligned with the images.
        new_files: The files of --metadata, for `store_metadata`.
        has_row: For each image, True if a row describes it.
        notes: Messages that describe the unused rows.
    """

    columns: ImageColumns
    new_files: list[MetadataFile]
    has_row: np.ndarray
    notes: list[str]


def scan_images(features_table: PartitionedTable) -> pa.Table | None:
    """Return the `MATCH_COLUMNS`, `status` and `part_index` of every row of `features_table`; None if it has none.

    `perceptual_hash`, the largest column, is null except for images that share their name with another.
    """
    images = features_table.scan([name for name in (*MATCH_COLUMNS, "status") if name != "perceptual_hash"])
    if images is None:
        return None
    name_codes = normalize_image_ids(images["image_id"]).combine_chunks().dictionary_encode().indices.to_numpy()
    duplicate_images = images.select(["uri", PART_INDEX_COLUMN]).filter(np.bincount(name_codes)[name_codes] > 1)
    hashed_parts = []
    for part_index in pc.unique(duplicate_images[PART_INDEX_COLUMN]).to_pylist():
        part = features_table.read_part(part_index, ["uri", "perceptual_hash"])
        part_uris = duplicate_images["uri"].filter(pc.equal(duplicate_images[PART_INDEX_COLUMN], part_index))
        if "perceptual_hash" in part.column_names:
            hashed_parts.append(part.filter(pc.is_in(part["uri"], part_uris)))
    if not hashed_parts:
        return images
    hashes = pa.concat_tables(hashed_parts)
    perceptual_hashes = hashes["perceptual_hash"].cast(pa.large_binary())
    return images.append_column("perceptual_hash", perceptual_hashes.take(pc.index_in(images["uri"], hashes["uri"])))


def load_metadata(output_directory: Location, images: pa.Table, config: MetadataOptions | None = None) -> Metadata:
    """Join the metadata that is stored in `output_directory`, and the files `config.metadata`, to `images`.

    Args:
        output_directory: The job's OUT. Nothing is written to it.
        images: The `MATCH_COLUMNS` of all images that exist, so that duplicate names are visible.
        config: The options that name further files, which take precedence over the stored ones.

    Raises:
        UsageError: If one of those files is invalid, or none of them matches an image.
    """
    stored_files = read_stored_metadata(output_directory)
    generation = 1 + max((file.generation for file in stored_files), default=0)
    new_files = [
        replace(scoped_file, generation=generation)
        for file in (read_metadata_files(config, images, stored_files) if config else [])
        for scoped_file in _inherit_sources(file, stored_files)
    ]
    replaced_keys = {(file.path, file.sources) for file in new_files}
    retained_files = [file for file in stored_files if (file.path, file.sources) not in replaced_keys]
    metadata = join_metadata(retained_files, new_files, images)
    if "diameter_px" in images.column_names:
        try:
            return replace(metadata, columns=_add_diameter_in_millimeters(metadata.columns, images["diameter_px"]))
        except UsageError as error:  # an invalid scale column must not fail the commands that do not use it
            metadata.notes.append(f"There is no diameter_mm. {error}")
    return metadata


def read_metadata_files(
    config: MetadataOptions, images: pa.Table, stored_files: Sequence[MetadataFile]
) -> list[MetadataFile]:
    """Read the files `config.metadata`, and find their id columns among the ids of `images`.

    Without --id-column, a file keeps the id column that it has in `stored_files`.
    """
    stored_id_columns = {file.path: file.id_column for file in stored_files}
    files = {}
    for path in expand_metadata_paths(config):
        input_table = read_input_table(path, "metadata file", s3_options=_get_s3_options(config, path))
        uri = resolve_location(path).uri
        id_column = find_id_column(input_table, images["image_id"], config.id_column or stored_id_columns.get(uri))
        files[uri] = MetadataFile(uri, input_table.table, id_column, np.zeros(len(input_table), bool))
    has_labels = isinstance(config, LabelOptions) and config.labels  # then `read_labels` checks --id-column
    if not has_labels:
        require_id_column(config, [get_input_table(file) for file in files.values()])
    return list(files.values())


def require_id_column(config: MetadataOptions, input_tables: Sequence[InputTable]) -> None:
    """Raise UsageError if --id-column is set and none of `input_tables` has that column."""
    if config.id_column and input_tables and not any(table.find_column(config.id_column) for table in input_tables):
        input_tables[0].require_column(config.id_column)


def get_input_table(file: MetadataFile) -> InputTable:
    """Return the cells of `file`, with its description for messages."""
    return InputTable(f"metadata file {file.path}", file.table)


def expand_metadata_paths(config: MetadataOptions) -> list[str]:
    """Return `config.metadata`, with each glob replaced by the sorted files that match it.

    Raises:
        UsageError: If a glob matches no file.
    """
    paths = []
    for pattern in config.metadata:
        if not _GLOB_CHARACTER_PATTERN.search(pattern):
            matches = [pattern]
        elif pattern.lower().startswith("s3://"):
            matches = _expand_s3_glob(pattern, _get_s3_options(config, pattern))
        elif (path := Path(pattern.removeprefix("file://")).expanduser()).exists():  # such as `export [1].csv`
            matches = [pattern]
        else:
            matches = [match for match in glob.glob(str(path), recursive=True) if Path(match).is_file()]  # noqa: PTH207
        # Excel creates a lock file `~$name.xlsx` in the directory of each open workbook.
        if not (matches := sorted(match for match in matches if not Path(match).name.startswith("~$"))):
            raise UsageError(f"--metadata {pattern} matches no file. Check the pattern.")
        paths += matches
    return paths


def _expand_s3_glob(pattern: str, s3_options: S3Options | None) -> list[str]:
    directory_uri = _GLOB_CHARACTER_PATTERN.split(pattern)[0].rpartition("/")[0]
    path_pattern = pattern.removeprefix(f"{directory_uri}/")
    is_recursive = "**" in path_pattern
    try:
        return [
            entry.uri
            for entry in resolve_location(directory_uri, s3_options).walk()
            if fnmatch.fnmatchcase(entry.path, path_pattern.replace("**/", "*"))
            and (is_recursive or entry.path.count("/") == path_pattern.count("/"))
        ]
    except OSError as error:
        raise UsageError(f"Cannot list --metadata {pattern}: {describe_os_error(error)}.") from error


def _get_s3_options(config: MetadataOptions, path: str) -> S3Options | None:
    """Return the --source-* options if `path` is in the bucket of SOURCE."""
    if isinstance(config, ExtractConfig) and path.split("/")[:3] == config.source.split("/")[:3]:
        return get_source_s3_options(config)
    return None


def _inherit_sources(file: MetadataFile, stored_files: Sequence[MetadataFile]) -> list[MetadataFile]:
    """Return `file`, which was given without a SOURCE, with the sources of each stored version of it."""
    stored_versions = [stored_file for stored_file in stored_files if stored_file.path == file.path]
    if len(stored_versions) > 1:
        stored_versions = [
            stored_version for stored_version in stored_versions if stored_version.table.equals(file.table)
        ]
    scoped_files = []
    for stored_version in stored_versions:
        listed_ids = stored_version.table[stored_version.id_column].filter(stored_version.is_listed)
        is_listed = pc.is_in(file.table[file.id_column], listed_ids).to_numpy()
        scoped_files.append(replace(file, sources=stored_version.sources, is_listed=is_listed))
    return scoped_files or [file]


def join_metadata(
    stored_files: Sequence[MetadataFile],
    new_files: Sequence[MetadataFile],
    images: pa.Table,
    *,
    allow_relocation: bool = True,
) -> Metadata:
    """Join metadata files to `images`. For each image and column, the newest generation that has a row is used.

    A file's scope is the images of its `sources`. A row that matches no image in that scope is matched to the images
    of other sources that have no in-scope row in any file.

    Args:
        stored_files: The files of earlier commands.
        new_files: The files of this command. In the result, their `is_listed` includes the rows that match here.
        images: The images, with the `MATCH_COLUMNS`.
        allow_relocation: See `match_rows_to_images`.

    Raises:
        UsageError: If there are `new_files`, and none of their rows names an image.
    """
    files = [*stored_files, *new_files]
    scope_masks = [_find_images_of_sources(images, file.sources) for file in files]
    in_scope_matches = [
        _match_subset(file, images, is_in_scope, allow_relocation)
        for file, is_in_scope in zip(files, scope_masks, strict=True)
    ]
    files = [
        replace(file, is_listed=file.is_listed | matches.is_matched | matches.is_ambiguous) if file.sources else file
        for file, matches in zip(files, in_scope_matches, strict=True)
    ]
    has_in_scope_row = np.zeros(len(images), bool)
    for file, matches in zip(files, in_scope_matches, strict=True):
        has_in_scope_row[matches.image_indices] |= bool(file.sources)

    rows_by_generation: dict[int, list[MatchedRows]] = {}
    has_row, ambiguous_ids, reference_counts = np.zeros(len(images), bool), [], []
    for file, is_in_scope, matches in zip(files, scope_masks, in_scope_matches, strict=True):
        row_indices, image_indices = matches.row_indices, matches.image_indices
        if not (file.is_listed.all() or (is_in_scope | has_in_scope_row).all()):
            out_of_scope_matches = _match_subset(file, images, ~is_in_scope, allow_relocation)
            is_used = (
                ~file.is_listed[out_of_scope_matches.row_indices]
                & ~has_in_scope_row[out_of_scope_matches.image_indices]
            )
            row_indices = np.concatenate([row_indices, out_of_scope_matches.row_indices[is_used]])
            image_indices = np.concatenate([image_indices, out_of_scope_matches.image_indices[is_used]])
        matched_rows = MatchedRows(file.table, row_indices, image_indices)
        rows_by_generation.setdefault(file.generation, []).append(matched_rows)
        has_row[image_indices] = True
        ambiguous_ids.append(file.table[file.id_column].filter(matches.is_ambiguous))
        reference_counts.append(len(row_indices) + len(ambiguous_ids[-1]) + file.is_listed.sum())
    if new_files and len(images) and not any(reference_counts[len(stored_files) :]):
        raise _create_no_match_error(new_files[0], images)

    cells: dict[str, pa.Array] = {}
    conflict_counts = Counter[str]()
    for generation in sorted(rows_by_generation, reverse=True):
        columns, generation_conflict_counts = align_rows(rows_by_generation[generation], len(images))
        conflict_counts.update(generation_conflict_counts)
        for name, older_cells in columns.cells.items():
            cells[name] = pc.coalesce(cells[name], older_cells) if name in cells else older_cells
    notes = _describe_unused_rows(ambiguous_ids, conflict_counts)
    return Metadata(ImageColumns(cells, len(images)), files[len(stored_files) :], has_row, notes)


def _find_images_of_sources(images: pa.Table, sources: tuple[str, ...]) -> np.ndarray:
    """Return, for each of `images`, True if it is or was in one of `sources`, or if there are no `sources`."""
    is_in_scope = np.full(len(images), not sources)
    if "source" in images.column_names:
        is_in_scope |= pc.is_in(images["source"], pa.array(sources, pa.string())).to_numpy()
    for source in sources:  # a row's `source` changes when a parent directory or a subdirectory is extracted
        is_in_scope |= pc.starts_with(images["uri"], f"{source}/").to_numpy()
    if "previous_uris" in images.column_names and not is_in_scope.all():
        previous_uris = pc.list_flatten(images["previous_uris"])
        image_indices = pc.list_parent_indices(images["previous_uris"]).to_numpy()
        for source in sources:
            is_in_source = pc.starts_with(previous_uris, f"{split_source_name(source)[1]}/").to_numpy()
            is_in_scope[image_indices[is_in_source]] = True
    return is_in_scope


def _match_subset(file: MetadataFile, images: pa.Table, is_included: np.ndarray, allow_relocation: bool) -> RowMatches:
    subset = images if is_included.all() else images.filter(is_included)
    matches = match_rows_to_images(get_input_table(file), file.id_column, subset, allow_relocation=allow_relocation)
    return matches._replace(image_indices=np.flatnonzero(is_included)[matches.image_indices])


def _create_no_match_error(file: MetadataFile, images: pa.Table) -> UsageError:
    return UsageError(
        f"The metadata file {file.path} matches no image: its column {file.id_column} starts with "
        f"{file.table[file.id_column][0].as_py()!r}, and the first image is {images['uri'][0]}. "
        "Give each image's name or the end of its path, and select that column with --id-column."
    )


def _describe_unused_rows(ambiguous_ids: list[pa.ChunkedArray], conflict_counts: Counter[str]) -> list[str]:
    notes = []
    if ambiguous_count := sum(map(len, ambiguous_ids)):
        example_id = next(ids[0].as_py() for ids in ambiguous_ids if len(ids))
        notes.append(
            f"Left out {ambiguous_count:,} metadata row(s), such as {example_id!r}, that could mean several files. "
            "Give their paths instead."
        )
    notes += (
        f"The metadata rows of {count:,} image(s) disagree in column {name}, so their value is unknown."
        for name, count in conflict_counts.items()
    )
    return notes


def _add_diameter_in_millimeters(columns: ImageColumns, diameters_px: pa.ChunkedArray) -> ImageColumns:
    """Return `columns` with `diameter_mm`, if they contain a scale and have no column of that name."""
    diameters_mm = np.full(columns.image_count, np.nan)
    scale_columns = [name for name in _SCALE_EXPONENTS if columns.find_column(name)]
    if not scale_columns or columns.find_column("diameter_mm"):
        return columns
    for name in scale_columns:
        scales = columns.get_numbers(name)
        mm_per_pixel = np.where(scales > 0, scales, np.nan) ** _SCALE_EXPONENTS[name]
        diameters_mm = np.where(np.isnan(diameters_mm), diameters_px.to_numpy() * mm_per_pixel, diameters_mm)
    cells = pa.array(diameters_mm.round(4), from_pandas=True).cast(pa.large_string())
    return ImageColumns(columns.cells | {"diameter_mm": cells}, columns.image_count)
