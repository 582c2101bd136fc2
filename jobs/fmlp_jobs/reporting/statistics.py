"""Report statistics, computed in one pass over `features/` and `predictions/`.

Only numeric columns are kept in memory. The names and masks of the few displayed lesions are read again by address.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from fmlp_core.model.card import ModelCard
from fmlp_jobs.reporting.headline import ModelResults
from fmlp_jobs.tables.features import FLAG_FIELDS, count_error_kinds, count_values, resolve_moved_uris
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.partitioned import PartitionedTable
from fmlp_jobs.tables.predictions import ScoringSummary, open_predictions_table
from fmlp_jobs.tables.row_status import RowStatus

_MAX_EXAMPLES_PER_REASON = 3
_FLAG_NAMES = tuple(flag.name for flag in FLAG_FIELDS)
_COUNTED_COLUMNS = ("segmenter", "measure_version", "unmeasured")
_FEATURE_COLUMNS = ("uri", "status", "error", "run", "mask_quality", *_COUNTED_COLUMNS, *_FLAG_NAMES)
# Attributes of `LesionColumns` that are joined from other tables.
_PREDICTION_ATTRIBUTES = ("probability", "lower", "upper", "predicted_class", "is_uncertain", "has_prediction_row")
_HELDOUT_ATTRIBUTES = ("true_class", "heldout_probability", "heldout_class")
_DEMO_URI_FRAGMENT = "/generated/images/generated_"  # `fmlp demo` writes its images under this name


@dataclass(frozen=True)
class LesionColumns:
    """Arrays with one element for each `ok` row of the feature table.

    Unknown values are NaN, so a class index is a float. With two classes, 1 is the positive one.

    Attributes:
        part_index: Index of the part that contains the row.
        row_index: Index of the row within that part.
        is_newest: True if the row was processed by the most recent run that processed any `ok` row.
        measures: Values by measure name.
        flags: Booleans by flag name.
        mask_quality: The predicted Jaccard index of the mask.
        has_prediction_row: True if `predictions/` has an up-to-date row, whose score may be null.
        probability: Predicted probability of the positive class or, with more classes, of the predicted one.
        lower: Lower limit of that probability's interval.
        upper: Upper limit of that probability's interval.
        predicted_class: The class in `predictions/`.
        is_uncertain: True if `predictions/` marks the lesion as uncertain.
        true_class: The label in the last training.
        heldout_probability: Out-of-bag or test probability in the last training, defined like `probability`.
        heldout_class: Out-of-bag or test class in the last training.
    """

    part_index: np.ndarray
    row_index: np.ndarray
    is_newest: np.ndarray
    measures: dict[str, np.ndarray]
    flags: dict[str, np.ndarray]
    mask_quality: np.ndarray
    has_prediction_row: np.ndarray
    probability: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    predicted_class: np.ndarray
    is_uncertain: np.ndarray
    true_class: np.ndarray
    heldout_probability: np.ndarray
    heldout_class: np.ndarray

    @property
    def count(self) -> int:
        return len(self.row_index)

    @property
    def scored_count(self) -> int:
        return int((~np.isnan(self.probability)).sum())

    @property
    def pending_count(self) -> int:
        """The number of lesions that were processed after the last scoring run."""
        return int((~self.has_prediction_row).sum())

    @property
    def uncertain_count(self) -> int:
        return int(self.is_uncertain.sum())

    @property
    def median_mask_quality(self) -> float | None:
        known_values = self.mask_quality[~np.isnan(self.mask_quality)]
        return float(np.median(known_values)) if len(known_values) else None

    def count_predictions(self, class_index: int, is_uncertain: bool) -> int:
        """Return the number of lesions with the predicted class `class_index` and the given `is_uncertain`."""
        return int(((self.predicted_class == class_index) & (self.is_uncertain == is_uncertain)).sum())


class FailedFile(NamedTuple):
    """A row whose status is not `ok`."""

    uri: str
    status: str
    error: str | None


@dataclass
class FailureStatistics:
    """Counts and examples of the rows that are not `ok`, by reason: the error kind, or else the status."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[FailedFile]] = field(default_factory=lambda: defaultdict(list))

    def add_part(self, part: pa.Table) -> None:
        """Add the failed rows of one part of the feature table."""
        failed_rows = part.select(FailedFile._fields).filter(pc.not_equal(part["status"], RowStatus.OK))
        is_error = pc.equal(failed_rows["status"], RowStatus.ERROR)
        part_counts = count_error_kinds(failed_rows) + count_values(failed_rows["status"].filter(pc.invert(is_error)))
        self.counts += part_counts
        descriptions = pc.if_else(is_error, failed_rows["error"], failed_rows["status"])
        for reason in part_counts:
            if remaining_count := _MAX_EXAMPLES_PER_REASON - len(self.examples[reason]):
                example_rows = failed_rows.filter(pc.starts_with(descriptions, reason))[:remaining_count]
                self.examples[reason] += [FailedFile(**row) for row in example_rows.to_pylist()]


