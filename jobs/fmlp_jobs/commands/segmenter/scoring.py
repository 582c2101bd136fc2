"""The scoring of one image/mask pair for `fmlp segmenter evaluate`."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fmlp_core.extraction import find_lesion, segment_photographs
from fmlp_core.imaging.decode import decode_image
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.masks import upsample_mask
from fmlp_core.imaging.pairs import decode_matching_mask
from fmlp_core.imaging.photograph import Photograph, decode_photograph
from fmlp_core.imaging.resize import resize_image
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.scores import MaskScores, score_mask
from fmlp_core.visualization.overlay import REFERENCE_COLOR, draw_outline
from fmlp_jobs.storage import S3Options, resolve_location

_CAPTION_HEIGHT = 18


@dataclass(frozen=True)
class Pair:
    """An image with its reference mask. `predicted_mask_uri` is set if `--predicted-masks` has a mask for it."""

    image_id: str
    uri: str
    mask_uri: str
    predicted_mask_uri: str | None = None


@dataclass(frozen=True)
class ScoredPair:
    """A pair with the scores of its predicted mask."""

    pair: Pair
    scores: MaskScores
    has_lesion: bool
    mask_quality: float | None
    baseline_jaccard: float | None


class _PredictedMask(NamedTuple):
    mask: np.ndarray  # uint8 0/1, of the reference's size
    quality: float | None = None


def _segment_photograph(segmenter: CpuSegmenter, photograph: Photograph, reference: np.ndarray) -> _PredictedMask:
    """Return the mask that `export-masks` would write, at the size of `reference`."""
    lesion = find_lesion(photograph, segment_photographs([photograph], segmenter)[0])
    if lesion is None:
        return _PredictedMask(np.zeros_like(reference))
    return _PredictedMask(upsample_mask(lesion.mask, *reference.shape[::-1]), lesion.mask_quality)


class PairEvaluator:
    """Scores predicted masks against reference masks. Its methods are thread-safe.

    Args:
        weights: The segmenter file to score, or None to score each pair's `predicted_mask_uri`.
        baseline_weights: A second segmenter file to score on the same images, or None.
        s3_options: The options for reading the files.
    """

    def __init__(self, weights: bytes | None, baseline_weights: bytes | None, s3_options: S3Options) -> None:
        self._segmenter = CpuSegmenter(weights) if weights else None
        self._baseline = CpuSegmenter(baseline_weights) if baseline_weights else None
        self._s3_options = s3_options

    def _read_file(self, uri: str) -> bytes:
        return resolve_location(uri, self._s3_options).read()

    def _load_masks(self, pair: Pair) -> tuple[Photograph, _PredictedMask, np.ndarray]:
        photograph = decode_photograph(self._read_file(pair.uri))
        reference = decode_matching_mask(self._read_file(pair.mask_uri), photograph.width, photograph.height)
        if self._segmenter:
            return photograph, _segment_photograph(self._segmenter, photograph, reference), reference
        if pair.predicted_mask_uri is None:
            return photograph, _PredictedMask(np.zeros_like(reference)), reference
        mask = decode_matching_mask(self._read_file(pair.predicted_mask_uri), photograph.width, photograph.height)
        mask = (resize_image(mask * 255, *reference.shape[::-1]) > 127).view(np.uint8)
        return photograph, _PredictedMask(mask), reference

    def score_pair(self, pair: Pair) -> ScoredPair | None:
        """Return `pair` with its scores, or None if one of its files is invalid."""
        try:
            photograph, predicted, reference = self._load_masks(pair)
        except InvalidImageError:
            return None
        baseline_jaccard = None
        if self._baseline:
            baseline_mask = _segment_photograph(self._baseline, photograph, reference).mask
            baseline_jaccard = score_mask(baseline_mask, reference).jaccard
        scores = score_mask(predicted.mask, reference)
        return ScoredPair(pair, scores, bool(predicted.mask.any()), predicted.quality, baseline_jaccard)

    def draw_overlay(self, scored: ScoredPair) -> np.ndarray:
        """Return the image at network size, with both outlines and a caption."""
        _, predicted, reference = self._load_masks(scored.pair)
        pixels = decode_image(self._read_file(scored.pair.uri)).pixels
        overlay = draw_outline(draw_outline(pixels, reference, REFERENCE_COLOR), predicted.mask)
        overlay[:_CAPTION_HEIGHT] //= 3
        caption = f"{scored.scores.jaccard:.2f}  {scored.pair.image_id}"
        return cv2.putText(overlay, caption, (4, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.42, REFERENCE_COLOR, 1, cv2.LINE_AA)
