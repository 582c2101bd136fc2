"""The training set: the label file joined to the features table."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import FEATURE_SETS
from fmlp_core.evaluation.framing import FRAMING_COLUMNS
from fmlp_core.evaluation.splits import LabeledDataset
from fmlp_core.evaluation.summary import LabelSummary
from fmlp_core.model.inputs import build_input_matrix, is_mostly_null
from fmlp_jobs.config import TrainOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.column_names import find_column
from fmlp_jobs.inputs.groups import count_groups_by_class, find_groups
from fmlp_jobs.inputs.label_classes import LabelClasses
from fmlp_jobs.inputs.labeled_lesions import (
    LabeledLesions,
    read_labeled_lesions,
    select_unbiased_rows,
    summarize_labels,
)
from fmlp_jobs.inputs.labels import Labels
from fmlp_jobs.inputs.lesions import LesionReader
from fmlp_jobs.training.features import FeatureSets, resolve_features
from fmlp_jobs.training.fixed_split import FixedSplit, list_split_columns, resolve_fixed_split
from fmlp_jobs.training.validation import count_classes, require_min_class_size

PAPER_PROTOCOL_MEASURES = ("fractal_dimension_plain", "convexity_plain")
_MAX_LESIONS_TIMES_SEEDS = 10_000_000  # splits.parquet has this many rows for each split ratio


@dataclass(frozen=True)
class TrainingSet:
    """The labeled lesions of an output directory.

    Attributes:
        lesions: The lesions, with their columns from the features table and from the label file.
        dataset: The same rows as arrays, for fitting.
        subgroups: The same rows' subgroup values, by column.
        metadata_columns: The features that are metadata columns.
        test_set_description: The condition that selects the fixed test set; None if the splits are random.
        label_summary: Counts of the used and the excluded labels.
        normalized_labels: The whole label file in canonical form, including rows that are not in `lesions`, with the
            columns that the options name.
    """

    lesions: LabeledLesions
    dataset: LabeledDataset
    subgroups: dict[str, np.ndarray]
    metadata_columns: list[str]
    test_set_description: str | None
    label_summary: LabelSummary
    normalized_labels: pa.Table

    @property
    def classes(self) -> LabelClasses:
        return self.lesions.labels.classes

    @property
    def table(self) -> pa.Table:
        return self.lesions.table

    def list_training_values(self, column: str) -> list:
        """Return the sorted distinct values of a column of `table`, outside the fixed test set and without null."""
        return sorted(pc.unique(self.table[column].filter(self.dataset.is_training)).drop_null().to_pylist())


def build_training_set(config: TrainOptions, reader: LesionReader, labels: Labels) -> TrainingSet:
    """Join `labels` to the `ok` rows of the features table, and apply the options in `config`.

    Raises:
        UsageError: If there are too few or too many labels, or an option names a column that cannot be used.
    """
    class_names = labels.classes.names
    lesions = read_labeled_lesions(reader, labels)
    measured_count = len(lesions.table)
    require_min_class_size(count_classes(lesions.class_indices, len(class_names)), class_names, "measured lesions")
    _require_size_within_limit(measured_count, config.seeds)

    is_paper_protocol = config.protocol == "paper"
    features = FeatureSets(PAPER_PROTOCOL_MEASURES) if is_paper_protocol else resolve_features(config.features, lesions)
    columns = {
        name: lesions.columns.get_numbers(name) if name in features.metadata_columns else lesions.get_values(name)
        for name in (*features.preferred, *FEATURE_SETS["paper"], *FRAMING_COLUMNS)
    }
    groups = find_groups(lesions.table)
    notes, is_used = list(groups.notes), ~is_mostly_null(build_input_matrix(columns, features.preferred))
    if not is_used.all():
        notes.append(f"Left out {(~is_used).sum():,} lesion(s) whose model inputs are mostly null.")
    if split := resolve_fixed_split(config, lesions.columns, groups.ids):
        is_used &= split.is_training | split.is_test
        notes += split.notes

    lesions = lesions.select_rows(is_used)
    group_ids = np.unique(groups.ids[is_used], return_inverse=True)[1].astype(np.int32)
    is_test = split.is_test[is_used] if split else None
    _require_enough_groups(lesions, group_ids, is_test, split)
    selection = select_unbiased_rows(lesions, group_ids, measured_count / reader.is_ok.sum(), is_test)
    return TrainingSet(
        lesions=lesions,
        dataset=LabeledDataset(
            columns={name: values[is_used] for name, values in columns.items()},
            feature_names=features.preferred,
            labels=lesions.class_indices,
            group_ids=group_ids,
            is_evaluable=selection.is_evaluable,
            class_count=len(class_names),
            is_test=is_test,
            fallback_feature_sets=features.fallbacks,
        ),
        subgroups=lesions.get_subgroups(config.by),
        metadata_columns=features.metadata_columns,
        test_set_description=split.description if split else None,
        label_summary=summarize_labels(config, lesions, measured_count, group_ids, selection, notes),
        normalized_labels=_add_option_columns(config, reader, labels),
    )


def _require_size_within_limit(lesion_count: int, seed_count: int) -> None:
    if lesion_count * seed_count > _MAX_LESIONS_TIMES_SEEDS:
        raise UsageError(
            f"{lesion_count:,} labels times {seed_count} seeds exceeds the limit of {_MAX_LESIONS_TIMES_SEEDS:,}. "
            "Reduce --seeds, or train on a sample."
        )


def _require_enough_groups(
    lesions: LabeledLesions, group_ids: np.ndarray, is_test: np.ndarray | None, split: FixedSplit | None
) -> None:
    class_names, class_indices = lesions.labels.classes.names, lesions.class_indices
    is_training = np.ones(len(group_ids), bool) if is_test is None else ~is_test
    group_counts = count_groups_by_class(class_indices[is_training], group_ids[is_training], len(class_names))
    unit = "distinct patients, lesions or images" + (f" outside the test set ({split.description})" if split else "")
    require_min_class_size(group_counts, class_names, unit)
    if split and len(np.unique(class_indices[~is_training])) < 2:
        raise UsageError(f"The test set ({split.description}) has fewer than two classes. Hold out more lesions.")


def _add_option_columns(config: TrainOptions, reader: LesionReader, labels: Labels) -> pa.Table:
    """Return the normalized labels with the columns that `config` names, so that they suffice to train again."""
    table = labels.normalized_rows
    matched_uris = reader.images["uri"].take(labels.matched_rows["image_index"])
    match_indices = pc.index_in(table["uri"], matched_uris.cast(table["uri"].type))
    for name in (*config.by, *list_split_columns(config)):
        column = labels.columns.require_column(name)
        if not find_column(table.column_names, column):
            table = table.append_column(column, labels.columns.cells[column].take(match_indices).cast(pa.string()))
    return table
