"""The join of the features table to every target's scores and labels, and to the metadata."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config import ExportConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import ATTRIBUTE_COLUMNS
from fmlp_jobs.inputs.columns import ImageColumns, MatchedRows, align_rows, infer_column_type
from fmlp_jobs.inputs.matching import match_rows_to_images
from fmlp_jobs.inputs.metadata import load_metadata, scan_images
from fmlp_jobs.inputs.table_reader import InputTable
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.features import FEATURES_SCHEMA, open_features_table
from fmlp_jobs.tables.models import BORDER_TARGET, Target, list_targets
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN, PartitionedTable
from fmlp_jobs.tables.predictions import open_predictions_table, read_part_summaries
from fmlp_jobs.tables.row_status import RowStatus

_KEY_COLUMNS = ("image_id", "uri")
_BOOKKEEPING_COLUMNS = ("fingerprint", "retry", "run")
_FEATURE_FIELDS = [
    field.remove_metadata()
    for field in FEATURES_SCHEMA
    if not (pa.types.is_nested(field.type) or field.type == pa.binary() or field.name in _BOOKKEEPING_COLUMNS)
]


class _Predictions(NamedTuple):
    table: PartitionedTable
    fields: list[pa.Field]  # without the key columns
    prefix: str  # prepended to the exported column names
    target_name: str


class JoinedTable:
    """One row for each row of the features table. Only labels and metadata are held in memory, not measures or scores.

    Attributes:
        schema: The features, then each target's predictions, then labels and metadata.
        row_count: The number of rows when the table was opened.
        warnings: Messages about unmatched metadata rows and outdated scores.

    Raises:
        UsageError: If there are no features, or a file of `config.metadata` is invalid.
    """

    def __init__(self, output_directory: Location, config: ExportConfig) -> None:
        self._features = open_features_table(output_directory)
        all_images = scan_images(self._features)
        if all_images is None:
            raise UsageError(
                f"{output_directory} has no features. Create them with: fmlp extract SOURCE {output_directory}"
            )
        self.row_count = len(all_images)
        images = all_images.filter(pc.not_equal(all_images["status"], RowStatus.MISSING))
        self._uris, self._part_indices = images["uri"], images[PART_INDEX_COLUMN].to_numpy()

        targets = list_targets(output_directory)
        self._predictions = list(filter(None, map(_open_predictions, targets)))
        fields = _FEATURE_FIELDS + [
            field.with_name(predictions.prefix + field.name)
            for predictions in self._predictions
            for field in predictions.fields
        ]
        metadata = load_metadata(output_directory, images, config)
        self.warnings = metadata.notes + [
            f"The features have changed since {predictions.target_name} was scored. Update the scores with: "
            f"fmlp predict {output_directory} --target {predictions.target_name}"
            for predictions in self._predictions
            if _is_outdated(predictions.table, self._features)
        ]
        self._annotations = _collect_annotations(targets, metadata.columns, images, {field.name for field in fields})
        fields += (pa.field(name, cells.type) for name, cells in self._annotations.items())
        self.schema = pa.schema(
            field.with_type(pa.string()) if field.type == pa.large_string() else field for field in fields
        )

    def iter_parts(self) -> Iterator[pa.Table]:
        """Yield the rows of each part of the features table. They are joined by `uri`, as a run may replace parts."""
        for part_index, rows in self._features.iter_parts([field.name for field in _FEATURE_FIELDS]):
            columns = _select_fields(rows, _FEATURE_FIELDS).columns
            for predictions in self._predictions:
                scores = pa.table({"uri": pa.array([], pa.string())})
                if part_index in predictions.table.versions:
                    scores = predictions.table.read_part(part_index)
                score_indices = pc.index_in(rows["uri"], scores["uri"])
                columns += _select_fields(scores, predictions.fields).take(score_indices).columns
            start, end = self._part_indices.searchsorted([part_index, part_index + 1])
            image_indices = pc.index_in(rows["uri"], self._uris[start:end])
            columns += (cells[start:end].take(image_indices) for cells in self._annotations.values())
            yield pa.table(columns, names=self.schema.names).cast(self.schema)


def _get_prefix(target: Target) -> str:
    return f"{target.name}_" if target.name else ""


def _open_predictions(target: Target) -> _Predictions | None:
    table = open_predictions_table(target)
    if not table.versions:
        return None
    schema = table.read_part(min(table.versions)).schema
    fields = [field for field in schema if field.name not in _KEY_COLUMNS]
    return _Predictions(table, fields, _get_prefix(target), target.name or BORDER_TARGET)


def _is_outdated(predictions: PartitionedTable, features: PartitionedTable) -> bool:
    """Return True unless each predictions part's cache key contains the version of its features part."""
    summaries = read_part_summaries(predictions)
    return any(
        index not in summaries or version not in summaries[index].source for index, version in features.versions.items()
    )


def _select_fields(rows: pa.Table, fields: list[pa.Field]) -> pa.Table:
    """Return the `fields` of `rows`. A field that a part of an earlier release lacks is filled with nulls."""
    return pa.table(
        {
            field.name: rows[field.name] if field.name in rows.column_names else pa.nulls(len(rows), field.type)
            for field in fields
        }
    )


def _collect_annotations(
    targets: list[Target], metadata: ImageColumns, images: pa.Table, reserved_names: set[str]
) -> dict[str, pa.Array]:
    """Return each target's labels and out-of-bag scores, then the metadata, aligned with `images`."""
    annotations = {}
    attributes = ImageColumns({}, len(images))
    for target in targets:
        if (labels := target.read_labels()) is not None:
            columns = _align_stored_rows(labels, images)
            annotations[f"{_get_prefix(target)}true_label"] = infer_column_type("label", columns.cells["label"])
            attributes = attributes.complete_from(columns)
        if (heldout_scores := target.read_heldout_scores()) is not None:
            class_columns = [
                field.name
                for field in heldout_scores.schema
                if field.name.startswith("p_") and field.type == pa.float64()
            ]
            columns = _align_stored_rows(heldout_scores.select([*_KEY_COLUMNS, *(class_columns or ["p"])]), images)
            for name, cells in columns.cells.items():
                scores = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
                annotations[f"{_get_prefix(target)}{name}_heldout"] = scores

    label_attributes = {
        name: attributes.cells[column]
        for name in ATTRIBUTE_COLUMNS
        if (column := attributes.find_column(name))
        and not metadata.find_column(name)
        and pc.max(attributes.cells[column]).as_py()
    }
    for name, cells in (label_attributes | metadata.cells).items():
        if name not in _KEY_COLUMNS:
            unique_name = name
            while unique_name in reserved_names or unique_name in annotations:
                unique_name = f"metadata_{unique_name}"
            annotations[unique_name] = infer_column_type(name, cells)
    return annotations


def _align_stored_rows(rows: pa.Table, images: pa.Table) -> ImageColumns:
    """Return the columns of the stored training `rows` as strings aligned with `images`, whose URIs may differ."""
    cells = pa.table({name: rows[name].cast(pa.string()).fill_null("") for name in rows.column_names})
    matches = match_rows_to_images(InputTable("stored labels", cells), "image_id", images)
    value_cells = cells.drop_columns([name for name in (*_KEY_COLUMNS, "content_hash") if name in cells.column_names])
    return align_rows([MatchedRows(value_cells, matches.row_indices, matches.image_indices)], len(images))[0]
