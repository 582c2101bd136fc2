"""`--protocol paper`: the published experiment. It saves no model, and stores its results in `reports/paper/`."""

from functools import partial
from itertools import chain, cycle, islice, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import measure_border
from fmlp_core.evaluation.paper_protocol import augment_mask, build_paper_summary, run_paper_split
from fmlp_core.evaluation.splits import TRAIN_FRACTIONS, LabeledDataset
from fmlp_core.evaluation.summary import PaperSummary
from fmlp_core.imaging.masks import unpack_mask
from fmlp_jobs.config import TrainOptions
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.models import Target
from fmlp_jobs.training.distributed import Execution, run_tasks
from fmlp_jobs.training.training_set import PAPER_PROTOCOL_MEASURES, TrainingSet
from fmlp_jobs.training.validation import count_classes, require_min_class_size


def run_paper_protocol(
    config: TrainOptions, run: RunContext, target: Target, training_set: TrainingSet, fingerprint: str
) -> tuple[PaperSummary, Execution]:
    """Run the published experiment on `training_set`, and store the results under `target`.

    Returns:
        The stored summary, and how the fits were run.
    """
    dataset, augmented_count = _build_balanced_dataset(run, training_set, config.seed)
    split_parameters = product(TRAIN_FRACTIONS, range(config.seed, config.seed + config.seeds))
    tasks = [partial(run_paper_split, train_fraction=fraction, seed=seed) for fraction, seed in split_parameters]
    results, execution = run_tasks(run, dataset, tasks)
    fits = list(chain.from_iterable(results))
    summary = build_paper_summary(
        fingerprint=fingerprint,
        classes=training_set.classes.names,
        labels=training_set.label_summary,
        dataset=dataset,
        augmented_count=augmented_count,
        fits=fits,
    )
    target.write_paper_results(summary, metrics=pa.Table.from_pylist([fit.to_row() for fit in fits]))
    return summary, execution


def _build_balanced_dataset(run: RunContext, training_set: TrainingSet, seed: int) -> tuple[LabeledDataset, int]:
    """Oversample the minority class with augmented masks. Return the data set and the number of added rows."""
    measure_matrix = np.column_stack([training_set.dataset.columns[name] for name in PAPER_PROTOCOL_MEASURES])
    is_complete = ~np.isnan(measure_matrix).any(axis=1)
    measure_matrix, is_positive = measure_matrix[is_complete], training_set.dataset.labels[is_complete] == 1
    negative_count, positive_count = class_sizes = count_classes(is_positive)
    require_min_class_size(class_sizes, training_set.classes.names, "lesions with both of the paper's measures")

    is_minority_positive = positive_count < negative_count
    with run.time_stage("augment"):
        minority_uris = training_set.table["uri"].filter(is_complete).filter(is_positive == is_minority_positive)
        sample_count = abs(positive_count - negative_count)
        augmented_matrix = _measure_augmented_masks(run.output_directory, minority_uris, sample_count, seed)
    measure_matrix = np.vstack([measure_matrix, augmented_matrix])
    is_positive = np.append(is_positive, np.full(len(augmented_matrix), is_minority_positive))

    dataset = LabeledDataset(
        columns=dict(zip(PAPER_PROTOCOL_MEASURES, measure_matrix.T, strict=True)),
        feature_names=PAPER_PROTOCOL_MEASURES,
        labels=is_positive.astype(int),
        # As published, each row is its own group, so copies of a training lesion leak into the test set.
        group_ids=np.arange(len(is_positive)),
        is_evaluable=np.ones(len(is_positive), bool),
    )
    return dataset, len(augmented_matrix)


def _measure_augmented_masks(
    output_directory: Location, uris: pa.ChunkedArray, sample_count: int, seed: int
) -> np.ndarray:
    """Measure `sample_count` randomly rotated and flipped masks, cycling through the lesions in `uris`.

    Returns:
        A matrix with a column for each of PAPER_PROTOCOL_MEASURES, without the samples that have a null measure.
    """
    packed_masks: dict[str, bytes] = {}
    if sample_count:
        for _, part in open_features_table(output_directory).iter_parts(["uri", "mask"]):
            rows = part.filter(pc.is_in(part["uri"], uris))
            packed_masks.update(zip(rows["uri"].to_pylist(), rows["mask"].to_pylist(), strict=True))

    rng = np.random.default_rng(seed)
    measure_matrix = np.empty((sample_count, len(PAPER_PROTOCOL_MEASURES)))
    with track_progress("Augmenting", sample_count, "masks") as advance:
        for sample_index, uri in enumerate(islice(cycle(uris.to_pylist()), sample_count)):
            measures = measure_border(augment_mask(unpack_mask(packed_masks[uri]), rng))
            measure_matrix[sample_index] = np.array([measures[name] for name in PAPER_PROTOCOL_MEASURES], float)
            advance(1)
    return measure_matrix[~np.isnan(measure_matrix).any(axis=1)]
