"""The division of lesions into classes, by which the measure charts are colored."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fmlp_core.evaluation.summary import TrainingSummary
from fmlp_core.model.card import ModelCard
from fmlp_jobs.reporting.palette import DEFAULT_STYLE, SeriesStyle, get_class_style
from fmlp_jobs.reporting.statistics import LesionColumns


class ClassSource(StrEnum):
    """The origin of the lesions' classes."""

    LABELED = "labelled"
    PREDICTED = "predicted"
    NONE = "none"


@dataclass(frozen=True)
class ClassGroup:
    """The lesions of one class. `is_member` has one boolean for each lesion."""

    name: str
    style: SeriesStyle
    is_member: np.ndarray


def group_by_class(
    lesions: LesionColumns, summary: TrainingSummary | None, card: ModelCard | None
) -> tuple[ClassSource, list[ClassGroup]]:
    """Group the lesions by label if any has one, else by predicted class, else into a single group.

    Args:
        lesions: The lesions' labels and predictions.
        summary: The summary of the last training, if any.
        card: The card of the model that scored the lesions, if any.
    """
    if summary and not np.isnan(lesions.true_class).all():
        return ClassSource.LABELED, _create_groups(summary.classes, lesions.true_class)
    if card and not np.isnan(lesions.predicted_class).all():
        return ClassSource.PREDICTED, _create_groups(card.classes, lesions.predicted_class)
    return ClassSource.NONE, [ClassGroup("lesions", DEFAULT_STYLE, np.ones(lesions.count, bool))]


def _create_groups(class_names: tuple[str, ...], class_indices: np.ndarray) -> list[ClassGroup]:
    return [ClassGroup(name, get_class_style(index), class_indices == index) for index, name in enumerate(class_names)]
