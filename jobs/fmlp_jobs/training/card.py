"""Construction of the card of a newly trained model."""

from collections.abc import Sequence

from fmlp_core.evaluation.summary import ModelPerformance
from fmlp_core.model.card import CardLabels, DecisionSurface, ModelCard
from fmlp_core.model.drift import compute_quantiles
from fmlp_core.model.ensemble import INTERVAL_TAIL_COUNT
from fmlp_core.model.inputs import EMBEDDING
from fmlp_jobs.tables.models import BORDER_TARGET
from fmlp_jobs.training.training_set import TrainingSet
from fmlp_jobs.training.validation import count_classes


def build_model_card(
    training_set: TrainingSet,
    feature_names: Sequence[str],
    out_of_bag: ModelPerformance,
    surface: DecisionSurface | None,
) -> ModelCard:
    """Return the card of the model that was fitted on `training_set`. It contains no image id and no directory."""
    dataset, labels = training_set.dataset.select_rows(training_set.dataset.is_training), training_set.label_summary
    class_sizes = count_classes(dataset.labels, dataset.class_count)
    negative_count, positive_count = class_sizes if dataset.class_count == 2 else (None, None)
    return ModelCard(
        version=out_of_bag.version,
        target=training_set.classes.target or BORDER_TARGET,
        classes=training_set.classes.names,
        features=list(feature_names),
        segmenters=training_set.list_training_values("segmenter"),
        measure_versions=training_set.list_training_values("measure_version"),
        labels=CardLabels(
            description=f"Column {labels.column} of {labels.file.rpartition('/')[2]}.",
            positive=positive_count,
            negative=negative_count,
            class_counts=dict(zip(training_set.classes.names, class_sizes, strict=True)),
        ),
        threshold=out_of_bag.threshold,
        auc=out_of_bag.auc,
        sensitivity=out_of_bag.sensitivity,
        specificity=out_of_bag.specificity,
        quantiles={name: compute_quantiles(dataset.columns[name]) for name in feature_names if name != EMBEDDING},
        surface=surface,
        encoder=training_set.list_training_values("encoder")[0] if EMBEDDING in feature_names else None,
        metadata_columns=training_set.metadata_columns,
        interval_tail_count=INTERVAL_TAIL_COUNT,
    )
