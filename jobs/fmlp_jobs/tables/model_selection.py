"""Selection of the model that predicts a target."""

from pathlib import Path

from fmlp_core.model.ensemble import Model, load_shipped_model
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import Location, resolve_location
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.models import BORDER_TARGET, SHIPPED_VERSION, Target, list_targets, load_model
from fmlp_jobs.tables.training_record import TrainingRecord


def load_active_model(target: Target) -> tuple[Model, ModelOrigin]:
    """Return the current model of `target`, or the shipped model if the border has none.

    Raises:
        UsageError: If a target other than the border has no current model.
    """
    return select_model(target, requested_model=None)


def select_model(target: Target, requested_model: str | None) -> tuple[Model, ModelOrigin]:
    """Return the model that predicts `target`, and its origin.

    Args:
        target: The predicted variable.
        requested_model: The value of --model: "shipped", a stored version or a model directory. None selects the
            active model (see `load_active_model`).

    Raises:
        UsageError: If the model does not exist, or predicts another target.
    """
    directory = _locate_model(target, requested_model)
    model = load_model(directory) if directory else load_shipped_model()
    if requested_model is None:
        return model, ModelOrigin.CURRENT if directory else ModelOrigin.SHIPPED
    model_target, expected_target = model.card.target, target.name or BORDER_TARGET
    if model_target != expected_target:
        raise UsageError(
            f"Model {model.version} predicts {model_target}, not {expected_target}. Add --target {model_target}."
        )
    return model, ModelOrigin.PINNED


def open_training_record(target: Target, requested_model: str | None) -> TrainingRecord | None:
    """Return the training record of the model that `select_model` returns, or None for the shipped model."""
    directory = _locate_model(target, requested_model)
    return TrainingRecord(target, directory) if directory else None


def find_model_target(output_directory: Location, requested_model: str) -> Target:
    """Return the target that the value `requested_model` of --model predicts. Raise UsageError if it does not exist."""
    for target in list_targets(output_directory):
        if requested_model in target.list_model_versions():
            return target
    directory = _locate_model(Target(output_directory), requested_model)
    name = load_model(directory).card.target if directory else BORDER_TARGET
    return Target(output_directory, None if name == BORDER_TARGET else name)


def _locate_model(target: Target, requested_model: str | None) -> Location | None:
    """Return the directory of the model, or None for the shipped model."""
    if requested_model is None:
        version = target.read_current_version()
        if version is None and target.name:
            raise UsageError(
                f"Target {target.name} has no current model. Check --target, train a model, or select one with --model."
            )
        return target.models_directory / version if version else None
    if requested_model == SHIPPED_VERSION:
        return None
    versions = target.list_model_versions()
    if requested_model in versions:
        return target.models_directory / requested_model
    if "/" in requested_model or Path(requested_model).is_dir():
        return resolve_location(requested_model)
    raise UsageError(
        f"There is no model {requested_model}. Set --model to a model directory, or to one of: "
        f"{', '.join([*versions, SHIPPED_VERSION])}."
    )
