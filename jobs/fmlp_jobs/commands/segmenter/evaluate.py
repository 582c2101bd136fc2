"""`fmlp segmenter evaluate`: score a segmenter, or another tool's masks, against reference masks."""

import logging
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import simplejpeg

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation.scores import MIN_ACCEPTABLE_JACCARD, bootstrap_mean
from fmlp_core.segmentation.weights import compute_segmenter_hash
from fmlp_jobs.commands.segmenter.pairs import (
    SkipReason,
    find_mask_uris,
    get_pair_s3_options,
    list_pairs,
    report_skipped_files,
)
from fmlp_jobs.commands.segmenter.scoring import Pair, PairEvaluator, ScoredPair
from fmlp_jobs.config import SegmenterEvaluateConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.segmenter import BaselineComparison, ScoreSummary, SegmenterEvaluateResult
from fmlp_jobs.storage.formats import serialize_json, serialize_parquet
from fmlp_jobs.tables.features import USER_MASKS_SEGMENTER
from fmlp_jobs.tables.segmenters import read_segmenter

logger = logging.getLogger(__name__)

_SCORE_TITLES = {
    "jaccard": "Jaccard",
    "thresholded_jaccard": "Thresholded Jaccard",
    "dice": "Dice",
    "boundary_distance": "Boundary distance, % of the diagonal",
}
_NOTABLE_JACCARD_DIFFERENCE = 0.05
_MONTAGE_ROW_COUNT, _MONTAGE_COLUMN_COUNT = 3, 4


def _create_pairs(config: SegmenterEvaluateConfig, run: RunContext, listing: pa.Table) -> list[Pair]:
    rows = listing.select(["image_id", "uri", "mask_uri"]).to_pylist()
    predicted_uris = find_mask_uris(config, run, config.predicted_masks) if config.predicted_masks else {}
    pairs = [Pair(**row, predicted_mask_uri=predicted_uris.get(row["uri"])) for row in rows]
    if config.predicted_masks and (missing_count := sum(pair.predicted_mask_uri is None for pair in pairs)):
        logger.warning(f"{missing_count:,} image(s) have no mask in {config.predicted_masks}, and count as empty.")
    return pairs


def _score_pairs(evaluator: PairEvaluator, pairs: list[Pair], run: RunContext) -> list[ScoredPair]:
    """Return the valid pairs with their scores, by ascending Jaccard. Report the invalid pairs."""
    scored_pairs, invalid_ids = [], []
    with track_progress("Scoring", len(pairs), "images") as advance:
        for pair, scored in zip(pairs, map_in_threads(evaluator.score_pair, pairs), strict=True):
            if scored is None:
                invalid_ids.append(pair.image_id)
            else:
                scored_pairs.append(scored)
            advance(1)
    report_skipped_files(run, SkipReason.UNREADABLE, invalid_ids)
    return sorted(scored_pairs, key=lambda scored: scored.scores.jaccard)


def _build_score_table(scored_pairs: list[ScoredPair]) -> pa.Table:
    table = pa.Table.from_pylist([asdict(scored.pair) | asdict(scored.scores) for scored in scored_pairs])
    table = table.drop_columns("predicted_mask_uri")
    for name in ("mask_quality", "baseline_jaccard"):
        table = table.append_column(name, pa.array([getattr(scored, name) for scored in scored_pairs], pa.float64()))
    return table


def _summarize_score(title: str, values: np.ndarray) -> ScoreSummary:
    """Log and return the mean of `values` with its interval."""
    summary = ScoreSummary(**asdict(bootstrap_mean(values)))
    logger.info(f"  {title:<38}{summary.mean:.3f} ({summary.low:.3f} to {summary.high:.3f})")
    return summary


def _compute_quality_auc(scored_pairs: list[ScoredPair]) -> float | None:
    """Return the AUC of `mask_quality` for acceptable masks, or None unless both kinds of mask have a quality."""
    rated_pairs = [scored for scored in scored_pairs if scored.mask_quality is not None]
    is_acceptable = [scored.scores.jaccard >= MIN_ACCEPTABLE_JACCARD for scored in rated_pairs]
    if len(set(is_acceptable)) < 2:
        return None
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(is_acceptable, [scored.mask_quality for scored in rated_pairs]))


