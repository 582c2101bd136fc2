"""The join of label files to the features table, and the selection of the labels that metrics can use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.evaluation.summary import LabelSummary
from fmlp_core.model.inputs import EMBEDDING
from fmlp_jobs.config.labels import LabelOptions
from fmlp_jobs.inputs.column_names import SUBGROUP_COLUMNS
from fmlp_jobs.inputs.columns import ImageColumns
from fmlp_jobs.inputs.groups import count_groups_by_class
from fmlp_jobs.inputs.labels import INFORMATIVE_SELECTION, Labels
from fmlp_jobs.inputs.lesions import LesionReader

# This row order is independent of the order in which the images were extracted.
_SORT_KEYS = [("image_id", "ascending"), ("content_hash", "ascending"), ("uri", "ascending")]

# Lesions that uncertainty sampling selected are excluded from the metrics only if both conditions hold:
_MIN_UNBIASED_GROUPS_PER_CLASS = 10  # at least this many groups remain in each class
_FULL_COVERAGE_FRACTION = 0.9  # the labeled fraction of all lesions is below this value


@dataclass(frozen=True)
class LabeledLesions:
    """The labeled images that have a measured lesion.

    Attributes:
        labels: The label files.
        table: One row for each lesion, with its columns of the features table and of `labels.matched_rows`.
        columns: The columns of the label and metadata files, aligned with `table`.
    """

    labels: Labels
    table: pa.Table
    columns: ImageColumns

    @property
    def class_indices(self) -> np.ndarray:
        return self.table["class_index"].to_numpy().astype(int)

    def select_rows(self, mask: np.ndarray) -> "LabeledLesions":
        """Return the lesions where `mask` is True."""
        return LabeledLesions(self.labels, self.table.filter(mask), self.columns.take(np.flatnonzero(mask)))

    def get_values(self, column: str) -> np.ndarray:
        """Return a numeric or boolean column of `table` as float64 with NaN for null, or the embeddings as objects."""
        values = self.table[column]
        return (values if column == EMBEDDING else values.cast(pa.float64())).to_numpy()

    def get_subgroups(self, requested_columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Return each lesion's value, or "", of the `requested_columns` of --by and of the standard subgroups."""
        requested_subgroups = {name: self.columns.get_text(name) for name in requested_columns}
        resolved_columns = set(map(self.columns.find_column, requested_columns))
        standard_subgroups = {
            name: self.table[name]
            for name in SUBGROUP_COLUMNS
            if name in requested_subgroups or self.columns.find_column(name) not in resolved_columns
        }
        return {
            name: values.to_numpy(zero_copy_only=False)
            for name, values in (requested_subgroups | standard_subgroups).items()
        }


def read_labeled_lesions(reader: LesionReader, labels: Labels) -> LabeledLesions:
    """Join `labels`, which `reader` has read, to the `ok` rows of the features table that are up to date."""
    match_indices = np.flatnonzero(reader.is_ok[labels.matched_rows["image_index"].to_numpy()])
    label_rows = labels.matched_rows.take(match_indices)
    table = reader.read_lesions(label_rows["image_index"].to_numpy())
    for name in label_rows.column_names:
        table = table.append_column(name, label_rows[name])
    order = pc.sort_indices(table, _SORT_KEYS).to_numpy()
    order = order[~reader.find_pending_changes(table)[order]]
    return LabeledLesions(labels, table.take(order).combine_chunks(), labels.columns.take(match_indices[order]))


class UnbiasedSelection(NamedTuple):
    """The mask of the lesions used in metrics, the number selected by uncertainty sampling, and summary messages."""

    is_evaluable: np.ndarray
    informative_count: int
    notes: list[str]


def select_unbiased_rows(
    lesions: LabeledLesions, group_ids: np.ndarray, labeled_fraction: float, is_test: np.ndarray | None = None
) -> UnbiasedSelection:
    """Exclude from the metrics the lesions that uncertainty sampling chose, which are harder than average.

    Args:
        lesions: The labeled lesions.
        group_ids: The group id of each of `lesions`.
        labeled_fraction: Fraction of all lesions in the output directory that have a label.
        is_test: The mask of the fixed test set, if any. The minimum group count then applies to training and test set.
    """
    is_unbiased = pc.not_equal(lesions.table["selection"], INFORMATIVE_SELECTION).to_numpy()
    if is_unbiased.all() or labeled_fraction >= _FULL_COVERAGE_FRACTION:
        return UnbiasedSelection(np.ones_like(is_unbiased), informative_count=0, notes=[])
    unbiased_count, biased_count = int(is_unbiased.sum()), int((~is_unbiased).sum())
    class_count = len(lesions.labels.classes.names)
    subset_masks = [is_unbiased] if is_test is None else [is_unbiased & is_test, is_unbiased & ~is_test]
    group_counts = [
        count_groups_by_class(lesions.class_indices[subset_mask], group_ids[subset_mask], class_count)
        for subset_mask in subset_masks
    ]
    if np.min(group_counts) >= _MIN_UNBIASED_GROUPS_PER_CLASS:
        note = (
            f"The figures rest on the {unbiased_count:,} labels that were not picked for being informative; "
            f"the {biased_count:,} that were are not counted."
        )
        return UnbiasedSelection(is_unbiased, biased_count, [note])
    note = (
        f"The figures rest on all labels, and are biased: {biased_count:,} were picked for being informative, "
        f"and the other {unbiased_count:,} hold fewer than {_MIN_UNBIASED_GROUPS_PER_CLASS} of one class."
    )
    return UnbiasedSelection(np.ones_like(is_unbiased), biased_count, [note])


def summarize_labels(
    config: LabelOptions,
    lesions: LabeledLesions,
    measured_count: int,
    group_ids: np.ndarray,
    selection: UnbiasedSelection,
    notes: Sequence[str],
) -> LabelSummary:
    """Return the counts of the used and the excluded labels.

    Args:
        config: The options that named the label files.
        lesions: The lesions that are used.
        measured_count: Number of labeled lesions before any exclusion.
        group_ids: The group of each of `lesions`.
        selection: The `lesions` on which metrics are computed.
        notes: Messages to append to `lesions.labels.notes`.
    """
    labels, class_names = lesions.labels, lesions.labels.classes.names
    class_sizes = np.bincount(lesions.class_indices, minlength=len(class_names)).tolist()
    negative_count, positive_count = class_sizes if len(class_sizes) == 2 else (None, None)
    not_ok_count = len(labels.matched_rows) - measured_count
    not_ok_note = (
        f"Left out {not_ok_count:,} label(s) of images that are excluded or unreadable, show no lesion, or have a "
        "corrected mask that fmlp extract has not applied yet."
    )
    return LabelSummary(
        file=", ".join(config.labels),
        column=labels.classes.column,
        rows=labels.row_count,
        matched=len(labels.matched_rows),
        **labels.excluded_counts,
        not_ok=not_ok_count,
        positive=positive_count,
        negative=negative_count,
        informative=selection.informative_count,
        counted=int(selection.is_evaluable.sum()),
        groups=len(np.unique(group_ids)),
        notes=[*labels.notes, *([not_ok_note] if not_ok_count else []), *notes, *selection.notes],
        class_counts=dict(zip(class_names, class_sizes, strict=True)),
        id_columns=labels.id_columns,
        group_columns=labels.group_columns,
    )