@dataclass(frozen=True)
class ReportStatistics:
    """All values that the report derives from the tables.

    Attributes:
        status_counts: Number of rows by status.
        generated_count: Number of rows whose image `fmlp demo` generated.
        lesions: Numeric columns of the `ok` rows.
        failures: Summary of the other rows.
        value_counts: Counts of `ok` rows by value, for the columns `segmenter`, `measure_version` and `unmeasured`.
        newest_run_id: Id of the most recent run that processed an `ok` row; empty if there is no such row.
    """

    status_counts: Counter[str]
    generated_count: int
    lesions: LesionColumns
    failures: FailureStatistics
    value_counts: dict[str, Counter[str]]
    newest_run_id: str


def compute_report_statistics(
    features: PartitionedTable, target: Target, results: ModelResults, measure_names: Sequence[str]
) -> ReportStatistics:
    """Join the feature table with the predictions and held-out scores of `target`, one part at a time.

    Args:
        features: The feature table.
        target: The target whose predictions and held-out scores to read.
        results: The target's summaries.
        measure_names: The measures to read.
    """
    predictions = open_predictions_table(target)
    heldout_scores = _read_heldout_scores(target, results.training.classes, features) if results.training else None
    status_counts, generated_count, failures = Counter[str](), 0, FailureStatistics()
    value_counts = {name: Counter[str]() for name in _COUNTED_COLUMNS}
    chunks: dict[str, list[np.ndarray]] = defaultdict(list)
    newest_run_ids = []  # one for each part; run ids sort by start time

    for part_index, part in features.iter_parts([*_FEATURE_COLUMNS, *measure_names]):
        status_counts += count_values(part["status"])
        generated_count += count_generated_images(part["uri"])
        failures.add_part(part)
        row_indices = np.flatnonzero(pc.equal(part["status"], RowStatus.OK).to_numpy())
        ok_rows = part if len(row_indices) == len(part) else part.take(row_indices)
        for name in _COUNTED_COLUMNS:
            value_counts[name] += count_values(ok_rows[name])
        newest_run_ids.append(pc.max(ok_rows["run"]).as_py() or "")
        part_columns = {
            "part_index": np.full(len(ok_rows), part_index, np.int32),
            "row_index": row_indices.astype(np.int32),
            "is_newest": pc.equal(ok_rows["run"], newest_run_ids[-1]).fill_null(False).to_numpy(),
            **{name: get_float_column(ok_rows, name) for name in (*measure_names, "mask_quality")},
            **{name: get_float_column(ok_rows, name) == 1 for name in _FLAG_NAMES},
            **_join_predictions(ok_rows, predictions, part_index, results.scoring),
            **_join_on_uri(ok_rows["uri"], heldout_scores, _HELDOUT_ATTRIBUTES),
        }
        for name, values in part_columns.items():
            chunks[name].append(values)

    newest_run_id = max(newest_run_ids, default="")
    chunks["is_newest"] = [
        is_newest_in_part & (run_id == newest_run_id)
        for is_newest_in_part, run_id in zip(chunks["is_newest"], newest_run_ids, strict=True)
    ]
    lesions = _concatenate_chunks(chunks, measure_names)
    return ReportStatistics(status_counts, generated_count, lesions, failures, value_counts, newest_run_id)


def get_float_column(table: pa.Table, name: str) -> np.ndarray:
    """Return column `name` as float32, with NaN for null. A column that the table predates is all NaN."""
    column = table[name] if name in table.column_names else pa.nulls(len(table))
    return column.cast(pa.float32()).to_numpy(zero_copy_only=False)


