"""The result of `fmlp evaluate`."""

from pydantic import Field

from fmlp_core.evaluation.summary import LabelSummary, SubgroupMetrics
from fmlp_core.model.interval import ConfidenceInterval
from fmlp_jobs.runtime.results.base import ResultModel


class EvaluateResult(ResultModel):
    """A frozen model's metrics. With more than two classes, rates and AUCs are means over the classes."""

    model: str = Field(description="Version of the model.")
    target: str | None = Field(description="Name of the predicted target; null for the border.")
    labels: LabelSummary = Field(description="Outcome of joining the label file to the features table.")
    row_count: int = Field(description="Number of lesions on which the metrics are computed.")
    group_count: int = Field(description="Number of their groups, which are the samples of every interval.")
    in_training_set: int | None = Field(
        description="Number of labelled lesions that are left out because the model was trained on their group; null "
        "if the model came without its training set."
    )
    unscored: int = Field(description="Number of labelled lesions that are left out because they have no score.")
    auc: ConfidenceInterval = Field(description="Area under the ROC curve.")
    balanced_accuracy: ConfidenceInterval = Field(description="Mean over the classes of the fraction found.")
    accuracy: ConfidenceInterval = Field(description="Fraction of the lesions that are classified correctly.")
    sensitivity: ConfidenceInterval = Field(description="True positive rate at the model's threshold.")
    specificity: ConfidenceInterval = Field(description="True negative rate at the model's threshold.")
    f1: ConfidenceInterval = Field(description="F1 score at the model's threshold.")
    brier: ConfidenceInterval = Field(description="Mean squared error of the probabilities.")
    framing_auc: ConfidenceInterval | None = Field(description="AUC of a control that sees framing, size and flags.")
    subgroups: list[SubgroupMetrics] = Field(description="Metrics by skin type, sex, site and each column of `--by`.")
    warnings: list[str] = Field(description="Reasons to distrust the metrics.")
