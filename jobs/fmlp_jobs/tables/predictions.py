"""The `predictions/` table and its summary, `reports/scoring.json`.

Each part holds the scores of the `ok` rows of the features part with the same index.
"""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from fmlp_core.model.card import ModelCard
from fmlp_core.model.ensemble import Model, Scores
from fmlp_core.model.inputs import EMBEDDING
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage.formats import read_document, serialize_json
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.partitioned import PartitionedTable

_SCORING_FILE = "scoring.json"
_PART_SUMMARY_KEY = b"fmlp.scored"


class ScoringSummary(BaseModel, frozen=True):
    """The schema of `reports/scoring.json`. Field names and their order are the stored format.

    Attributes:
        model: The card of the model that computed the predictions.
        origin: How that model was selected.
        notices: Warnings about differences between the features and the model's training data.
        lesions: Number of rows in the predictions table.
        positive: Number of lesions that are classified as positive; None with more than two classes.
        uncertain: Number of lesions whose probability interval contains the threshold.
        rewritten_by: Id of the last run that changed the table or this summary.
        unscored: Number of lesions that have no score.
        class_counts: Number of lesions by predicted class; empty in a summary of release 0.1.0.
    """

    model: ModelCard
    origin: ModelOrigin
    notices: list[str]
    lesions: int
    positive: int | None
    uncertain: int
    rewritten_by: str
    unscored: int = 0
    class_counts: dict[str, int] = {}


class PartSummary(BaseModel, frozen=True):
    """The counts of `ScoringSummary` for one part, stored in its Parquet metadata so that no rows need to be read.

    `source` is the part's cache key.
    """

    source: str
    lesions: int
    uncertain: int
    class_counts: dict[str, int] = {}


def open_predictions_table(target: Target) -> PartitionedTable:
    """Return the predictions table of `target`, which may have no parts yet."""
    prefix = f"targets/{target.name}/" if target.name else ""
    return PartitionedTable(target.output_directory, f"{prefix}predictions")


def read_scoring_summary(target: Target) -> ScoringSummary | None:
    """Return the summary of the predictions of `target`, or None if there are none."""
    return read_document(target.reports_directory / _SCORING_FILE, ScoringSummary)


def write_scoring_summary(target: Target, summary: ScoringSummary) -> None:
    """Replace the summary of the predictions of `target`."""
    (target.reports_directory / _SCORING_FILE).write(serialize_json(summary))


def read_part_summaries(predictions: PartitionedTable) -> dict[int, PartSummary]:
    """Return the part summaries by part index, omitting parts without a summary."""
    return {
        part_index: PartSummary.model_validate_json(part.schema.metadata[_PART_SUMMARY_KEY])
        for part_index, part in predictions.iter_parts(columns=[])
        if _PART_SUMMARY_KEY in part.schema.metadata
    }


def list_input_columns(model: Model) -> list[str]:
    """Return the columns of the features table that `score_rows` reads."""
    names = [name for name in model.features if name not in model.card.metadata_columns]
    return [*names, "encoder"] if EMBEDDING in names else names


def score_rows(
    model: Model,
    rows: pa.Table,
    metadata_values: Mapping[str, np.ndarray] | None = None,
    is_unscorable: np.ndarray | None = None,
) -> Scores:
    """Return the scores of `rows` of the features table.

    Args:
        model: The model.
        rows: The rows. A column of `list_input_columns(model)` that they lack counts as null.
        metadata_values: The rows' values of the model's metadata columns.
        is_unscorable: True for each row that must get no score.

    Raises:
        UsageError: If `metadata_values` lacks one of the model's metadata columns.
    """
    columns = dict(metadata_values or {})
    if absent_names := [name for name in model.card.metadata_columns if name not in columns]:
        raise UsageError(f"Model {model.version} requires the metadata column {absent_names[0]}. Use fmlp predict.")
    for name in list_input_columns(model):
        columns[name] = rows[name].to_numpy() if name in rows.column_names else np.full(len(rows), None)
    if is_unscorable is not None and is_unscorable.any():
        columns = {name: np.where(is_unscorable, np.array(None), values) for name, values in columns.items()}
    return model.predict(columns)


def build_predictions_part(
    model: Model, rows: pa.Table, scores: Scores, is_in_training_set: np.ndarray | None, cache_key: str
) -> tuple[pa.Table, PartSummary]:
    """Return the predictions part for `rows` of the features table, and the summary in its metadata.

    `is_in_training_set` is None if the model's training set is unknown.
    """
    class_sizes = np.bincount(scores.class_index[scores.has_score], minlength=len(model.classes)).tolist()
    summary = PartSummary(
        source=cache_key,
        lesions=len(rows),
        uncertain=int(scores.is_uncertain.sum()),
        class_counts=dict(zip(model.classes, class_sizes, strict=True)),
    )
    probabilities = scores.class_probabilities.T if model.card.is_multiclass else [scores.probability]
    score_columns = {
        **dict(zip(model.card.score_columns, probabilities, strict=True)),
        "p_lower": scores.lower,
        "p_upper": scores.upper,
        "label": np.array(model.classes)[scores.class_index],
        "uncertain": scores.is_uncertain,
    }
    columns = {
        "image_id": rows["image_id"],
        "uri": rows["uri"],
        **{name: pa.array(values, mask=~scores.has_score) for name, values in score_columns.items()},
        "model": pa.repeat(model.version, len(rows)),
        "in_training_set": pa.nulls(len(rows), pa.bool_()) if is_in_training_set is None else is_in_training_set,
    }
    return pa.table(columns, metadata={_PART_SUMMARY_KEY: json.dumps(summary.model_dump())}), summary
