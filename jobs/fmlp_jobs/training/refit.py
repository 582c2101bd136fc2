"""Refitting of a current model from its stored labels, after the segmenter or the measures have changed."""

import logging
from dataclasses import replace

from fmlp_core.model.card import ModelCard
from fmlp_core.model.ensemble import Model
from fmlp_jobs.config import TrainConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.lesions import LesionReader
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.tables.model_compatibility import FeatureMismatch, find_mismatched_rows
from fmlp_jobs.tables.models import BORDER_TARGET, Target
from fmlp_jobs.tables.training_record import TrainingRecord
from fmlp_jobs.training.results import create_train_result, record_model_results
from fmlp_jobs.training.training_set import TrainingSet, build_training_set

logger = logging.getLogger(__name__)

_MAX_USABLE_MISMATCH_FRACTION = 0.5  # of the table's lesions


def refit_outdated_model(run: RunContext, target: Target, model: Model, mismatch: FeatureMismatch) -> bool:
    """Train `model`, the current model of `target`, again if the features of its labeled lesions have changed.

    If fewer than `MIN_LABEL_FRACTION` of its labels remain, `model` is refitted only if `mismatch` covers most of the
    table. The result is stored in the run's record, unless the run has trained already.

    Returns:
        True if a refitted model is now current. False if nothing has changed, or the labels are unavailable.
    """
    record = TrainingRecord(target, target.models_directory / model.version)
    settings, label_file = record.read_settings(), record.find_labels()
    if settings is None or label_file is None:
        return False
    stored_label_options = {
        "out": run.output_directory.uri,
        "target": target.name or BORDER_TARGET,
        "labels": label_file.uri,
        "label_column": "label",
        "positive": () if model.card.is_multiclass else model.classes[1],
        "multiclass": model.card.is_multiclass,
        "group_column": None,
    }
    config = TrainConfig.model_validate(settings.model_dump() | stored_label_options)
    try:
        reader = LesionReader(run.output_directory)
        labels = reader.read_labels(config)
        labels = replace(labels, classes=replace(labels.classes, names=model.classes))
        training_set = build_training_set(config, reader, labels)
    except UsageError as error:
        logger.warning(f"Model {model.version} cannot be refitted from {label_file}. {error}")
        return False
    if not _have_features_changed(model.card, training_set):
        return False

    from fmlp_core.evaluation.promotion import MIN_LABEL_FRACTION
    from fmlp_jobs.training.default_protocol import run_default_protocol

    has_too_few_labels = training_set.dataset.is_training.sum() < MIN_LABEL_FRACTION * model.card.labels.total_count
    if has_too_few_labels and mismatch.mismatched_count <= _MAX_USABLE_MISMATCH_FRACTION * mismatch.row_count:
        return False
    logger.info(f"The features have changed, so model {model.version} is refitted from its stored labels.")
    result = create_train_result(config, training_set)
    run.record.train = run.record.train or result
    record_model_results(result, target, *run_default_protocol(config, run, target, training_set, reader, settings))
    return True


def _have_features_changed(card: ModelCard, training_set: TrainingSet) -> bool:
    """Return True if the training lesions now have other segmenters, measure versions or encoders than `card`."""
    rows = training_set.table.filter(training_set.dataset.is_training)
    return (
        bool(find_mismatched_rows(card, rows).any())
        or set(training_set.list_training_values("segmenter")) != set(card.segmenters)
        or set(training_set.list_training_values("measure_version")) != set(card.measure_versions)
    )
