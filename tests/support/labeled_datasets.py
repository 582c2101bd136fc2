"""Synthetic labeled data sets whose optimal classifier is known."""

import numpy as np
from scipy.special import expit

from fmlp_core.evaluation.framing import FRAMING_COLUMNS
from fmlp_core.evaluation.metrics import ScoredLesions
from fmlp_core.evaluation.splits import LabeledDataset


def generate_dataset(row_count, class_separation, seed=0):
    """Return lesions with alternating labels, each in its own group. The features are the paper's two measures.

    Only convexity depends on the label. It is a monotonic function of a normal variable whose class means differ by
    `class_separation` standard deviations, so the optimal AUC is Φ(class_separation / √2).
    """
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    latent_values = rng.normal(size=row_count) + class_separation * (labels - 0.5)
    columns = {name: np.ones(row_count) for name in FRAMING_COLUMNS} | {
        "convexity": convert_to_convexity(latent_values),
        "fractal_dimension": 1 + expit(rng.normal(size=row_count) / 3),
        "area_fraction": expit(rng.normal(size=row_count) / 3),
    }
    feature_names = ("fractal_dimension", "convexity")
    return LabeledDataset(columns, feature_names, labels, np.arange(row_count), np.ones(row_count, bool))


def convert_to_convexity(latent_values):
    """Map values of `generate_dataset`'s normal variable to convexities."""
    return expit(-latent_values / 3)


def create_scored_lesions(labels, positive_probabilities, group_ids=None, threshold=0.5):
    """Return the `ScoredLesions` of two classes. By default, each lesion is its own group."""
    probabilities = np.column_stack([1 - positive_probabilities, positive_probabilities])
    group_ids = np.arange(len(labels)) if group_ids is None else group_ids
    return ScoredLesions(np.asarray(labels, int), probabilities, group_ids, threshold)
