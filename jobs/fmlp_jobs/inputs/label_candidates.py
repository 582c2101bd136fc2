"""The lesions to label next, for the review page and the viewer."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.inputs.active_learning import compute_sampling_keys, preselect_for_labeling, select_for_labeling
from fmlp_jobs.inputs.lesions import create_no_features_error
from fmlp_jobs.inputs.part_scoring import PartScorer
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.corrections import CorrectionStore, is_in_set
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.model_selection import load_active_model
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.row_status import RowStatus

_IDENTITY_COLUMNS = ("image_id", "uri", "content_hash")
_PREDICTION_COLUMNS = ("label", "probability", "p_lower", "p_upper", "uncertain")


@dataclass(frozen=True)
class Candidate:
    """An unlabeled lesion, and its position in the features table.

    Attributes:
        is_random: True if it belongs to the random sample.
        prediction: The border model's `_PREDICTION_COLUMNS`, or None if it has no score.
    """

    image_id: str
    uri: str
    content_hash: str
    part_index: int
    row_index: int
    is_random: bool
    prediction: dict[str, Any] | None


class CandidateSelection(NamedTuple):
    """The selected `candidates` in display order, and the identity columns of the unlabeled `offered_hashes`."""

    candidates: list[Candidate]
    offered_rows: list[dict[str, str]]
    unlabeled_count: int
    model_version: str


def select_candidates(
    output_directory: Location, labeled_hashes: Collection[str], max_count: int, offered_hashes: Collection[str] = ()
) -> CandidateSelection:
    """Select up to `max_count` lesions by `select_for_labeling`. Byte-identical files count as one lesion.

    Lesions whose `content_hash` is in `labeled_hashes` are omitted, and so are excluded images. `offered_hashes` are
    the content hashes of an earlier selection.

    Raises:
        UsageError: If there are no features, or the border's model is unusable.
    """
    features = open_features_table(output_directory)
    if not features.versions:
        raise create_no_features_error(output_directory)
    model, origin = load_active_model(Target(output_directory))
    scorer = PartScorer(model, origin, None, output_directory, features)
    omitted_hashes = {*labeled_hashes, *CorrectionStore(output_directory).read_exclusions()}
    parts, sampling_keys_by_part, offered_rows = [], [], []
    for part_index, part in features.iter_parts([*_IDENTITY_COLUMNS, "status"]):
        is_unlabeled = pc.and_not(
            pc.equal(part["status"], RowStatus.OK), is_in_set(part["content_hash"], omitted_hashes)
        )
        row_indices = np.flatnonzero(is_unlabeled.to_numpy())
        rows = part.select(_IDENTITY_COLUMNS).take(row_indices)
        predictions, _ = scorer.score_part(part_index)
        # For a multiclass model, this is the probability of the predicted class.
        probability = pc.max_element_wise(*predictions.select(model.card.score_columns).columns)
        predictions = predictions.append_column("probability", probability)
        predictions = predictions.take(pc.index_in(rows["uri"], predictions["uri"]))
        sampling_keys = compute_sampling_keys(rows["content_hash"].to_pylist())
        margins = np.abs(predictions["probability"].to_numpy() - (model.threshold or 0))
        columns = {
            **{name: rows[name] for name in _IDENTITY_COLUMNS},
            **{name: predictions[name] for name in _PREDICTION_COLUMNS},
            "part_index": np.full(len(rows), part_index),
            "row_index": row_indices,
            "sampling_key": sampling_keys,
            "margin": margins,
        }
        parts.append(pa.table(columns).take(preselect_for_labeling(sampling_keys, margins, max_count)))
        sampling_keys_by_part.append(sampling_keys)
        offered_rows += rows.filter(is_in_set(rows["content_hash"], offered_hashes)).to_pylist()

    rows = pa.concat_tables(parts)
    sampling_keys, unique_indices = np.unique(rows["sampling_key"].to_numpy(), return_index=True)
    indices, is_random = select_for_labeling(sampling_keys, rows["margin"].to_numpy()[unique_indices], max_count)
    candidates = list(map(_create_candidate, rows.take(unique_indices[indices]).to_pylist(), is_random.tolist()))
    return CandidateSelection(
        candidates, offered_rows, len(np.unique(np.concatenate(sampling_keys_by_part))), model.version
    )


def _create_candidate(row: dict[str, Any], is_random: bool) -> Candidate:
    return Candidate(
        **{name: row[name] for name in (*_IDENTITY_COLUMNS, "part_index", "row_index")},
        is_random=is_random,
        prediction=None if row["probability"] is None else {name: row[name] for name in _PREDICTION_COLUMNS},
    )
