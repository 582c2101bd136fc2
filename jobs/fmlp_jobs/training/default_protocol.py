"""The default protocol: fit and store the model, the classifier comparison and the optional ablation study."""

from functools import partial
from itertools import chain, product

import pyarrow as pa

from fmlp_core.evaluation.ablation import LABEL_NOISE_RATES, run_ablation, summarize_ablation
from fmlp_core.evaluation.aggregation import build_training_summary
from fmlp_core.evaluation.bagging import compute_decision_surface, fit_ensemble
from fmlp_core.evaluation.comparison import compare_models
from fmlp_core.evaluation.framing import build_framing_inputs
from fmlp_core.evaluation.metrics import ScoredLesions, find_equal_error_threshold
from fmlp_core.evaluation.performance import PerformanceEvaluator
from fmlp_core.evaluation.summary import FixedTestSet, ModelSummary, TrainingSummary
from fmlp_core.model.ensemble import Model
from fmlp_jobs.config import TrainOptions
from fmlp_jobs.inputs.lesions import LesionReader
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.storage.formats import serialize_parquet
from fmlp_jobs.tables.models import Target, save_model
from fmlp_jobs.tables.training_record import SPLITS_FILE, TrainingRecord, TrainingSettings
from fmlp_jobs.training.card import build_model_card
from fmlp_jobs.training.distributed import Execution, Task, run_tasks
from fmlp_jobs.training.fingerprint import compute_fingerprint, compute_model_version
from fmlp_jobs.training.promotion import TrainedModel, find_reason_not_to_promote
from fmlp_jobs.training.result_tables import (
    build_heldout_table,
    build_lesions_table,
    build_splits_table,
    merge_with_stored_labels,
)
from fmlp_jobs.training.training_set import TrainingSet


def run_default_protocol(
    config: TrainOptions,
    run: RunContext,
    target: Target,
    training_set: TrainingSet,
    reader: LesionReader,
    refitted_settings: TrainingSettings | None = None,
) -> tuple[TrainingSummary, Execution]:
    """Fit all models on `training_set`, store the model and the results under `target`, and promote it if it qualifies.

    Args:
        config: The training settings.
        run: The current run.
        target: The predicted variable.
        training_set: The labeled lesions.
        reader: The images that `training_set` was read from.
        refitted_settings: The settings of the current model, if this training replaces it because the features have
            changed. The new model is then always promoted, and inherits the settings and a manual promotion.

    Returns:
        The stored summary, and how the fits were run.
    """
    dataset = training_set.dataset
    seeds = range(config.seed, config.seed + config.seeds)
    split_parameters = list(product(dataset.train_fractions, seeds))
    tasks: list[Task] = [partial(fit_ensemble, seed=config.seed), partial(compute_decision_surface, seed=config.seed)]
    tasks += [partial(compare_models, train_fraction=fraction, seed=seed) for fraction, seed in split_parameters]
    if config.study:
        tasks += [
            partial(run_ablation, label_noise_rate=rate, seed=seed) for rate, seed in product(LABEL_NOISE_RATES, seeds)
        ]
    results, execution = run_tasks(run, dataset, tasks)
    (ensemble, feature_names, probabilities), surface, *split_results = results
    fits = list(chain.from_iterable(split_results[: len(split_parameters)]))
    ablation_results = list(chain.from_iterable(split_results[len(split_parameters) :]))

    is_out_of_bag = dataset.is_training & dataset.is_evaluable
    is_counted = is_out_of_bag if dataset.is_test is None else dataset.is_test & dataset.is_evaluable
    threshold = find_equal_error_threshold(dataset.labels[is_out_of_bag], probabilities[is_out_of_bag])
    scored_lesions = ScoredLesions(dataset.labels, probabilities, dataset.group_ids, threshold)
    framing_inputs = build_framing_inputs(dataset.columns)
    version, class_names = compute_model_version(config, training_set, feature_names), training_set.classes.names
    evaluator = PerformanceEvaluator(
        scored_lesions.select_rows(is_out_of_bag), framing_inputs[is_out_of_bag], is_out_of_bag=True
    )
    performance = evaluator.summarize_model(version, class_names)
    model = Model(ensemble, build_model_card(training_set, feature_names, performance, surface))
    test_set = None
    if training_set.test_set_description:
        test_set = FixedTestSet(
            description=training_set.test_set_description,
            train_count=int(dataset.is_training.sum()),
            test_count=int(is_counted.sum()),
            out_of_bag_auc=performance.auc,
        )
        evaluator = PerformanceEvaluator(
            scored_lesions.select_rows(is_counted), framing_inputs[is_counted], is_out_of_bag=False
        )
        performance = evaluator.summarize_model(version, class_names)

    lesions = build_lesions_table(training_set, probabilities)
    test_hashes = training_set.table["content_hash"].filter(~dataset.is_training)
    rejection_reason = None
    if refitted_settings is None:
        rejection_reason = find_reason_not_to_promote(target, TrainedModel(model, lesions), reader, test_hashes)
    summary = build_training_summary(
        fingerprint=compute_fingerprint(config, training_set),
        classes=class_names,
        labels=training_set.label_summary,
        features=list(feature_names),
        dataset=dataset,
        model=ModelSummary(**dict(performance), promoted=rejection_reason is None, reason=rejection_reason),
        test_set=test_set,
        fits=fits,
        subgroups=evaluator.summarize_subgroups(
            {name: values[is_counted] for name, values in training_set.subgroups.items()}
        ),
        study=summarize_ablation(dataset, ablation_results) if config.study else None,
    )

    if previous_summary := target.read_training_summary():
        TrainingRecord(target, target.models_directory / previous_summary.model.version).migrate()
    # A refit reads no new label, and after a rollback its labels are older than the stored ones.
    stored_labels = target.read_labels() if refitted_settings else None
    all_labels = stored_labels or merge_with_stored_labels(target, training_set)
    model_directory = target.models_directory / version
    (model_directory / SPLITS_FILE).write(serialize_parquet(build_splits_table(training_set, split_parameters)))
    settings = refitted_settings or TrainingSettings.model_validate(config.model_dump())
    TrainingRecord(target, model_directory).write(settings, training_set.normalized_labels, lesions)
    save_model(model, model_directory)
    target.write_training_results(
        summary,
        metrics=pa.Table.from_pylist([fit.to_row() for fit in fits]),
        heldout_scores=build_heldout_table(training_set, model.card, scored_lesions, is_counted),
        labels=all_labels,
        is_refit=refitted_settings is not None,
    )
    return summary, execution
