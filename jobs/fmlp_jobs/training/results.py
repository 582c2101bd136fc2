"""The result of a training in the run record, and its log messages."""

import logging
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from fmlp_core.evaluation.summary import SubgroupMetrics, TrainingSummary
from fmlp_core.model.interval import CHANCE_AUC
from fmlp_jobs.config import TrainOptions
from fmlp_jobs.runtime.results.train import TrainResult
from fmlp_jobs.tables.models import Target
from fmlp_jobs.training.training_set import TrainingSet

if TYPE_CHECKING:
    from fmlp_jobs.training.distributed import Execution

logger = logging.getLogger(__name__)


def create_train_result(config: TrainOptions, training_set: TrainingSet) -> TrainResult:
    """Log the labels of `training_set`, and return the part of the result that is known before fitting."""
    labels = training_set.label_summary
    count_phrases = [f"{count:,} {name}" for name, count in labels.class_counts.items()]
    # With two classes, the positive class is named first.
    *leading_phrases, last_phrase = count_phrases[::-1] if len(count_phrases) == 2 else count_phrases
    logger.info(
        f"Labels: {labels.rows:,} row(s) in column {labels.column} matched {labels.matched:,} image(s); "
        f"{'using' if training_set.test_set_description else 'training on'} "
        f"{', '.join(leading_phrases)} and {last_phrase} lesions, in {labels.groups:,} groups."
    )
    log_details(labels.notes)
    return TrainResult(target=training_set.classes.target, protocol=config.protocol, labels=labels)


def record_model_results(
    result: TrainResult, target: Target, summary: TrainingSummary, execution: "Execution | None"
) -> None:
    """Complete `result` from `summary`, and log it. `execution` is None if training was skipped."""
    model = summary.model
    for warning in summary.warnings:
        logger.warning(f"  {warning}")
    if execution:
        result.trainer, result.workers = execution
        log_details(summary.findings + (summary.study.findings if summary.study else []))
    result.skipped, result.features, result.warnings = execution is None, summary.features, summary.warnings
    result.version, result.auc, result.balanced_accuracy = (
        model.version,
        model.auc,
        model.intervals["balanced_accuracy"],
    )
    result.promoted = target.read_current_version() == model.version
    if result.promoted:
        logger.info(
            f"Model {model.version} is current, with AUC {model.auc.format_text()}: "
            f"{target.models_directory / model.version}"
        )
        if model.auc.low <= CHANCE_AUC:
            logger.warning("  It may be no better than chance, so do not rely on its predictions.")
    else:
        result.reason = model.reason or "fmlp promote has made another model current instead."
        logger.warning(
            f"Model {model.version} is saved but not promoted. {result.reason} "
            f"Its metrics: {target.reports_directory}. "
            f"To use it anyway: fmlp promote {target.output_directory} {model.version}"
        )


def log_subgroups(subgroups: Iterable[SubgroupMetrics], columns: Collection[str]) -> None:
    """Log the AUC of the model and of the framing control in each of the `subgroups` of the --by `columns`."""
    for subgroup in subgroups:
        if subgroup.column in columns:
            metrics_text = "no AUC (fewer than two classes have enough lesions)"
            if subgroup.auc and subgroup.framing_auc:
                metrics_text = f"AUC {subgroup.auc.format_text()}; framing alone {subgroup.framing_auc.mean:.2f}"
            logger.info(f"  {subgroup.column}={subgroup.value}: {subgroup.count:,} lesions, {metrics_text}")


def log_details(lines: Iterable[str]) -> None:
    """Log each of `lines`, indented under the previous message."""
    for line in lines:
        logger.info(f"  {line}")
