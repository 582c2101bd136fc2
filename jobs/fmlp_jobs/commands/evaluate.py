"""`fmlp evaluate`: score a frozen model on labeled lesions that it was not trained on."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fmlp_core.evaluation.findings import describe_model, describe_warnings
from fmlp_core.evaluation.framing import FRAMING_COLUMNS, build_framing_inputs
from fmlp_core.evaluation.metrics import ScoredLesions
from fmlp_core.evaluation.performance import PerformanceEvaluator
from fmlp_core.evaluation.summary import EvaluationSummary
from fmlp_core.model.ensemble import NO_CLASS, Model
from fmlp_jobs.config import EvaluateConfig, RunConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.groups import assign_group_ids
from fmlp_jobs.inputs.labeled_lesions import (
    LabeledLesions,
    read_labeled_lesions,
    select_unbiased_rows,
    summarize_labels,
)
from fmlp_jobs.inputs.labels import Labels, read_labels
from fmlp_jobs.inputs.lesions import LesionReader, find_training_overlap
from fmlp_jobs.inputs.metadata import load_metadata
from fmlp_jobs.reporting.refresh import refresh_report
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.evaluate import EvaluateResult
from fmlp_jobs.tables.model_compatibility import check_feature_compatibility, find_unscorable_rows, measure_mismatch
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.model_selection import find_model_target, open_training_record, select_model
from fmlp_jobs.tables.models import BORDER_TARGET, Target, resolve_target
from fmlp_jobs.tables.predictions import score_rows
from fmlp_jobs.tables.training_record import TrainingRecord
from fmlp_jobs.training.results import log_details, log_subgroups

logger = logging.getLogger(__name__)

type _Options = EvaluateConfig | RunConfig


class NoUnseenLesionsError(UsageError):
    """Fewer than two classes remain after the model's training lesions are excluded."""


class _FrozenModel(NamedTuple):
    model: Model
    origin: ModelOrigin
    record: TrainingRecord | None


def evaluate(config: _Options, run: RunContext) -> EvaluateResult:
    """Compute the metrics of a model on `config.labels`, and store them in `reports/evaluation.json`.

    Raises:
        UsageError: If the labels are invalid or have other classes than the model, or if fewer than two classes remain
            after the model's training lesions are excluded.
    """
    with run.time_stage("evaluate"):
        reader = LesionReader(run.output_directory, config)
        target = _find_target(config, run, reader)
        frozen_model = _load_frozen_model(config, target)
        config = config.model_copy(update={"target": target.name or BORDER_TARGET})
        config, labels = _read_labels(config, frozen_model, reader.read_labels)
        summary = _compute_summary(config, reader, read_labeled_lesions(reader, labels), frozen_model)
        location = target.write_evaluation(summary)

    result = run.record.evaluate = EvaluateResult.model_validate(
        summary.model_dump(exclude={"model"})
        | summary.model.intervals
        | {"model": summary.model.version, "target": target.name, "framing_auc": summary.model.framing_auc}
    )
    logger.info(f"Evaluation of the {frozen_model.origin} model {result.model}: {location}")
    for warning in summary.warnings:
        logger.warning(f"  {warning}")
    log_details([*summary.findings, *summary.labels.notes])
    log_subgroups(summary.subgroups, config.by)
    if config.command == "evaluate":  # `run` writes the report itself
        refresh_report(run, target, config.figures)
    return result


def validate_evaluation_labels(config: RunConfig, target: Target, images: pa.Table) -> None:
    """Raise UsageError unless `config.labels` match `images` and have the classes of `config.model`.

    No features are required, so this can run before extraction.
    """
    frozen_model, metadata = _load_frozen_model(config, target), load_metadata(target.output_directory, images, config)
    options, labels = _read_labels(config, frozen_model, partial(read_labels, images=images, metadata=metadata))
    _map_classes(options, labels.classes.names, frozen_model.model)


def _load_frozen_model(config: _Options, target: Target) -> _FrozenModel:
    return _FrozenModel(*select_model(target, config.model), open_training_record(target, config.model))


def _find_target(config: _Options, run: RunContext, reader: LesionReader) -> Target:
    """Return the target from the first option that is set: --target, --model or --labels."""
    if config.target:
        return resolve_target(run.output_directory, config.target)
    if config.model:
        return find_model_target(run.output_directory, config.model)
    return resolve_target(run.output_directory, None, reader.read_labels(config).classes.target)


