"""Checks that labels are sufficient to train on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fmlp_jobs.config import TrainOptions
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.labels import read_labels
from fmlp_jobs.inputs.metadata import load_metadata
from fmlp_jobs.storage import Location, resolve_location
from fmlp_jobs.tables.models import resolve_target
from fmlp_jobs.tables.saved_labels import store_submitted_labels

MIN_CLASS_SIZE = 5


def validate_labels(config: TrainOptions, images: pa.Table, output_directory: Location | None = None) -> None:
    """Raise UsageError if `config.labels` cannot train a model on `images` (`uri`, `image_id`).

    No features are required, so this can run before extraction. A label that matches several images is counted,
    because those may be duplicates. If there are too few labels and `output_directory` is given, they are stored
    there as input for `fmlp review`.
    """
    metadata = load_metadata(output_directory or resolve_location(config.out), images, config)
    labels = read_labels(config, images, metadata=metadata)
    class_indices = np.concatenate([labels.matched_rows["class_index"].to_numpy(), labels.ambiguous_class_indices])
    class_sizes = count_classes(class_indices, len(labels.classes.names))
    if output_directory and min(class_sizes) < MIN_CLASS_SIZE:
        target = resolve_target(output_directory, config.target, labels.classes.target)
        store_submitted_labels(target, labels.annotated_rows)
    require_min_class_size(class_sizes, labels.classes.names, "matched images")


def count_classes(class_indices: np.ndarray, class_count: int = 2) -> tuple[int, ...]:
    """Return the number of elements of each class. False and True are classes 0 and 1."""
    return tuple(np.bincount(class_indices, minlength=class_count).tolist())


def require_min_class_size(class_sizes: Sequence[int], class_names: Sequence[str], unit: str) -> None:
    """Raise UsageError if a class is smaller than MIN_CLASS_SIZE. `unit` is the plural noun that the sizes count."""
    if min(class_sizes) >= MIN_CLASS_SIZE:
        return
    *leading_phrases, last_phrase = (f"{size:,} {name}" for size, name in zip(class_sizes, class_names, strict=True))
    problem = "only one class" if np.count_nonzero(class_sizes) == 1 else "too few examples to train on"
    alternative = ", or clear the labels of the rare ones" if len(class_names) > 2 else ""
    raise UsageError(
        f"The labels contain {problem}: {', '.join(leading_phrases)} and {last_phrase} {unit}. "
        f"Label at least {MIN_CLASS_SIZE} of each class{alternative}."
    )
