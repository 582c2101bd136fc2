"""Selection of a feature set on training data, with logistic regression as a fast proxy for the networks."""

import numpy as np

from fmlp_core.evaluation.candidates import cross_validate_logistic_regression
from fmlp_core.evaluation.metrics import ScoredLesions, estimate_auc
from fmlp_core.evaluation.splits import LabeledDataset, subsample_classes
from fmlp_core.model.inputs import build_input_matrix

_MAX_ROWS_PER_CLASS = 1000
# Without this margin, selection among equivalent feature sets would fit noise and bias the out-of-bag metrics.
_MIN_AUC_GAIN = 0.02


def select_features(training_set: LabeledDataset, seed: int) -> tuple[str, ...]:
    """Return `training_set.feature_names`, or a fallback set whose cross-validated AUC is `_MIN_AUC_GAIN` higher."""
    if not training_set.fallback_feature_sets:
        return training_set.feature_names
    subsample = training_set.select_rows(subsample_classes(training_set.labels, _MAX_ROWS_PER_CLASS, seed))
    feature_sets = (subsample.feature_names, *subsample.fallback_feature_sets)
    aucs = []
    for feature_names in feature_sets:
        inputs = build_input_matrix(subsample.columns, feature_names)
        probabilities = cross_validate_logistic_regression(
            inputs, subsample.labels, subsample.group_ids, subsample.class_count, seed
        )
        aucs.append(estimate_auc(ScoredLesions(subsample.labels, probabilities, subsample.group_ids)).value)
    aucs[0] += _MIN_AUC_GAIN
    return feature_sets[int(np.argmax(aucs))]