def _read_labels(
    config: _Options, frozen_model: _FrozenModel, read_with_options: Callable[[_Options], Labels]
) -> tuple[_Options, Labels]:
    """Read the labels, using the model's training settings as defaults for the label options of `config`."""
    config = config.model_copy(update={"multiclass": frozen_model.model.card.is_multiclass})
    if settings := frozen_model.record and frozen_model.record.read_settings():
        option_names = ("label_column", "positive", "group_column")
        option_values = {name: getattr(config, name) or getattr(settings, name) for name in option_names}
        # A new label file may have other column and class names, so retry with fewer of the defaults.
        for applied_names in (option_names, option_names[:2], option_names[1:2]):
            with suppress(UsageError):
                candidate_config = config.model_copy(update={name: option_values[name] for name in applied_names})
                return candidate_config, read_with_options(candidate_config)
    return config, read_with_options(config)


def _map_classes(config: _Options, label_classes: tuple[str, ...], model: Model) -> np.ndarray:
    """Return the model's index of each of `label_classes`, or `NO_CLASS` for one that it does not predict."""
    if not model.card.is_multiclass and set(label_classes) != set(model.classes):
        if config.positive or label_classes[1] == model.classes[1]:
            return np.arange(2)
    elif len(set(label_classes) & set(model.classes)) >= 2:
        return np.array([model.classes.index(name) if name in model.classes else NO_CLASS for name in label_classes])
    remedy = "Use the model's class names" if model.card.is_multiclass else f"Name {model.classes[1]} with --positive"
    raise UsageError(
        f"The labels have the classes {', '.join(label_classes)}, but model {model.version} predicts "
        f"{', '.join(model.classes)}. {remedy}, or check --label-column."
    )


def _compute_summary(
    config: _Options, reader: LesionReader, lesions: LabeledLesions, frozen_model: _FrozenModel
) -> EvaluationSummary:
    model, table = frozen_model.model, lesions.table
    class_indices = _map_classes(config, lesions.labels.classes.names, model)[lesions.class_indices]
    notices = check_feature_compatibility(model.card, frozen_model.origin, measure_mismatch(model.card, table))
    metadata_values = {name: lesions.columns.get_numbers(name) for name in model.card.metadata_columns}
    scores = score_rows(model, table, metadata_values, find_unscorable_rows(model.card, frozen_model.origin, table))
    training_lesions = frozen_model.record.read_lesions() if frozen_model.record else None
    is_trained_on = find_training_overlap(table, training_lesions) if training_lesions else np.zeros(len(table), bool)
    is_unscored = ~scores.has_score & ~is_trained_on
    has_unknown_class = (class_indices == NO_CLASS) & ~is_unscored & ~is_trained_on
    exclusion_masks = {
        "that the model was trained on, or that share a patient, lesion or photograph with one": is_trained_on,
        "that have no score": is_unscored,
        "of classes that the model does not predict": has_unknown_class,
    }
    notes = [f"Left out {mask.sum():,} lesion(s) {reason}." for reason, mask in exclusion_masks.items() if mask.any()]
    is_used = ~np.any(list(exclusion_masks.values()), axis=0)
    if len(np.unique(class_indices[is_used])) < 2:
        error_class = NoUnseenLesionsError if is_trained_on.any() else UsageError
        raise error_class(
            f"Model {model.version} cannot be evaluated on {', '.join(config.labels)}: fewer than two classes remain. "
            + " ".join([*notes, "Label lesions that it has not seen."])
        )
    if training_lesions is None:
        notes.append("The model came without its training set, so lesions that it was trained on cannot be left out.")

    used_lesions = lesions.select_rows(is_used)
    group_ids = assign_group_ids(table)[is_used]
    selection = select_unbiased_rows(used_lesions, group_ids, len(table) / reader.is_ok.sum())
    scored_lesions = ScoredLesions(
        class_indices[is_used], scores.class_probabilities[is_used], group_ids, model.threshold
    )
    scored_lesions, evaluated_lesions = (
        scored_lesions.select_rows(selection.is_evaluable),
        used_lesions.select_rows(selection.is_evaluable),
    )
    framing_inputs = build_framing_inputs({name: evaluated_lesions.get_values(name) for name in FRAMING_COLUMNS})
    evaluator = PerformanceEvaluator(scored_lesions, framing_inputs, is_out_of_bag=False)
    performance = evaluator.summarize_model(model.version, model.classes)
    subgroups = evaluator.summarize_subgroups(evaluated_lesions.get_subgroups(config.by))
    scope = f"On {len(scored_lesions.labels):,} labelled lesions{' that it had not seen' if training_lesions else ''}"
    return EvaluationSummary(
        classes=model.classes,
        labels=summarize_labels(config, used_lesions, len(table), group_ids, selection, notes),
        model=performance,
        row_count=len(scored_lesions.labels),
        group_count=len(np.unique(scored_lesions.group_ids)),
        in_training_set=int(is_trained_on.sum()) if training_lesions else None,
        unscored=int(is_unscored.sum()),
        subgroups=subgroups,
        findings=describe_model(scope, performance, subgroups),
        warnings=[*describe_warnings(performance, subgroups), *notices],
    )
