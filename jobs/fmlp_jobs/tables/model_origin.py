"""The origin of the model that computes predictions."""

from enum import StrEnum


class ModelOrigin(StrEnum):
    """How a model was selected. The values are stored in `scoring.json` and in run records."""

    CURRENT = "current"  # the target's last promoted model
    SHIPPED = "shipped"  # the bundled border model, used if no model has been promoted
    PINNED = "pinned"  # named by --model
