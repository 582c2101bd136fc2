"""The step after the last epoch: calibrate and quantize the stored segmenter on a sample of the pairs."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.segmentation.augmentation import ImageAndMask
from fmlp_core.segmentation.calibration import calibrate_segmenter
from fmlp_jobs.commands.segmenter.decoding import load_training_pair
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.runtime.results.segmenter import CalibrationResult
from fmlp_jobs.storage import Location, S3Options

logger = logging.getLogger(__name__)

_MAX_TRAINING_PAIR_COUNT = 1000
_MAX_VALIDATION_PAIR_COUNT = 500


def _load_sample(pairs: pa.Table, max_count: int, s3_options: S3Options) -> list[ImageAndMask]:
    rows = pairs.take(np.random.default_rng(0).permutation(len(pairs))[:max_count]).to_pylist()
    loaded = map_in_threads(
        lambda row: load_training_pair(row["fetch_uri"] or row["uri"], row["mask_uri"], s3_options), rows
    )
    return [(pair.image, pair.mask) for pair in loaded if not pair.skip_reason]


def calibrate_stored_segmenter(
    location: Location, pairs: pa.Table, validation_ids: list[str], s3_options: S3Options
) -> CalibrationResult:
    """Replace the segmenter file at `location` with its calibrated version.

    Args:
        location: A file of the architecture `mobile`.
        pairs: The listing of all pairs.
        validation_ids: The image ids of the pairs that the network was not trained on.
        s3_options: The options for reading the pairs.
    """
    is_validation = pc.is_in(pairs["image_id"], pa.array(validation_ids))
    calibrated = calibrate_segmenter(
        location.read(),
        _load_sample(pairs.filter(pc.invert(is_validation)), _MAX_TRAINING_PAIR_COUNT, s3_options),
        _load_sample(pairs.filter(is_validation), _MAX_VALIDATION_PAIR_COUNT, s3_options),
    )
    location.write(calibrated.weights)
    if not calibrated.has_int8_graph:
        logger.warning(
            f"Quantization lowers validation Jaccard from {calibrated.float_jaccard:.3f} to "
            f"{calibrated.int8_jaccard:.3f}, so CPUs will run this segmenter in float32, which is slower."
        )
    return CalibrationResult(
        float_jaccard=calibrated.float_jaccard, int8_jaccard=calibrated.int8_jaccard, int8=calibrated.has_int8_graph
    )
