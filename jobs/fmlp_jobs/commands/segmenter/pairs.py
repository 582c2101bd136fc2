"""The listing of images with their reference masks."""

import logging
from collections.abc import Sequence
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.config import PairOptions
from fmlp_jobs.inputs.source import list_source, restrict_s3_options
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.segmenter import SkippedFiles
from fmlp_jobs.storage import S3Options, get_source_s3_options

logger = logging.getLogger(__name__)

_MAX_RECORDED_NAMES = 100
_MAX_LOGGED_NAMES = 3


class SkipReason(StrEnum):
    """Why files are excluded. The values are the keys of `left_out` in the run record."""

    NO_MASK = "image(s) without a mask"
    NO_IMAGE = "mask(s) without an image"
    UNREADABLE = "unreadable pair(s)"
    EMPTY_MASK = "empty mask(s)"


def report_skipped_files(run: RunContext, reason: SkipReason, names: Sequence[str]) -> None:
    """Log that `names` are excluded for `reason`, and add them to the run record."""
    if names:
        skipped = SkippedFiles(count=len(names), first=list(names[:_MAX_RECORDED_NAMES]))
        run.record.left_out = (run.record.left_out or {}) | {reason.value: skipped}
        examples = ", ".join(names[:_MAX_LOGGED_NAMES]) + (", …" if len(names) > _MAX_LOGGED_NAMES else "")
        logger.warning(f"Skipped {len(names):,} {reason}: {examples}")


def list_pairs(config: PairOptions, run: RunContext) -> pa.Table:
    """Return the listing of the images that have a mask, with `mask_uri` and `mask_size`. Report unpaired files."""
    s3_options = get_source_s3_options(config)
    listing = list_source(config.images, s3_options, run.output_directory, config.masks, config.mask_pattern)
    has_mask = listing.images["mask_uri"].is_valid()
    report_skipped_files(run, SkipReason.NO_MASK, listing.images["image_id"].filter(pc.invert(has_mask)).to_pylist())
    report_skipped_files(run, SkipReason.NO_IMAGE, [mask.path for mask in listing.unmatched_masks])
    return listing.images.filter(has_mask)


def find_mask_uris(config: PairOptions, run: RunContext, masks_path: str) -> dict[str, str]:
    """Return the URI of the mask in `masks_path` of each image that has one, by the image's URI."""
    images = list_source(config.images, get_source_s3_options(config), run.output_directory, masks_path).images
    images = images.filter(images["mask_uri"].is_valid())
    return dict(zip(images["uri"].to_pylist(), images["mask_uri"].to_pylist(), strict=True))


def get_pair_s3_options(config: PairOptions, pairs: pa.Table) -> S3Options:
    """Return the options for reading `pairs`: --source-* for the images' buckets, and the defaults for others."""
    return restrict_s3_options(get_source_s3_options(config), pairs["uri"].to_pylist())