def _compare_with_baseline(table: pa.Table, baseline_hash: str) -> BaselineComparison:
    baseline_jaccards = table["baseline_jaccard"].to_numpy()
    differences = table["jaccard"].to_numpy() - baseline_jaccards
    comparison = BaselineComparison(
        segmenter=baseline_hash,
        jaccard=_summarize_score(f"Jaccard of baseline {baseline_hash}", baseline_jaccards),
        jaccard_difference=_summarize_score("Jaccard minus the baseline's, paired", differences),
        better_count=int((differences > _NOTABLE_JACCARD_DIFFERENCE).sum()),
        worse_count=int((differences < -_NOTABLE_JACCARD_DIFFERENCE).sum()),
    )
    logger.info(
        f"Jaccard is over {_NOTABLE_JACCARD_DIFFERENCE} above the baseline's on {comparison.better_count:,} image(s), "
        f"and as far below it on {comparison.worse_count:,}."
    )
    return comparison


def _encode_montage(overlays: list[np.ndarray]) -> bytes:
    tiles = np.zeros((_MONTAGE_ROW_COUNT * _MONTAGE_COLUMN_COUNT, NETWORK_SIZE, NETWORK_SIZE, 3), np.uint8)
    tiles[: len(overlays)] = overlays
    montage = np.vstack([np.hstack(list(row)) for row in np.split(tiles, _MONTAGE_ROW_COUNT)])
    return simplejpeg.encode_jpeg(montage, quality=90)


def evaluate_segmenter(config: SegmenterEvaluateConfig, run: RunContext) -> SegmenterEvaluateResult:
    """Write each image's scores, their means and overlays of the worst cases to the output directory.

    Raises:
        UsageError: If no pair can be decoded.
    """
    weights = None if config.predicted_masks else read_segmenter(config.segmenter)
    baseline_weights = read_segmenter(config.baseline) if config.baseline else None
    listing = list_pairs(config, run)
    pairs = _create_pairs(config, run, listing)
    evaluator = PairEvaluator(weights, baseline_weights, get_pair_s3_options(config, listing))
    scored_pairs = _score_pairs(evaluator, pairs, run)
    if not scored_pairs:
        raise UsageError(f"No image in {config.images} could be decoded with its mask. Check the skipped files.")
    table = _build_score_table(scored_pairs)

    result = run.record.evaluation = SegmenterEvaluateResult(
        segmenter=compute_segmenter_hash(weights) if weights else USER_MASKS_SEGMENTER,
        images=len(table),
        no_lesion_count=sum(not scored.has_lesion for scored in scored_pairs),
        mask_quality_auc=_compute_quality_auc(scored_pairs),
    )
    subject = f"Segmenter {result.segmenter}" if weights else f"The masks in {config.predicted_masks}"
    logger.info(f"{subject} on {result.images:,} images ({result.no_lesion_count:,} empty): mean (95% interval)")
    for name, title in _SCORE_TITLES.items():
        if len(values := table[name].drop_null()):
            setattr(result, name, _summarize_score(title, values.to_numpy()))
    if baseline_weights:
        result.baseline = _compare_with_baseline(table, compute_segmenter_hash(baseline_weights))
    if result.mask_quality_auc is not None:
        logger.info(f"mask_quality finds Jaccard under {MIN_ACCEPTABLE_JACCARD} at AUC {result.mask_quality_auc:.3f}.")

    worst_pairs = scored_pairs[: _MONTAGE_ROW_COUNT * _MONTAGE_COLUMN_COUNT]
    (run.output_directory / "scores.parquet").write(serialize_parquet(table))
    (run.output_directory / "summary.json").write(serialize_json(result))
    (run.output_directory / "worst.jpg").write(_encode_montage(list(map(evaluator.draw_overlay, worst_pairs))))
    logger.info(f"Per-image scores, and the worst cases (reference in white): {run.output_directory}")
    return result
