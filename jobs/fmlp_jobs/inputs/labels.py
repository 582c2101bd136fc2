"""Reading of label files, and matching of their rows to images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import GROUP_COLUMNS, SPLIT_GROUP_COLUMN
from fmlp_jobs.inputs.columns import ImageColumns, MatchedRows, align_rows, fill_blanks
from fmlp_jobs.inputs.image_ids import find_id_column
from fmlp_jobs.inputs.label_classes import BAD_MASK_CODE, BAD_MASK_LABEL, BLANK_CODE, LabelClasses, infer_label_classes
from fmlp_jobs.inputs.label_column import LabelColumn, read_label_column
from fmlp_jobs.inputs.matching import RowMatches, match_rows_to_images
from fmlp_jobs.inputs.metadata import Metadata, get_input_table, require_id_column
from fmlp_jobs.inputs.table_reader import read_input_table

# The value of the `selection` column for a lesion that was chosen by uncertainty sampling, not at random.
INFORMATIVE_SELECTION = "informative"

_TOTAL_ROW_IDS = ("total", "totals", "grand total", "sum", "")  # ids of a totals row, whose value is not a label
_MAX_CONFLICT_EXAMPLES = 3


@dataclass(frozen=True)
class Labels:
    """Label files, matched to a table of images.

    Attributes:
        classes: The label column and its classes.
        matched_rows: One row for each labeled image, ordered by `image_index`. `class_index` is its index in
            `classes.names`, `positive` is True for class 1, and `label_row` is equal for copies that share a row.
            The other columns are those of `ImageColumns.get_attributes`.
        columns: Every column of the label files, completed from the metadata, aligned with `matched_rows`.
        normalized_rows: Every row that has a label, once for each of its images or once if it has none, as a label
            file with canonical names and values.
        annotated_rows: The same rows, with the files' own columns as written in place of the attributes.
        ambiguous_class_indices: The class index of each row that matches several different images.
        id_columns: The names of the columns that were read as image ids.
        group_columns: The names of the columns that were read as patient, lesion or group ids.
        row_count: The number of data rows in the files.
        excluded_counts: The number of rows that are `unmatched`, `ambiguous`, `blank` or `bad_mask`.
        notes: Messages for the run's summary that state how the files were interpreted.
    """

    classes: LabelClasses
    matched_rows: pa.Table
    columns: ImageColumns
    normalized_rows: pa.Table
    annotated_rows: pa.Table
    ambiguous_class_indices: np.ndarray
    id_columns: list[str]
    group_columns: list[str]
    row_count: int
    excluded_counts: dict[str, int]
    notes: list[str]


class _LabelFile(NamedTuple):
    id_column: str
    label_column: LabelColumn
    matches: RowMatches


def read_labels(
    config: LabelOptions, images: pa.Table, missing_images: pa.Table | None = None, metadata: Metadata | None = None
) -> Labels:
    """Read the files `config.labels` and match their rows to `images`.

    Args:
        config: The files' paths, and the options that select their columns and classes.
        images: The `MATCH_COLUMNS` of all images that exist.
        missing_images: The `uri` and `content_hash` of files that no longer exist. The label of such a file is
            transferred to an image with the same id only if the content is identical.
        metadata: The metadata of `images`, which fills the blank cells of the label files.

    Raises:
        UsageError: If a file is invalid or matches no image, or an image has conflicting labels.
    """
    files = _read_label_files(config, images, missing_images, metadata)
    classes = infer_label_classes([file.label_column for file in files], config)
    cells, raw_ids, matches = _concatenate_files(files)
    has_class = classes.codes >= 0
    is_labeled_pair = has_class[matches.row_indices]
    pair_row_indices, pair_image_indices = matches.row_indices[is_labeled_pair], matches.image_indices[is_labeled_pair]
    _require_consistent_labels(classes.codes[pair_row_indices], pair_image_indices, images, config)

    # For each image, use its first row whose `selection` is not INFORMATIVE_SELECTION, or else its first row.
    row_attributes = ImageColumns.from_table(cells).get_attributes(config.group_column)
    is_informative = pc.equal(row_attributes["selection"], INFORMATIVE_SELECTION).to_numpy()
    pair_order = np.argsort(is_informative[pair_row_indices], kind="stable")
    image_indices, first_pair_indices = np.unique(pair_image_indices[pair_order], return_index=True)
    label_row_indices = pair_row_indices[pair_order[first_pair_indices]]

    file_rows = MatchedRows(cells, pair_row_indices, image_indices.searchsorted(pair_image_indices))
    columns, _ = align_rows([file_rows], len(image_indices))
    if metadata:
        columns = columns.complete_from(metadata.columns.take(image_indices))
    if config.group_column:
        columns.require_column(config.group_column)
    attributes = _complete_attributes(
        row_attributes.take(label_row_indices), columns.get_attributes(config.group_column)
    )
    class_indices = classes.codes[label_row_indices]
    label_cells = {"class_index": class_indices, "positive": class_indices == 1, "label_row": label_row_indices}

    exclusions = {
        "unmatched": (has_class & ~matches.is_matched & ~matches.is_ambiguous, "match no image"),
        "ambiguous": (has_class & matches.is_ambiguous, "could mean several files (a path or uri column says which)"),
        "blank": (classes.codes == BLANK_CODE, "are blank or indeterminate"),
        "bad_mask": (classes.codes == BAD_MASK_CODE, "mark a bad mask"),
    }
    id_columns = list(dict.fromkeys(file.id_column for file in files))
    group_columns = columns.list_group_columns(config.group_column)
    notes = _describe_columns(id_columns, files, group_columns, attributes)
    notes += filter(None, [classes.mapping_note])
    notes += (
        f"Left out {is_excluded.sum():,} label(s), such as {raw_ids[is_excluded.argmax()].as_py()!r}, that {reason}."
        for is_excluded, reason in exclusions.values()
        if is_excluded.any()
    )
    used_row_count = len(np.unique(label_row_indices))
    if duplicate_count := len(np.unique(pair_row_indices)) - used_row_count:
        notes.append(f"{duplicate_count:,} label(s) repeat an earlier one and count once.")
    if copy_count := len(label_row_indices) - used_row_count:
        notes.append(f"{copy_count:,} image(s) take the label of a copy with the same name.")

    output_rows, canonical_cells = _build_canonical_cells(cells, raw_ids, classes, matches, images)
    output_attributes = row_attributes.take(output_rows.row_indices)
    completed_attributes = attributes.take(pc.index_in(output_rows.image_indices, pa.array(image_indices)))
    normalized_attributes = _complete_attributes(output_attributes, completed_attributes)
    interpreted_columns = {name for file in files for name in (file.id_column, *file.label_column.source_columns)}
    annotations = {
        name: cells[name].take(output_rows.row_indices)
        for name in cells.column_names
        if name not in {*interpreted_columns, *canonical_cells, "selection"}
    }
    return Labels(
        classes=classes,
        matched_rows=pa.table({"image_index": image_indices} | label_cells | _get_cells(attributes)),
        columns=columns,
        normalized_rows=pa.table(
            canonical_cells | _get_cells(normalized_attributes.rename_columns({"group": SPLIT_GROUP_COLUMN}))
        ),
        annotated_rows=pa.table(canonical_cells | {"selection": output_attributes["selection"]} | annotations),
        ambiguous_class_indices=classes.codes[exclusions["ambiguous"][0]],
        id_columns=id_columns,
        group_columns=group_columns,
        row_count=len(cells),
        excluded_counts={name: int(is_excluded.sum()) for name, (is_excluded, _) in exclusions.items()},
        notes=notes + (metadata.notes if metadata else []),
    )


def _read_label_files(
    config: LabelOptions, images: pa.Table, missing_images: pa.Table | None, metadata: Metadata | None
) -> list[_LabelFile]:
    input_tables = [read_input_table(path, "label file", known_ids=images["image_id"]) for path in config.labels]
    require_id_column(config, [*input_tables, *map(get_input_table, metadata.new_files if metadata else [])])
    files = []
    for input_table in input_tables:
        id_column = find_id_column(input_table, images["image_id"], config.id_column)
        matches = match_rows_to_images(input_table, id_column, images, missing_images)
        if not (len(matches.row_indices) or matches.is_ambiguous.any()):
            example = f" (such as {images['image_id'][0]})" if len(images) else ""
            raise UsageError(
                f"The {input_table.description} matches no image: its column {id_column} starts with "
                f"{input_table.table[id_column][0].as_py()!r}. Select the image ids{example} with --id-column."
            )
        label_column = read_label_column(input_table, id_column, config)
        is_total = pc.is_in(pc.utf8_lower(input_table.table[id_column]), pa.array(_TOTAL_ROW_IDS)).to_numpy()
        values = pc.if_else(is_total & ~matches.is_matched, "", label_column.values)
        files.append(_LabelFile(id_column, label_column._replace(values=values), matches))
    return files


def _concatenate_files(files: list[_LabelFile]) -> tuple[pa.Table, pa.ChunkedArray, RowMatches]:
    """Return the cells, the image ids as written, and the matches of `files`, as if they were one file."""
    tables = [file.label_column.input_table.table for file in files]
    row_offsets = np.cumsum([0, *map(len, tables[:-1])])
    matches = RowMatches(
        np.concatenate([file.matches.row_indices + offset for file, offset in zip(files, row_offsets, strict=True)]),
        np.concatenate([file.matches.image_indices for file in files]),
        np.concatenate([file.matches.is_ambiguous for file in files]),
    )
    raw_ids = [chunk for file, table in zip(files, tables, strict=True) for chunk in table[file.id_column].chunks]
    cells = pa.concat_tables(tables, promote_options="default")
    filled_cells = pa.table({name: cells[name].fill_null("") for name in cells.column_names})
    return filled_cells, pa.chunked_array(raw_ids), matches


def _require_consistent_labels(
    class_indices: np.ndarray, image_indices: np.ndarray, images: pa.Table, config: LabelOptions
) -> None:
    class_by_image = np.empty(len(images), class_indices.dtype)
    class_by_image[image_indices] = class_indices
    conflicting_indices = np.unique(image_indices[class_by_image[image_indices] != class_indices])
    if len(conflicting_indices):
        examples = ", ".join(images["image_id"].take(conflicting_indices[:_MAX_CONFLICT_EXAMPLES]).to_pylist())
        raise UsageError(
            f"There are conflicting labels in {' and '.join(config.labels)} for {len(conflicting_indices):,} image(s), "
            f"such as {examples}. Keep one row for each image."
        )


def _get_cells(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _complete_attributes(attributes: pa.Table, fallback: pa.Table) -> pa.Table:
    """Return `attributes`, with blank cells taken from `fallback`. The `selection` column is not filled."""
    return pa.table(
        {
            name: cells if name == "selection" else fill_blanks(cells, fallback[name])
            for name, cells in _get_cells(attributes).items()
        }
    )


def _describe_columns(
    id_columns: list[str], files: list[_LabelFile], group_columns: list[str], attributes: pa.Table
) -> list[str]:
    label_columns = dict.fromkeys(name for file in files for name in file.label_column.source_columns)
    summary = f"Columns: image id {', '.join(id_columns)}; label {', '.join(label_columns)}"
    if not group_columns:
        return [
            f"{summary}; no group.",
            "No patient or lesion id was found, so two photographs of one lesion can be on both sides of a split and "
            "inflate the figures. Supply the ids with --metadata or --group-column.",
        ]
    notes = [f"{summary}; group {', '.join(group_columns)}."]
    is_ungrouped = np.all([pc.equal(attributes[name], "") for name in GROUP_COLUMNS], axis=0)
    if is_ungrouped.any():
        notes.append(f"{is_ungrouped.sum():,} labelled image(s) have no patient, lesion or group id.")
    return notes


class _OutputRows(NamedTuple):
    row_indices: np.ndarray
    image_indices: pa.Array  # null for a row without an image


def _build_canonical_cells(
    cells: pa.Table, raw_ids: pa.ChunkedArray, classes: LabelClasses, matches: RowMatches, images: pa.Table
) -> tuple[_OutputRows, dict[str, pa.ChunkedArray]]:
    """Return the rows that have a label, each once for each of its images, and their canonical columns.

    A row without an image keeps its own id, URI and content hash.
    """
    unmatched_row_indices = np.flatnonzero(~matches.is_matched)
    row_indices = np.concatenate([matches.row_indices, unmatched_row_indices])
    image_indices = np.concatenate([matches.image_indices, np.full(len(unmatched_row_indices), -1)])
    order = np.argsort(row_indices, kind="stable")
    order = order[classes.codes[row_indices[order]] != BLANK_CODE]
    rows = _OutputRows(row_indices[order], pa.array(image_indices[order], mask=image_indices[order] < 0))

    raw_cells = _get_cells(cells) | {"image_id": raw_ids}

    def get_identifiers(name: str) -> pa.ChunkedArray:
        sources = [images[name].take(rows.image_indices).cast(pa.string())] if name in images.column_names else []
        sources += [raw_cells[name].take(rows.row_indices)] if name in raw_cells else []
        return pc.coalesce(*sources, pa.repeat("", len(order)))

    labels = pa.array([BAD_MASK_LABEL, "", *classes.names]).take(classes.codes[rows.row_indices] - BAD_MASK_CODE)
    return rows, {
        "image_id": get_identifiers("image_id"),
        "uri": get_identifiers("uri"),
        "label": labels,
        "content_hash": get_identifiers("content_hash"),
    }
