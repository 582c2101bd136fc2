"""The data of the lesion screen: one row's cells and scores, and the distribution of each measure."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import MEASURES
from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.tables.features import compute_content_hash
from fmlp_jobs.tables.models import BORDER_TARGET
from fmlp_jobs.tables.predictions import read_scoring_summary
from fmlp_jobs.tables.row_status import RowStatus
from fmlp_jobs.viewer.concurrency import map_in_batches
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.prediction_columns import PredictionColumns, get_column_prefix

_MAX_SAMPLED_PARTS = 50
_SAMPLE_SIZE = 50_000  # rows
_BIN_COUNT = 28
_PERCENTILES = np.arange(101)
_HISTOGRAM_PERCENTILES = (1, 99)  # values outside these are counted in the first and last bin


def describe_lesion(snapshot: Snapshot, address: RowAddress) -> dict[str, Any]:
    """Return a row's `cells`, its `scores`, and which of the user's changes no run has applied yet."""
    cells = snapshot.read_row(address, [column.name for column in snapshot.list_columns()])
    corrected_mask = snapshot.corrections.store.read_mask(cells["content_hash"]) if cells["corrected"] else None
    saved_hashes = snapshot.labels[0].read_saved_labels()["content_hash"].to_pylist()
    return {
        "part": address.part_index,
        "cells": cells,
        "scores": [score for source in snapshot.predictions if (score := _get_score(snapshot, source, cells))],
        "is_mask_pending": cells["correction"] != (corrected_mask and compute_content_hash(corrected_mask)),
        "is_exclusion_pending": cells["excluded"] != (cells["status"] == RowStatus.EXCLUDED),
        "is_label_saved": cells["content_hash"] in saved_hashes,
    }


def _get_score(snapshot: Snapshot, source: PredictionColumns, cells: dict[str, Any]) -> dict[str, Any] | None:
    target, prefix = source.target, get_column_prefix(source.target)
    probabilities = [cells[name] for name in source.list_score_columns() if cells[name] is not None]
    if not probabilities:
        return None
    summary = snapshot.cache.get_or_load(
        ("scoring", target.name, snapshot.version), lambda: read_scoring_summary(target)
    )
    is_summary_current = summary is not None and summary.model.version == cells[f"{prefix}model"]
    return {
        "target": target.name or BORDER_TARGET,
        "predicted_label": cells[f"{prefix}predicted_label"],
        "probability": max(probabilities),  # with several classes, that of the predicted one
        "lower": cells[f"{prefix}p_lower"],
        "upper": cells[f"{prefix}p_upper"],
        "uncertain": cells[f"{prefix}uncertain"],
        "in_training_set": cells.get(f"{prefix}in_training_set"),
        "threshold": summary.model.threshold if summary and is_summary_current else None,
    }


def compute_distributions(snapshot: Snapshot) -> dict[str, Any]:
    """Return the `percentiles`, histogram `counts` and histogram `range` of each measure that has values.

    They are exact up to `_SAMPLE_SIZE` rows, and come from a systematic sample of the `ok` rows beyond that.
    """
    names = [measure.name for measure in MEASURES]
    part_stride = max(1, math.ceil(len(snapshot.part_indices) / _MAX_SAMPLED_PARTS))
    row_stride = max(1, math.ceil(snapshot.row_count / part_stride / _SAMPLE_SIZE))

    def read_sample(part_index: int) -> pa.Table:
        rows = snapshot.features.read_part_uncached(part_index, ["status", *names])
        sample = rows.take(np.arange(0, len(rows), row_stride))
        return sample.filter(pc.field("status") == RowStatus.OK)

    def load_sample(part_index: int) -> pa.Table:
        key = ("sample", part_index, snapshot.features.versions[part_index], row_stride)
        return snapshot.cache.get_or_load(key, lambda: read_sample(part_index))

    samples = list(map_in_batches(load_sample, snapshot.part_indices[::part_stride]))
    distributions = {}
    for name in names if samples else ():
        values = np.concatenate([sample[name].drop_null().to_numpy() for sample in samples])
        if len(values):
            percentiles = np.percentile(values, _PERCENTILES)
            minimum, maximum = percentiles[list(_HISTOGRAM_PERCENTILES)]
            counts, edges = np.histogram(values.clip(minimum, maximum), _BIN_COUNT, (minimum, maximum))
            distributions[name] = {
                "percentiles": percentiles.tolist(),
                "counts": counts.tolist(),
                "range": [edges[0], edges[-1]],
            }
    return distributions
