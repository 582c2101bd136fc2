"""The result of `fmlp train`."""

from typing import Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from fmlp_core.evaluation.summary import LabelSummary
from fmlp_core.model.interval import ConfidenceInterval
from fmlp_jobs.runtime.results.base import ResultModel, optional_field


class TrainingWorker(ResultModel):
    """One worker process."""

    rank: int = Field(description="Index of the worker.")
    host: str = Field(description="Host name of the worker's node.")
    pid: int = Field(description="Process id of the worker.")
    tasks: int = Field(description="Number of fitting tasks that the worker completed.")


class TrainResult(ResultModel):
    """The outcome of training. The record of a failed run has only the fields that were known when it failed."""

    target: str | None = Field(description="Name of the trained target; null for the border.")
    protocol: Literal["default", "paper"] = Field(description="Value of `--protocol`.")
    labels: LabelSummary = Field(description="Outcome of joining the label file to the features table.")
    skipped: bool | None = optional_field("True if the stored results were up to date, so that nothing was fitted.")
    trainer: str | None = optional_field(
        "Class that ran the fits: Ray Train's on a cluster or for large work, else joblib's. Absent if skipped."
    )
    workers: list[TrainingWorker] | None = optional_field("Its workers. Absent if training was skipped.")
    version: str | None = optional_field("Version of the saved model. The paper's protocol saves none.")
    promoted: bool | None = optional_field("True if the saved model is the current model.")
    reason: str | None = Field(default=None, description="Why the saved model was not promoted; null if it was.")
    auc: ConfidenceInterval | None = optional_field("AUC of the saved model: on the fixed test set, or out of bag.")
    balanced_accuracy: ConfidenceInterval | None = optional_field("Its balanced accuracy on the same lesions.")
    features: list[str] | None = optional_field("Names of its input features.")
    warnings: list[str] | None = optional_field("Reasons to distrust its metrics.")

    @model_serializer(mode="wrap")
    def _omit_reason_without_model(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Store `reason`, even if it is null, exactly when a model was saved."""
        fields = serialize(self)
        if self.version is None:
            fields.pop("reason", None)
        return fields
