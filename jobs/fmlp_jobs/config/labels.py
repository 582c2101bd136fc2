"""The options for reading label files."""

from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from fmlp_jobs.config.base import TargetOptions
from fmlp_jobs.config.fields import declare_option
from fmlp_jobs.config.metadata import REPEATABLE, MetadataOptions, PathStrings

LABELS_DESCRIPTION = "CSV, xlsx or Parquet file with an image id and a label on each row. May be repeated."

RequiredLabels = Annotated[PathStrings, Field(min_length=1)]


class LabelOptions(MetadataOptions, TargetOptions):
    """Options of the commands that read labels."""

    labels: PathStrings = declare_option((), LABELS_DESCRIPTION, metavar="FILE")
    label_column: str | None = declare_option(
        None, "The column that contains the labels, if it is ambiguous.", metavar="COLUMN"
    )
    positive: Annotated[tuple[str, ...], REPEATABLE] = declare_option(
        (), "A label of the positive class (irregular, for borders). May be repeated.", metavar="VALUE"
    )
    multiclass: bool = declare_option(False, "Treat every label value as a class of its own.")
    group_column: str | None = declare_option(
        None, "A label or metadata column whose values, like patient ids, are never split.", metavar="COLUMN"
    )

    @field_validator("multiclass")
    @classmethod
    def _reject_positive_values(cls, multiclass: bool, validation_info: ValidationInfo) -> bool:
        if multiclass and validation_info.data.get("positive"):
            raise ValueError("it has no positive class, so it cannot be combined with 'positive'")
        return multiclass
