"""Comparison of a newly trained model with the current one, on the labels of both."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.evaluation.metrics import ScoredLesions
from fmlp_core.evaluation.promotion import PairedScores, check_above_chance, check_not_worse
from fmlp_core.model.ensemble import Model
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.groups import assign_group_ids
from fmlp_jobs.inputs.lesions import LesionReader, find_training_overlap
from fmlp_jobs.tables.model_compatibility import find_mismatched_rows
from fmlp_jobs.tables.model_selection import load_active_model, open_training_record
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.predictions import score_rows


class TrainedModel(NamedTuple):
    """A model, and its `TrainingRecord.read_lesions` table if that is known."""

    model: Model
    lesions: pa.Table | None


def find_reason_not_to_promote(
    target: Target, candidate: TrainedModel, reader: LesionReader, test_hashes: pa.ChunkedArray
) -> str | None:
    """Return why `candidate`, which is not stored yet, must not become the current model; None if it may.

    Args:
        target: The predicted variable.
        candidate: The new model.
        reader: The images of the output directory.
        test_hashes: The `content_hash` of the lesions in a fixed test set, which must not influence the decision.
    """
    current_pointer, version = target.read_current_model(), candidate.model.version
    if current_pointer and current_pointer.version == version:
        return None
    chance_level_reason = check_above_chance(candidate.model.card.auc)
    if current_pointer is None:
        return chance_level_reason
    try:
        model, _ = load_active_model(target)
    except UsageError:  # the current model is damaged or deleted
        return chance_level_reason
    if current_pointer.manual and version in target.list_model_versions():
        return f"fmlp promote has made model {current_pointer.version} current instead."

    record = open_training_record(target, None)
    current = TrainedModel(_rename_negative_class(model, candidate.model), record.read_lesions() if record else None)
    has_same_labels = _get_labels_by_hash(candidate) == _get_labels_by_hash(current)
    if has_same_labels and not _have_same_provenance(candidate, current) and model.features == candidate.model.features:
        return None  # a refit would give the same model
    if chance_level_reason:
        return chance_level_reason
    if has_same_labels and not (current_pointer.manual and _have_same_provenance(candidate, current)):
        return None
    scores = None
    if set(current.model.classes) == set(candidate.model.classes):
        scores = _LabeledRows.collect(reader, candidate, current, test_hashes).score_both(candidate, current)
    label_counts = candidate.model.card.labels.total_count, model.card.labels.total_count
    return check_not_worse(scores, current_pointer.version, label_counts, is_current_manual=current_pointer.manual)


def _rename_negative_class(model: Model, reference: Model) -> Model:
    """Return `model` with the class names of `reference`, if both are binary and have the same positive class.

    The negative class is named after the values in the label file: "nv" if that is the only one, else "not mel".
    """
    if model.card.is_multiclass or model.classes[1:] != reference.classes[1:]:
        return model
    return replace(model, card=model.card.model_copy(update={"classes": reference.classes}))


def _get_labels_by_hash(trained_model: TrainedModel) -> dict[str, str]:
    """Return the class name of each training lesion by its `content_hash`, where known."""
    if trained_model.lesions is None or "class_index" not in trained_model.lesions.column_names:
        return {}
    content_hashes, class_indices = (
        trained_model.lesions[name].to_pylist() for name in ("content_hash", "class_index")
    )
    return {
        content_hash: trained_model.model.classes[index]
        for content_hash, index in zip(content_hashes, class_indices, strict=True)
        if content_hash
    }


def _have_same_provenance(candidate: TrainedModel, current: TrainedModel) -> bool:
    fields = {"segmenters", "measure_versions"}
    return candidate.model.card.model_dump(include=fields) == current.model.card.model_dump(include=fields)


@dataclass(frozen=True)
class _LabeledRows:
    """The lesions that either model has an unbiased label for. Where the labels differ, the candidate's is used."""

    table: pa.Table
    class_indices: np.ndarray
    reader: LesionReader
    image_indices: np.ndarray

    @classmethod
    def collect(
        cls, reader: LesionReader, candidate: TrainedModel, current: TrainedModel, test_hashes: pa.ChunkedArray
    ) -> "_LabeledRows":
        labeled_tables = [
            trained_model.lesions.filter(trained_model.lesions["counted"])
            for trained_model in (candidate, current)
            if trained_model.lesions and "counted" in trained_model.lesions.column_names
        ]
        label_rows = pa.concat_tables(
            [table.drop_columns("probabilities") for table in labeled_tables], promote_options="permissive"
        )
        content_hashes = reader.images["content_hash"]
        label_indices = (
            pc.index_in(content_hashes, label_rows["content_hash"], skip_nulls=True).fill_null(-1).to_numpy()
        )
        is_test = pc.is_in(content_hashes, test_hashes).to_numpy()
        image_indices = np.flatnonzero((label_indices >= 0) & reader.is_ok & ~is_test)
        table = reader.read_lesions(image_indices)
        label_rows = label_rows.take(label_indices[image_indices])
        for name in ("patient", "lesion", "group"):
            table = table.append_column(name, label_rows[name])
        labels_by_hash = _get_labels_by_hash(current) | _get_labels_by_hash(candidate)
        class_indices = [
            candidate.model.classes.index(labels_by_hash[content_hash])
            for content_hash in table["content_hash"].to_pylist()
        ]
        return cls(table, np.array(class_indices, int), reader, image_indices)

    def score_both(self, candidate: TrainedModel, current: TrainedModel) -> PairedScores:
        """Return the scores of the lesions that both models can score without training-set leakage."""
        class_order = [current.model.classes.index(name) for name in candidate.model.classes]
        candidate_probabilities = self._score_without_leakage(candidate)
        current_probabilities = self._score_without_leakage(current)[:, class_order]
        has_both_scores = ~np.isnan(candidate_probabilities + current_probabilities).any(axis=1)
        scored_lesions = ScoredLesions(self.class_indices, candidate_probabilities, assign_group_ids(self.table))
        return PairedScores(scored_lesions.select_rows(has_both_scores), current_probabilities[has_both_scores])

    def _score_without_leakage(self, trained_model: TrainedModel) -> np.ndarray:
        """Return each lesion's class probabilities, which are out of bag for a training lesion.

        They are NaN for any other lesion that overlaps the training set or has incompatible features.
        """
        model, lesions = trained_model
        is_excluded = find_mismatched_rows(model.card, self.table)
        if lesions:
            is_excluded |= find_training_overlap(self.table, lesions)
        metadata = self.reader.metadata.columns.take(self.image_indices)
        metadata_values = {
            name: metadata.get_numbers(name) if metadata.find_column(name) else np.full(len(self.table), np.nan)
            for name in model.card.metadata_columns
        }
        probabilities = score_rows(model, self.table, metadata_values, is_excluded).class_probabilities.copy()
        if lesions and "probabilities" in lesions.column_names:
            lesion_indices = pc.index_in(self.table["content_hash"], lesions["content_hash"])
            stored_scores = pc.list_flatten(lesions["probabilities"].take(lesion_indices.drop_null())).to_numpy()
            probabilities[lesion_indices.is_valid().to_numpy()] = stored_scores.reshape(-1, len(model.classes))
        return probabilities
