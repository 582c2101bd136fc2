"""`fmlp run`: extract, train or evaluate, predict and report, under one lock and in one run record."""

import logging
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.commands.extract.command import extract
from fmlp_jobs.commands.predict import predict
from fmlp_jobs.commands.report import report
from fmlp_jobs.commands.train import train
from fmlp_jobs.config import RunConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.train import TrainResult
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.columns import cast_to_schema
from fmlp_jobs.tables.features import FEATURES_SCHEMA, open_features_table
from fmlp_jobs.tables.model_selection import find_model_target, select_model
from fmlp_jobs.tables.models import BORDER_TARGET, Target, list_targets, resolve_target
from fmlp_jobs.training.validation import validate_labels

logger = logging.getLogger(__name__)


def run_pipeline(config: RunConfig, run: RunContext) -> None:
    """Run every step in order. Each step stores its own result in `run.record`.

    With both `--model` and `--labels`, that model is evaluated on the labels, and nothing is trained. The model and the
    labels are validated before extraction, which is the longest step.
    """
    output_directory = run.output_directory
    if config.model and not config.target:
        model_target = find_model_target(output_directory, config.model)
        config = config.model_copy(update={"target": model_target.name or BORDER_TARGET})
    if config.model or not config.labels:
        select_model(resolve_target(output_directory, config.target), config.model)

    extract(config, run, partial(_validate_labels_for_listing, config, output_directory) if config.labels else None)
    if config.dry_run:
        return
    training = None
    if _should_evaluate(config):
        _evaluate_pinned_model(config, run)
    elif config.labels:
        training = train(config, run)

    target = resolve_target(output_directory, config.target, training.target if training else None)
    _update_other_targets(config, run, target)
    _predict_and_report(config, run, target, training)


def _should_evaluate(config: RunConfig) -> bool:
    return bool(config.labels and config.model) and config.protocol == "default"


def _evaluate_pinned_model(config: RunConfig, run: RunContext) -> None:
    from fmlp_jobs.commands.evaluate import NoUnseenLesionsError, evaluate  # imports scikit-learn

    try:
        evaluate(config, run)
    except NoUnseenLesionsError as error:  # a job that pins a model and keeps its training labels still predicts
        logger.warning(f"Nothing is trained, because --model is set. {error}")


def _predict_and_report(config: RunConfig, run: RunContext, target: Target, training: TrainResult | None) -> None:
    predict(config, run, training)
    report(config, run, target)


def _update_other_targets(config: RunConfig, run: RunContext, main_target: Target) -> None:
    """Update the predictions and report of every other target that has a model, so that they match the features."""
    for target in list_targets(run.output_directory):
        if target.name == main_target.name or (target.name and not target.read_current_version()):
            continue
        name = target.name or BORDER_TARGET
        target_config = config.model_copy(update={"target": name, "model": None, "figures": None})
        try:
            _predict_and_report(target_config, run, target, training=None)
        except UsageError as error:
            logger.warning(f"The predictions of {name} were not updated. {error}")


def _validate_labels_for_listing(config: RunConfig, output_directory: Location, listed_images: pa.Table) -> None:
    """Validate the labels against `listed_images` and the images that earlier runs stored.

    A moved image is present under both URIs, so its label matches one of them or counts as ambiguous.
    """
    images = listed_images.select(["uri", "image_id", "size"])
    schema = images.drop_columns("size").schema.append(FEATURES_SCHEMA.field("previous_uris"))
    if stored_rows := open_features_table(output_directory).scan(schema.names):
        stored_images = cast_to_schema(stored_rows, schema)
        is_stored = pc.is_in(images["uri"], stored_images["uri"])
        images = pa.concat_tables([images.filter(pc.invert(is_stored)), stored_images], promote_options="default")
    if _should_evaluate(config):
        from fmlp_jobs.commands.evaluate import validate_evaluation_labels

        validate_evaluation_labels(config, resolve_target(output_directory, config.target), images)
    else:
        validate_labels(config, images, None if config.dry_run else output_directory)
