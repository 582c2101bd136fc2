"""Comparison of the segmenters and measure versions of feature rows with those of a model's training data."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.model.card import ModelCard
from fmlp_jobs.errors import UsageError
from fmlp_jobs.tables.features import USER_MASKS_SEGMENTER
from fmlp_jobs.tables.model_origin import ModelOrigin
from fmlp_jobs.tables.partitioned import PartitionedTable
from fmlp_jobs.tables.row_status import RowStatus

PROVENANCE_COLUMNS = ("segmenter", "measure_version", "encoder")

_USER_MASKS, _OTHER_SEGMENTER = "user-supplied masks", "another segmenter"
_OTHER_MEASURES = "another version of the measures"


class FeatureMismatch(NamedTuple):
    """How `row_count` lesions differ from a model's training data.

    Attributes:
        mismatched_count: Number of lesions that differ in any way.
        counts_by_cause: Number of lesions for each difference, which is named by a phrase.
    """

    row_count: int
    mismatched_count: int
    counts_by_cause: Counter[str]


def find_mismatched_rows(card: ModelCard, rows: pa.Table) -> np.ndarray:
    """Return True for each of `rows` whose `PROVENANCE_COLUMNS` differ from those of the model's training data."""
    return np.any(list(_find_rows_by_cause(card, rows).values()), axis=0)


def find_unscorable_rows(card: ModelCard, origin: ModelOrigin, rows: pa.Table) -> np.ndarray:
    """Return True for each of `rows` whose measures have other definitions than the model's, unless it is pinned."""
    return _is_unknown(rows, "measure_version", card.measure_versions) & (origin is not ModelOrigin.PINNED)


def measure_mismatch(card: ModelCard, *tables: pa.Table) -> FeatureMismatch:
    """Count the rows of `tables` that differ from the model's training data."""
    mismatched_count, counts_by_cause = 0, Counter[str]()
    for rows in tables:
        rows_by_cause = _find_rows_by_cause(card, rows)
        mismatched_count += int(np.any(list(rows_by_cause.values()), axis=0).sum())
        counts_by_cause += Counter({cause: int(mask.sum()) for cause, mask in rows_by_cause.items()})
    return FeatureMismatch(sum(map(len, tables)), mismatched_count, counts_by_cause)


def measure_table_mismatch(card: ModelCard, features: PartitionedTable) -> FeatureMismatch:
    """Count the `ok` rows of `features` that differ from the model's training data."""
    parts = (part for _, part in features.iter_parts(["status", *PROVENANCE_COLUMNS]))
    return measure_mismatch(card, *(part.filter(pc.equal(part["status"], RowStatus.OK)) for part in parts))


def has_superseded_training_data(card: ModelCard, features: PartitionedTable) -> bool:
    """Return True if the model mixes several segmenters or measure versions, and `features` no longer has them all."""
    if len(card.segmenters) == len(card.measure_versions) == 1:
        return False
    absent_values: dict[str, set[object]] = {
        "segmenter": set(card.segmenters),
        "measure_version": set(card.measure_versions),
    }
    for _, part in features.iter_parts(["status", *absent_values]):
        rows = part.filter(pc.equal(part["status"], RowStatus.OK))
        for name, values in absent_values.items():
            values.difference_update(pc.unique(rows[name]).to_pylist())
    return any(absent_values.values())


def check_feature_compatibility(card: ModelCard, origin: ModelOrigin, mismatch: FeatureMismatch) -> list[str]:
    """Return a notice for a `mismatch` that is permitted, or an empty list if there is none.

    Raises:
        UsageError: If the model is not pinned and all rows mismatch. The shipped model accepts any segmenter.
    """
    if not mismatch.mismatched_count:
        return []
    cause = (
        f"Model {card.version} was not trained on features like these, which come from "
        f"{' and '.join(mismatch.counts_by_cause)}"
    )
    other_version_count = mismatch.counts_by_cause[_OTHER_MEASURES]
    if origin is ModelOrigin.CURRENT and mismatch.mismatched_count == mismatch.row_count:
        raise UsageError(f"{cause}. Train again with --labels, or accept the mismatch with --model {card.version}.")
    if origin is ModelOrigin.SHIPPED and other_version_count == mismatch.row_count:
        raise UsageError(f"{cause}. Update them with fmlp extract, or accept the mismatch with --model shipped.")
    if mismatch.mismatched_count < mismatch.row_count:
        cause += f" ({mismatch.mismatched_count:,} of {mismatch.row_count:,} lesions)"
    if other_version_count and origin is not ModelOrigin.PINNED:
        return [f"{cause}. {other_version_count:,} have no score; run fmlp extract on the whole of each SOURCE."]
    return [f"{cause}. Its scores may be inaccurate; train on your own labels to correct that."]


def _find_rows_by_cause(card: ModelCard, rows: pa.Table) -> dict[str, np.ndarray]:
    has_other_masks = _is_unknown(rows, "segmenter", card.segmenters)
    has_user_mask = ~_is_unknown(rows, "segmenter", [USER_MASKS_SEGMENTER])
    has_other_encoder = _is_unknown(rows, "encoder", [card.encoder]) if card.encoder else False
    return {
        _USER_MASKS: has_other_masks & has_user_mask,
        _OTHER_SEGMENTER: has_other_masks & ~has_user_mask | has_other_encoder,
        _OTHER_MEASURES: _is_unknown(rows, "measure_version", card.measure_versions),
    }


def _is_unknown(rows: pa.Table, column: str, known_values: list[str] | list[int]) -> np.ndarray:
    if column not in rows.column_names:
        return np.ones(len(rows), bool)
    return ~pc.is_in(rows[column], pa.array(known_values, rows[column].type)).to_numpy()
