"""The hashes that identify a training run's inputs.

Both are stored. Any change to the hashed bytes retrains every existing output directory.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np

from fmlp_core.evaluation import METHOD_VERSION
from fmlp_jobs.config import TrainOptions
from fmlp_jobs.tables.model_compatibility import PROVENANCE_COLUMNS
from fmlp_jobs.training.training_set import TrainingSet

_MODEL_VERSION_LENGTH = 12  # hexadecimal digits


def compute_model_version(config: TrainOptions, training_set: TrainingSet, feature_names: Sequence[str]) -> str:
    """Hash the inputs that determine the model on `feature_names`. No other measure and no test lesion affects it."""
    dataset = training_set.dataset.select_rows(training_set.dataset.is_training)
    classes = training_set.classes
    settings = [METHOD_VERSION, config.seed, config.seeds, feature_names, classes.target, classes.names]
    group_ids = np.unique(dataset.group_ids, return_inverse=True)[1]
    arrays = (*(dataset.columns[name] for name in feature_names), dataset.labels, group_ids, dataset.is_evaluable)
    return _compute_hash(settings, arrays)[:_MODEL_VERSION_LENGTH]


def compute_fingerprint(config: TrainOptions, training_set: TrainingSet) -> str:
    """Hash all inputs of the model and of the reports. The label file's path is excluded."""
    dataset = training_set.dataset
    settings = [
        compute_model_version(config, training_set, dataset.feature_names),
        config.protocol,
        dataset.fallback_feature_sets,
        training_set.test_set_description,
        [training_set.list_training_values(column) for column in PROVENANCE_COLUMNS],
        training_set.table.select(["uri", "selection"]).to_pydict(),
        {name: values.tolist() for name, values in training_set.subgroups.items()},
        training_set.label_summary.model_dump(exclude={"file"}),
    ]
    return _compute_hash(settings, (*dataset.columns.values(), dataset.labels, dataset.group_ids, dataset.is_training))


def _compute_hash(settings: object, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for array in arrays:
        if array.dtype == object:  # embeddings
            digest.update(b"".join(array))
        else:  # NaN has many bit patterns, and infinity has one
            digest.update(np.nan_to_num(array.astype(np.float64), nan=np.inf).tobytes())
    return digest.hexdigest()
