"""The rule that decides whether a newly trained model replaces the current one."""

from dataclasses import dataclass, replace

import numpy as np

from fmlp_core.evaluation.intervals import compute_interval_by_group
from fmlp_core.evaluation.metrics import ScoredLesions, estimate_auc
from fmlp_core.model.interval import CHANCE_AUC, ConfidenceInterval

AUC_TOLERANCE = 0.01  # refitting with another seed changes the out-of-bag AUC by up to this much
MIN_LABEL_FRACTION = 0.7  # a model with fewer labels, relative to the current one, must be significantly better


@dataclass(frozen=True)
class PairedScores:
    """Two models' scores of the same lesions. Neither score comes from a network that was trained on the lesion."""

    candidate: ScoredLesions
    current_probabilities: np.ndarray

    def estimate_auc_gain(self) -> ConfidenceInterval | None:
        """Return the candidate's AUC minus the current model's, or None if fewer than two classes are present."""
        if len(np.unique(self.candidate.labels)) < 2:
            return None
        current_scores = replace(self.candidate, probabilities=self.current_probabilities)
        auc_difference = estimate_auc(self.candidate) - estimate_auc(current_scores)
        return compute_interval_by_group(auc_difference, self.candidate, is_out_of_bag=True, is_difference=True)


def check_above_chance(auc: ConfidenceInterval) -> str | None:
    """Return why a model with the out-of-bag `auc` cannot be promoted, or None if it can."""
    if auc.low > CHANCE_AUC:
        return None
    return f"Its AUC is {auc.format_text()}, so it may be no better than chance; more labels may help."


def check_not_worse(
    scores: PairedScores | None, current_version: str, label_counts: tuple[int, int], *, is_current_manual: bool
) -> str | None:
    """Return why the candidate cannot replace the current model, or None if it can.

    Args:
        scores: Both models' scores; None if they predict different classes.
        current_version: The version of the current model.
        label_counts: The numbers of training lesions of the candidate and of the current model.
        is_current_manual: True if `fmlp promote` selected the current model, which only a better model replaces.
    """
    auc_gain = scores.estimate_auc_gain() if scores else None
    evidence = f"There are no labels on which it and model {current_version} can both be scored fairly."
    if scores and auc_gain:
        evidence = (
            f"Its AUC differs from that of model {current_version} by {auc_gain.format_text('+.3f')}, "
            f"on {len(scores.candidate.labels):,} lesions that both can be scored on fairly."
        )
    if auc_gain and auc_gain.low > 0:
        return None
    if label_counts[0] < MIN_LABEL_FRACTION * label_counts[1]:
        return (
            f"It has {label_counts[0]:,} labels against the current model's {label_counts[1]:,}, and is not clearly "
            f"better. {evidence}"
        )
    if is_current_manual and not (auc_gain and auc_gain.mean > AUC_TOLERANCE):
        return f"It is not better than the model that fmlp promote made current. {evidence}"
    if auc_gain and auc_gain.mean < -AUC_TOLERANCE:
        return f"It is worse than the current model. {evidence}"
    return None
