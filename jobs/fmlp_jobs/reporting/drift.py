"""Drift of the lesions in an output directory from the scoring model's training set."""

from dataclasses import dataclass

import numpy as np

from fmlp_core.model.card import ModelCard
from fmlp_core.model.drift import MeasureDrift, detect_drift
from fmlp_jobs.reporting.statistics import LesionColumns


@dataclass(frozen=True)
class DriftFinding:
    """The `measures` that have drifted in a sample of `lesion_count` lesions: either the newest lesions, or all."""

    measures: list[MeasureDrift]
    lesion_count: int
    is_newest_only: bool


def find_drift(lesions: LesionColumns, card: ModelCard) -> DriftFinding | None:
    """Test the newest lesions for drift, then all lesions. Return the first finding, or None if there is none.

    Only the model's measures are tested, not its embedding or metadata columns. Testing the newest lesions detects a
    recent change that is not significant in a large table. Testing all lesions covers a last run that was too small
    for a significant result.
    """
    model_measures = {name: values for name, values in lesions.measures.items() if name in card.quantiles}
    for is_in_sample in (lesions.is_newest, np.ones_like(lesions.is_newest)):
        if drifted_measures := detect_drift(
            card, {name: values[is_in_sample] for name, values in model_measures.items()}
        ):
            return DriftFinding(drifted_measures, int(is_in_sample.sum()), is_newest_only=not is_in_sample.all())
    return None
