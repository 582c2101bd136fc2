"""Synthetic features tables and label files, for testing the steps that follow extraction."""

import numpy as np
import pyarrow as pa

from fmlp_core.border.measures import MEASURE_VERSION, MEASURES
from fmlp_core.segmentation.embedding import EMBEDDING_SIZE, encode_embedding
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import FEATURES_SCHEMA, ROWS_PER_PART, open_features_table

_LOGIT_SCALE = 3  # keeps the sigmoid in its nearly linear range


def generate_measures(is_positive, effect_size, seed):
    """Return random in-range measures. Only convexity differs by class, by `effect_size` standard deviations."""
    rng = np.random.default_rng(seed)
    measures = {}
    for measure in MEASURES:
        minimum, maximum = measure.range
        z_scores = rng.normal(size=len(is_positive))
        if measure.name == "convexity":
            z_scores -= effect_size * (is_positive - 0.5)
        measures[measure.name] = minimum + min(maximum - minimum, 1) / (1 + np.exp(-z_scores / _LOGIT_SCALE))
    return measures


def generate_embeddings(class_indices, effect_size, seed=0):
    """Return random embeddings whose class means are about `effect_size` standard deviations apart."""
    rng = np.random.default_rng(seed)
    class_means = rng.normal(size=(max(class_indices) + 1, EMBEDDING_SIZE)) * effect_size / np.sqrt(2 * EMBEDDING_SIZE)
    embeddings = class_means[class_indices] + rng.normal(size=(len(class_indices), EMBEDDING_SIZE))
    return list(map(encode_embedding, embeddings))


def generate_feature_rows(row_count, effect_size=2.5, seed=0, **columns):
    """Return a features table with the image ids `lesion_<index>`, in which the odd indices are irregular.

    Each keyword in `columns` overrides a column, with one value for all rows or a list of values.
    """
    image_ids = [f"lesion_{index}" for index in range(row_count)]
    values_by_column = generate_measures(np.arange(row_count) % 2, effect_size, seed) | {
        "image_id": image_ids,
        "uri": [f"/archive/{image_id}.jpg" for image_id in image_ids],
        "content_hash": image_ids,
        "status": "ok",
        "segmenter": "generated",
        "measure_version": MEASURE_VERSION,
        **columns,
    }

    def build_column(field):
        values = values_by_column.get(field.name)
        if isinstance(values, list | np.ndarray):
            return pa.array(values, field.type, from_pandas=True)
        return pa.repeat(pa.scalar(values, field.type), row_count)

    return pa.table([build_column(field) for field in FEATURES_SCHEMA], schema=FEATURES_SCHEMA)


def write_features(output_directory, table, rows_per_part=ROWS_PER_PART):
    """Write `table` as the features table of `output_directory`."""
    features = open_features_table(resolve_location(str(output_directory)))
    for part_index, offset in enumerate(range(0, len(table), rows_per_part)):
        features.write_part(part_index, table.slice(offset, rows_per_part))


def write_border_labels(path, row_count):
    """Write the true labels of `generate_feature_rows(row_count)` to the CSV file `path`, and return `path`."""
    rows = (f"lesion_{index},{'irregular' if index % 2 else 'regular'}\n" for index in range(row_count))
    path.write_text("image_id,label\n" + "".join(rows))
    return path
