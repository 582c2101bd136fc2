"""The tables that the default protocol stores beside its summary and its model."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.evaluation.metrics import ScoredLesions
from fmlp_core.evaluation.splits import split_train_test
from fmlp_core.model.card import ModelCard
from fmlp_jobs.inputs.label_classes import BAD_MASK_LABEL
from fmlp_jobs.inputs.lesions import LINK_COLUMNS
from fmlp_jobs.tables.features import open_features_table, resolve_moved_uris
from fmlp_jobs.tables.models import Target
from fmlp_jobs.training.training_set import TrainingSet

_SPLIT_SIDES = ("train", "test", "neither")  # the values of the `side` column of splits.parquet


def build_heldout_table(
    training_set: TrainingSet, card: ModelCard, scored: ScoredLesions, is_counted: np.ndarray
) -> pa.Table:
    """Return one row for each lesion, with its label, its subgroups, and its out-of-bag or test probabilities."""
    class_names, predictions = pa.array(card.classes), scored.predictions
    if card.is_multiclass:
        score_columns = dict(zip(card.score_columns, scored.probabilities.T, strict=True))
        score_columns["p"] = scored.probabilities.max(axis=1)
    else:
        score_columns = {"positive": scored.labels == 1, "p": scored.probabilities[:, 1], "predicted": predictions == 1}
    columns = {
        **{name: training_set.table[name] for name in ("uri", "image_id", "selection")},
        "label": class_names.take(scored.labels),
        "predicted_label": class_names.take(predictions),
        **score_columns,
        "counted": is_counted,
        "side": np.where(training_set.dataset.is_training, "train", "test"),
    }
    return pa.table(columns | {name: values for name, values in training_set.subgroups.items() if name not in columns})


def build_lesions_table(training_set: TrainingSet, probabilities: np.ndarray) -> pa.Table:
    """Return the table that `TrainingRecord.read_lesions` describes, given all lesions' held-out `probabilities`."""
    probability_lists = pa.FixedSizeListArray.from_arrays(probabilities.ravel(), probabilities.shape[1])
    return (
        training_set.table.select(["uri", "image_id", *LINK_COLUMNS, "class_index"])
        .append_column("counted", pa.array(training_set.dataset.is_evaluable))
        .append_column("probabilities", probability_lists)
        .filter(training_set.dataset.is_training)
    )


def build_splits_table(training_set: TrainingSet, split_parameters: list[tuple[float, int]]) -> pa.Table:
    """Return one row for each lesion and each (train fraction, seed) pair, with the lesion's side of that split."""
    lesion_count, split_count = len(training_set.table), len(split_parameters)
    side_codes = np.full((lesion_count, split_count), _SPLIT_SIDES.index("neither"), np.int8)
    for split_index, (train_fraction, seed) in enumerate(split_parameters):
        split = split_train_test(training_set.dataset, train_fraction, seed)
        side_codes[split.train_indices, split_index] = _SPLIT_SIDES.index("train")
        side_codes[split.test_indices, split_index] = _SPLIT_SIDES.index("test")
    lesion_indices = np.repeat(np.arange(lesion_count, dtype=np.int32), split_count)
    train_fractions, seeds = zip(*split_parameters, strict=True)
    return pa.table(
        {
            # The repeated URIs can exceed the 2 GiB that a string array holds.
            "uri": training_set.table["uri"].cast(pa.large_string()).take(lesion_indices),
            "image_id": training_set.table["image_id"].take(lesion_indices),
            "group": training_set.dataset.group_ids[lesion_indices],
            "train_fraction": np.tile(train_fractions, lesion_count),
            "seed": np.tile(seeds, lesion_count),
            "side": pa.array(_SPLIT_SIDES).take(side_codes.ravel()),
        }
    )


def merge_with_stored_labels(target: Target, training_set: TrainingSet) -> pa.Table:
    """Return the normalized labels of `training_set`, followed by the stored labels of other images.

    Stored labels of other classes are omitted. They remain in the directory of the model that was trained on them.
    """
    labels, stored_labels = training_set.normalized_labels, target.read_labels()
    known_labels = {*training_set.classes.names, BAD_MASK_LABEL}
    if stored_labels is None or not set(pc.unique(stored_labels["label"]).to_pylist()) <= known_labels:
        return labels
    current_uris = resolve_moved_uris(stored_labels["uri"], open_features_table(target.output_directory))
    stored_labels = stored_labels.set_column(stored_labels.column_names.index("uri"), "uri", current_uris)
    is_replaced = pc.if_else(
        pc.equal(stored_labels["uri"], ""),
        pc.is_in(stored_labels["image_id"], labels["image_id"]),
        pc.is_in(stored_labels["uri"], labels["uri"]),
    )
    merged_labels = pa.concat_tables(
        [labels, stored_labels.filter(pc.invert(is_replaced))], promote_options="permissive"
    )
    return pa.table({name: merged_labels[name].fill_null("") for name in merged_labels.column_names})
