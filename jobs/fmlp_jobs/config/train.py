"""The options of `fmlp train`."""

from typing import Any, Literal

from pydantic import ValidationInfo, field_validator

from fmlp_jobs.config.fields import Conditions, declare_option
from fmlp_jobs.config.labels import LABELS_DESCRIPTION, LabelOptions, RequiredLabels
from fmlp_jobs.config.subgroups import Names, SubgroupOptions


class TrainOptions(SubgroupOptions, LabelOptions):
    """Options that `train` and `run` share."""

    features: Names = declare_option(
        (),
        "Model inputs: paper, full, abcd, embedding, measures or numeric metadata columns. "
        "Default: full for the border, and otherwise chosen on the training set.",
        metavar="NAME,...",
    )
    protocol: Literal["default", "paper"] = declare_option(
        "default", "paper: the published training protocol, with a separate report."
    )
    study: bool = declare_option(False, "Add an ablation of the fuzzy components, with and without label noise.")
    seeds: int = declare_option(10, "Number of random splits per split ratio.", ge=2, le=1000)
    seed: int = declare_option(0, "Seed of the first split.", ge=0, le=2**31)
    split_column: str | None = declare_option(
        None, "A label or metadata column of train and test, which fixes the test set.", metavar="COLUMN"
    )
    hold_out: Conditions = declare_option(
        (), "Test on the lesions with this value, and train on the others. May be repeated.", metavar="COLUMN=VALUE"
    )

    @field_validator("study", "split_column", "hold_out")
    @classmethod
    def _require_default_protocol(cls, value: Any, validation_info: ValidationInfo) -> Any:
        if value and validation_info.data.get("protocol") == "paper":
            raise ValueError("it requires the default protocol, but 'protocol' is 'paper'")
        return value

    @field_validator("protocol")
    @classmethod
    def _require_two_classes(cls, protocol: str, validation_info: ValidationInfo) -> str:
        if protocol == "paper" and validation_info.data.get("multiclass"):
            raise ValueError("the paper's protocol has two classes, but 'multiclass' is set")
        return protocol

    @field_validator("hold_out")
    @classmethod
    def _reject_split_column(cls, hold_out: tuple[str, ...], validation_info: ValidationInfo) -> tuple[str, ...]:
        if hold_out and validation_info.data.get("split_column"):
            raise ValueError("'split_column' already fixes the test set; use only one of them")
        return hold_out


class TrainConfig(TrainOptions):
    """Compare the F-MLP with its baselines on labelled lesions, and fit the final model."""

    command = "train"
    entry_point = "train:train"

    labels: RequiredLabels = declare_option(..., LABELS_DESCRIPTION, metavar="FILE")