def _read_heldout_scores(target: Target, class_names: Sequence[str], features: PartitionedTable) -> pa.Table | None:
    """Return the columns `uri` and `_HELDOUT_ATTRIBUTES` of the last training's lesions."""
    scores = target.read_heldout_scores()
    if scores is None:
        return None
    if len(class_names) == 2:
        true_class, heldout_class = scores["positive"], scores["predicted"]
    else:
        true_class, heldout_class = (
            pc.index_in(scores[name], pa.array(class_names)) for name in ("label", "predicted_label")
        )
    uris = resolve_moved_uris(scores["uri"], features)
    return pa.table([uris, true_class, scores["p"], heldout_class], names=["uri", *_HELDOUT_ATTRIBUTES])


def _join_predictions(
    ok_rows: pa.Table, predictions: PartitionedTable, part_index: int, scoring: ScoringSummary | None
) -> dict[str, np.ndarray]:
    """Return the `_PREDICTION_ATTRIBUTES` of the `ok_rows` of part `part_index`."""
    uris, scores = ok_rows["uri"], None
    if scoring and part_index in predictions.versions:
        scores = _read_scores(predictions, part_index, scoring.model)
        # The stored prediction of a row that was processed again after the last scoring run is stale.
        is_up_to_date = pc.less_equal(ok_rows["run"].fill_null(""), scoring.rewritten_by)
        uris = pc.if_else(is_up_to_date, uris, None)
    columns = _join_on_uri(uris, scores, _PREDICTION_ATTRIBUTES)
    return columns | {name: columns[name] == 1 for name in ("is_uncertain", "has_prediction_row")}


def _read_scores(predictions: PartitionedTable, part_index: int, card: ModelCard) -> pa.Table | None:
    """Return `uri` and the `_PREDICTION_ATTRIBUTES` of one part, or None if the model of `card` did not score it."""
    column_names = ["uri", "model", "label", "p_lower", "p_upper", "uncertain", *card.score_columns]
    part = predictions.read_part(part_index, column_names)
    if not len(part) or part["model"][0].as_py() != card.version:  # an interrupted run has left another model's part
        return None
    return pa.table(
        {
            "uri": part["uri"],
            "probability": np.max([get_float_column(part, name) for name in card.score_columns], axis=0),
            "lower": part["p_lower"],
            "upper": part["p_upper"],
            "predicted_class": pc.index_in(part["label"], pa.array(card.classes, part["label"].type)),
            "is_uncertain": part["uncertain"],
            "has_prediction_row": np.ones(len(part), bool),
        }
    )


def _join_on_uri(uris: pa.ChunkedArray, table: pa.Table | None, column_names: Sequence[str]) -> dict[str, np.ndarray]:
    """Left-join the `column_names` of `table` to `uris`, with NaN for unmatched rows."""
    if table is None:
        return {name: np.full(len(uris), np.nan, np.float32) for name in column_names}
    if not uris.equals(table_uris := table["uri"].cast(uris.type)):  # up-to-date predictions have the same rows
        table = table.select(column_names).take(pc.index_in(uris, table_uris))
    return {name: get_float_column(table, name) for name in column_names}


def _concatenate_chunks(chunks: dict[str, list[np.ndarray]], measure_names: Sequence[str]) -> LesionColumns:
    """Concatenate each column's chunks, and remove them from `chunks` to limit peak memory."""

    def pop_column(name: str, dtype: DTypeLike = np.float32) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *chunks.pop(name, [])])

    return LesionColumns(
        part_index=pop_column("part_index", np.int32),
        row_index=pop_column("row_index", np.int32),
        is_newest=pop_column("is_newest", bool),
        measures={name: pop_column(name) for name in measure_names},
        flags={name: pop_column(name, bool) for name in _FLAG_NAMES},
        mask_quality=pop_column("mask_quality"),
        has_prediction_row=pop_column("has_prediction_row", bool),
        probability=pop_column("probability"),
        lower=pop_column("lower"),
        upper=pop_column("upper"),
        predicted_class=pop_column("predicted_class"),
        is_uncertain=pop_column("is_uncertain", bool),
        true_class=pop_column("true_class"),
        heldout_probability=pop_column("heldout_probability"),
        heldout_class=pop_column("heldout_class"),
    )


def count_generated_images(uris: pa.ChunkedArray) -> int:
    """Return the number of `uris` whose image `fmlp demo` generated."""
    return pc.sum(pc.match_substring(uris, _DEMO_URI_FRAGMENT), min_count=0).as_py()
