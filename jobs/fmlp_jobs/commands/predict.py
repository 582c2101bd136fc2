"""`fmlp predict`: score every `ok` lesion, rewriting only the parts whose features, metadata or model have changed."""

import logging
from collections import Counter

from fmlp_core.model.ensemble import Model
from fmlp_jobs.config import PredictConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.lesions import create_no_features_error
from fmlp_jobs.inputs.part_scoring import PartScorer
from fmlp_jobs.reporting.refresh import refresh_report
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.predict import PredictResult
from fmlp_jobs.runtime.results.train import TrainResult
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.model_compatibility import (
    check_feature_compatibility,
    has_superseded_training_data,
    measure_table_mismatch,
)
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.model_selection import open_training_record, select_model
from fmlp_jobs.tables.models import Target, resolve_target
from fmlp_jobs.tables.partitioned import PartitionedTable
from fmlp_jobs.tables.predictions import (
    PartSummary,
    ScoringSummary,
    open_predictions_table,
    read_part_summaries,
    read_scoring_summary,
    write_scoring_summary,
)

logger = logging.getLogger(__name__)


def predict(config: PredictConfig, run: RunContext, training: TrainResult | None = None) -> PredictResult | None:
    """Update the predictions table and its summary. A current model whose features have changed is refitted first.

    Args:
        config: The target and the model.
        run: The run, in whose record the result is stored.
        training: The result of this run's training step, if any. It supplies the target if `config` names none.

    Returns:
        The result, or None if the model of `training` was not promoted and no earlier model is usable.

    Raises:
        UsageError: If there are no features, or no compatible model and `training` has no refused promotion.
    """
    run.acquire_lock()
    output_directory = run.output_directory
    target = resolve_target(output_directory, config.target, training.target if training else None)
    features = open_features_table(output_directory)
    if not features.versions:
        raise create_no_features_error(output_directory)

    try:
        model, origin, notices = _select_compatible_model(config, run, target, features)
    except UsageError:
        is_promotion_refused = training and training.promoted is False and training.target == target.name
        if config.model or not is_promotion_refused:
            raise
        logger.warning("Predictions: none, since the new model was not promoted and no earlier one is usable.")
        return None
    with run.time_stage("predict"):
        scorer = PartScorer(model, origin, open_training_record(target, config.model), output_directory, features)
        part_summaries, rewritten_count = _rewrite_stale_parts(scorer, target, features)

    class_counts = sum((Counter(part.class_counts) for part in part_summaries), Counter[str]())
    lesion_count = sum(part.lesions for part in part_summaries)
    scoring = ScoringSummary(
        model=model.card,
        origin=origin,
        notices=notices,
        lesions=lesion_count,
        positive=None if model.card.is_multiclass else class_counts[model.classes[1]],
        uncertain=sum(part.uncertain for part in part_summaries),
        rewritten_by=run.id,
        unscored=lesion_count - class_counts.total(),
        class_counts={name: class_counts[name] for name in model.classes},
    )
    if is_changed := rewritten_count > 0 or not _is_summary_stored(target, scoring):
        write_scoring_summary(target, scoring)

    result = run.record.predict = PredictResult(
        model=model.version,
        target=target.name,
        parts_rewritten=rewritten_count,
        **scoring.model_dump(exclude={"model", "rewritten_by"}),
    )
    _log_result(result, model, target)
    if config.command == "predict" and is_changed:  # `run` writes the report itself
        refresh_report(run, target)
    return result


def _select_compatible_model(
    config: PredictConfig, run: RunContext, target: Target, features: PartitionedTable
) -> tuple[Model, ModelOrigin, list[str]]:
    """Return the model, its origin, and notices about features that differ from its training data."""
    model, origin = select_model(target, config.model)
    mismatch = measure_table_mismatch(model.card, features)
    if origin is ModelOrigin.CURRENT and (
        mismatch.mismatched_count or has_superseded_training_data(model.card, features)
    ):
        from fmlp_jobs.training.refit import refit_outdated_model

        if refit_outdated_model(run, target, model, mismatch):
            model, origin = select_model(target, config.model)
            mismatch = measure_table_mismatch(model.card, features)
    return model, origin, check_feature_compatibility(model.card, origin, mismatch)


def _rewrite_stale_parts(
    scorer: PartScorer, target: Target, features: PartitionedTable
) -> tuple[list[PartSummary], int]:
    """Rewrite each part whose cache key has changed. Return the summaries of all parts, and the number rewritten."""
    predictions = open_predictions_table(target)
    summaries = read_part_summaries(predictions)
    cache_keys = {
        index: scorer.compute_cache_key(index) for index in sorted({*features.versions, *predictions.versions})
    }
    stale_indices = [
        part_index
        for part_index, cache_key in cache_keys.items()
        if part_index not in summaries or summaries[part_index].source != cache_key
    ]
    with track_progress("Predicting", len(stale_indices), "parts") as advance_progress:
        for part_index in stale_indices:
            part, summaries[part_index] = scorer.score_part(part_index)
            predictions.write_part(part_index, part)
            advance_progress(1)
    return list(summaries.values()), len(stale_indices)


def _is_summary_stored(target: Target, scoring: ScoringSummary) -> bool:
    """Return True if the stored summary equals `scoring` in every field except `rewritten_by`."""
    stored_summary, excluded_fields = read_scoring_summary(target), {"rewritten_by"}
    return stored_summary is not None and stored_summary.model_dump(exclude=excluded_fields) == scoring.model_dump(
        exclude=excluded_fields
    )


def _log_result(result: PredictResult, model: Model, target: Target) -> None:
    if model.card.is_multiclass:
        class_counts_text = ", ".join(f"{count:,} {name}" for name, count in result.class_counts.items())
        counts_text = f"{result.lesions:,} lesions ({class_counts_text})"
    else:
        counts_text = f"{result.positive:,} of {result.lesions:,} lesions {model.classes[1]}"
    unscored_text = f", {result.unscored:,} without a score" if result.unscored else ""
    logger.info(
        f"Predictions{'' if result.parts_rewritten else ' (unchanged)'}: {counts_text}, {result.uncertain:,} uncertain"
        f"{unscored_text}, by the {result.origin} model {result.model}: {open_predictions_table(target).directory}"
    )
    for notice in result.notices:
        logger.warning(f"  {notice}")
