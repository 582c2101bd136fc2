"""The choice of the one model whose metrics the top of the report shows."""

from dataclasses import dataclass

from fmlp_core.evaluation.summary import EvaluationSummary, TrainingSummary
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.predictions import ScoringSummary, read_scoring_summary


@dataclass(frozen=True)
class ModelResults:
    """The stored results of a target, each of which may be absent or describe a different model.

    Attributes:
        training: The results of the last training.
        evaluation: The results of the last evaluation of a frozen model.
        scoring: The summary of the predictions.
        current_version: The version of the promoted model; None if there is none or it is the shipped one.
    """

    training: TrainingSummary | None
    evaluation: EvaluationSummary | None
    scoring: ScoringSummary | None
    current_version: str | None

    @property
    def has_outdated_scores(self) -> bool:
        """True if another model has become current since the scores were computed without --model."""
        if self.scoring is None or self.scoring.origin is ModelOrigin.PINNED:
            return False
        was_current = self.scoring.origin is ModelOrigin.CURRENT
        return self.current_version != (self.scoring.model.version if was_current else None)

    def select_headline(self, is_evaluation_newest: bool) -> TrainingSummary | EvaluationSummary | None:
        """Return the metrics for the top of the report, or None if no stored metrics describe a model in use.

        If `is_evaluation_newest`, return `evaluation`. Otherwise return `evaluation`, or else `training`, if it
        describes the model in use. If no model is in use, return `training`, or else `evaluation`.
        """
        if self.evaluation and is_evaluation_newest:
            return self.evaluation
        scoring_version = self.scoring.model.version if self.scoring else None
        versions = [self.current_version] if self.has_outdated_scores or not self.scoring else []
        for version in (*versions, scoring_version):
            for summary in (self.evaluation, self.training):
                if summary and summary.model.version == version:
                    return summary
        return None if self.scoring or self.current_version else self.training or self.evaluation


def count_evaluated_lesions(summary: TrainingSummary | EvaluationSummary) -> int:
    """Return the number of lesions on which the metrics of `summary.model` are computed."""
    if isinstance(summary, EvaluationSummary):
        return summary.row_count
    return summary.test_set.test_count if summary.test_set else summary.labels.counted


def read_model_results(target: Target) -> ModelResults:
    """Return the stored results of `target`."""
    return ModelResults(
        training=target.read_training_summary(),
        evaluation=target.read_evaluation(),
        scoring=read_scoring_summary(target),
        current_version=target.read_current_version(),
    )
