"""`fmlp train`: read the labels, and train unless the stored results are up to date.

The protocol modules are imported on use, so that a run that skips training does not load Ray, torch or scikit-learn.
"""

import logging

from fmlp_core.evaluation.summary import TrainingSummary
from fmlp_jobs.config import TrainOptions
from fmlp_jobs.inputs.column_names import find_column
from fmlp_jobs.inputs.lesions import LesionReader
from fmlp_jobs.inputs.metadata import load_metadata
from fmlp_jobs.reporting.refresh import refresh_report
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.train import TrainResult
from fmlp_jobs.tables.metadata import store_metadata
from fmlp_jobs.tables.models import Target, resolve_target
from fmlp_jobs.tables.saved_labels import store_submitted_labels
from fmlp_jobs.training.fingerprint import compute_fingerprint
from fmlp_jobs.training.results import create_train_result, log_details, log_subgroups, record_model_results
from fmlp_jobs.training.training_set import TrainingSet, build_training_set

logger = logging.getLogger(__name__)

_SKIPPED_MESSAGE = "Training: skipped, since the labels, measures and settings are unchanged."


def train(config: TrainOptions, run: RunContext) -> TrainResult:
    """Run the protocol `config.protocol` on the labeled lesions of the output directory.

    Args:
        config: The label file and the training settings.
        run: The run. The result is stored in its record before fitting starts, and completed afterwards.

    Raises:
        UsageError: If there are no features, or the labels are invalid or insufficient.
        JobError: If a fit fails.
    """
    run.acquire_lock()
    with run.time_stage("read labels"):
        reader = LesionReader(run.output_directory, config)
        labels = reader.read_labels(config)
        target = resolve_target(run.output_directory, config.target, labels.classes.target)
        store_submitted_labels(target, labels.annotated_rows)
        training_set = build_training_set(config, reader, labels)
        if _has_columns_for_prediction(training_set):
            metadata_config = config.model_copy(update={"metadata": (*config.metadata, *config.labels)})
            reader.metadata = load_metadata(run.output_directory, reader.images, metadata_config)
        store_metadata(run.output_directory, reader.metadata.new_files)
    result = run.record.train = create_train_result(config, training_set)

    if config.protocol == "paper":
        _update_paper_results(config, run, target, training_set, result)
    elif (summary := target.read_training_summary()) and _is_up_to_date(summary, config, target, training_set):
        logger.info(_SKIPPED_MESSAGE)
        record_model_results(result, target, summary, execution=None)
    else:
        from fmlp_jobs.training.default_protocol import run_default_protocol

        result.skipped = False
        summary, execution = run_default_protocol(config, run, target, training_set, reader)
        record_model_results(result, target, summary, execution)
        log_subgroups(summary.subgroups, config.by)
    if config.command == "train" and not result.skipped:  # `run` writes the report itself
        refresh_report(run, target)
    return result


def _has_columns_for_prediction(training_set: TrainingSet) -> bool:
    """Return True if the label files must be kept as metadata: for model inputs, or the groups of unlabeled images."""
    labels = training_set.lesions.labels
    model_input_columns = (
        find_column(labels.annotated_rows.column_names, name) for name in training_set.metadata_columns
    )
    has_unlabeled_rows = labels.excluded_counts["blank"] + labels.excluded_counts["bad_mask"] > 0
    has_groups = any(name in labels.annotated_rows.column_names for name in labels.group_columns)
    return any(model_input_columns) or (has_unlabeled_rows and has_groups)


def _is_up_to_date(summary: TrainingSummary, config: TrainOptions, target: Target, training_set: TrainingSet) -> bool:
    """Return True if training again would reproduce the stored summary, model and promotion."""
    model, current_model = summary.model, target.read_current_model()
    return (
        summary.fingerprint == compute_fingerprint(config, training_set)
        and (summary.study is not None or not config.study)
        and model.version in target.list_model_versions()
        and (not model.promoted or current_model is not None)
    )


def _update_paper_results(
    config: TrainOptions, run: RunContext, target: Target, training_set: TrainingSet, result: TrainResult
) -> None:
    """Run the paper's protocol unless its stored results are up to date, write its report, and complete `result`."""
    from fmlp_jobs.reporting.paper import write_paper_report

    summary, fingerprint = target.read_paper_summary(), compute_fingerprint(config, training_set)
    if summary and summary.fingerprint == fingerprint:
        result.skipped = True
        logger.info(_SKIPPED_MESSAGE)
    else:
        from fmlp_jobs.training.paper_protocol import run_paper_protocol

        result.skipped = False
        summary, (result.trainer, result.workers) = run_paper_protocol(config, run, target, training_set, fingerprint)
        log_details(summary.findings)
    report_page = write_paper_report(target, training_set.table["uri"])
    logger.info(f"The paper's protocol saves no model. Its report: {report_page}")
