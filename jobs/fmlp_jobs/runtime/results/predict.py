"""The result of `fmlp predict`."""

from pydantic import Field

from fmlp_jobs.runtime.results.base import ResultModel
from fmlp_jobs.tables.model_origin import ModelOrigin


class PredictResult(ResultModel):
    """The state of the predictions table after the run."""

    model: str = Field(description="Version of the model that computed the predictions.")
    origin: ModelOrigin = Field(
        description="How the model was selected: `current`, `shipped`, or `pinned` by `--model`."
    )
    notices: list[str] = Field(description="Warnings about features that differ from the model's training data.")
    lesions: int = Field(description="Number of rows in the predictions table.")
    positive: int | None = Field(description="Number of lesions classified as positive; null with more than 2 classes.")
    uncertain: int = Field(description="Number of lesions whose probability interval contains the threshold.")
    target: str | None = Field(description="Name of the predicted target; null for the border.")
    parts_rewritten: int = Field(description="Number of part files that this run wrote.")
    unscored: int = Field(default=0, description="Number of lesions that have no score and no label.")
    class_counts: dict[str, int] = Field(default={}, description="Number of lesions by predicted class.")
