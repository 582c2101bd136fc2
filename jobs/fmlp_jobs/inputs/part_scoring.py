"""Scoring of one part of the features table, with its metadata and the model's training set."""

import hashlib
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.model.ensemble import Model
from fmlp_jobs.inputs.column_names import GROUP_COLUMNS
from fmlp_jobs.inputs.groups import GROUP_FEATURE_COLUMNS
from fmlp_jobs.inputs.lesions import LesionReader, find_training_overlap
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.features import FEATURES_SCHEMA
from fmlp_jobs.tables.metadata import has_stored_metadata
from fmlp_jobs.tables.model_compatibility import find_unscorable_rows
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.partitioned import PART_INDEX_COLUMN, PartitionedTable
from fmlp_jobs.tables.predictions import PartSummary, build_predictions_part, list_input_columns, score_rows
from fmlp_jobs.tables.row_status import RowStatus
from fmlp_jobs.tables.training_record import TrainingRecord

_PREDICTIONS_LAYOUT_VERSION = 2  # increment it to rewrite all stored predictions


class PartScorer:
    """Builds the parts of a predictions table.

    Args:
        model: The model that predicts.
        origin: How `model` was selected.
        record: The training record of `model`; None for the shipped model.
        output_directory: The job's OUT.
        features: The features table.
    """

    def __init__(
        self,
        model: Model,
        origin: ModelOrigin,
        record: TrainingRecord | None,
        output_directory: Location,
        features: PartitionedTable,
    ) -> None:
        self._model, self._origin, self._record, self._features = model, origin, record, features
        self._output_directory = output_directory

    def compute_cache_key(self, part_index: int) -> str:
        """Return a string that changes with any input of the part's predictions."""
        digest = hashlib.sha256()
        if metadata := self._metadata_by_part.get(part_index):
            for name in metadata.column_names:
                values = metadata[name].cast(pa.string()).combine_chunks()
                joined_values = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "\n")[0]
                digest.update(joined_values.as_buffer())
        return f"{self._model_key} {self._features.versions.get(part_index)} {digest.hexdigest()[:16]}"

    def score_part(self, part_index: int) -> tuple[pa.Table, PartSummary]:
        """Return one part's predictions, which are empty if its features no longer exist, and their summary."""
        model, rows = self._model, FEATURES_SCHEMA.empty_table()
        if part_index in self._features.versions:
            link_columns = GROUP_FEATURE_COLUMNS if self._training_lesions else ()
            columns = {"image_id", "uri", "status", "measure_version", *list_input_columns(model), *link_columns}
            rows = self._features.read_part(part_index, sorted(columns))
        rows = rows.filter(pc.equal(rows["status"], RowStatus.OK))
        metadata = self._metadata_by_part.get(part_index)
        metadata_values = {
            name: metadata[f"input {name}"].to_numpy() if metadata else np.empty(0)
            for name in model.card.metadata_columns
        }
        scores = score_rows(model, rows, metadata_values, find_unscorable_rows(model.card, self._origin, rows))
        is_in_training_set = None
        if self._training_lesions:
            if metadata:
                for name in GROUP_COLUMNS:
                    rows = rows.append_column(name, metadata[name])
            is_in_training_set = find_training_overlap(rows, self._training_lesions)
        return build_predictions_part(model, rows, scores, is_in_training_set, self.compute_cache_key(part_index))

    @cached_property
    def _model_key(self) -> str:
        model_hash = hashlib.sha256(b"".join(self._model.to_files().values())).hexdigest()
        has_training_set = bool(self._record and self._record.has_lesions())
        return f"{_PREDICTIONS_LAYOUT_VERSION} {model_hash} {self._origin is ModelOrigin.PINNED} {has_training_set}"

    @cached_property
    def _training_lesions(self) -> pa.Table | None:
        return self._record.read_lesions() if self._record else None

    @cached_property
    def _metadata_by_part(self) -> dict[int, pa.Table]:
        """The group ids and the model's metadata inputs of the `ok` rows of each part; empty if none is needed."""
        input_names = self._model.card.metadata_columns
        if not input_names and not (self._record and has_stored_metadata(self._output_directory)):
            return {}
        reader = LesionReader(self._output_directory)
        columns, settings = reader.metadata.columns, self._record.read_settings() if self._record else None
        table = columns.get_attributes(settings.group_column if settings else None).select(list(GROUP_COLUMNS))
        for name in input_names:
            table = table.append_column(f"input {name}", pa.array(columns.get_numbers(name)))
        table, part_indices = table.filter(reader.is_ok), reader.images[PART_INDEX_COLUMN].to_numpy()[reader.is_ok]
        distinct_indices, offsets, lengths = np.unique(part_indices, return_index=True, return_counts=True)
        return {
            int(part_index): table.slice(offset, length)
            for part_index, offset, length in zip(distinct_indices, offsets, lengths, strict=True)
        }
