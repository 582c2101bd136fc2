"""Stored values of the `model` and `kind` columns that code refers to."""

from enum import StrEnum

FMLP = "F-MLP"
MLP = "MLP"
MAJORITY = "Majority class"
AREA = "Lesion area alone"
FRAMING = "Framing alone"
UNTRAINED = "Untrained network"


class ModelKind(StrEnum):
    """A model's role in the comparison."""

    FUZZY = "fuzzy"  # an F-MLP
    PLAIN = "plain"  # the same network without the fuzzy components
    BASELINE = "baseline"  # a scikit-learn classifier
    CONTROL = "control"  # a trivial predictor, which any useful model must outperform


def format_bound_name(model_name: str, bound: str) -> str:
    """Return the name of the variant of `model_name` that uses `bound` of the type-II sigmoid."""
    return f"{model_name} {bound}"
