"""Confirm by content that rows are up to date, although the versions of their files have changed."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.commands.extract.content_hashes import HASHING_COLUMNS, hash_images
from fmlp_jobs.commands.extract.executors import start_pipeline
from fmlp_jobs.commands.extract.inputs import ExtractionInputs
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.tables.writer import FeaturesWriter, create_row_updates

# Within these limits, the driver hashes the files in at most about the time that Ray takes to start.
MAX_DRIVER_BYTES = 2_000_000_000
MAX_DRIVER_IMAGE_COUNT = 5_000

_DRIVER_BATCH_ROWS = 200


def verify_images(unverified: pa.Table, inputs: ExtractionInputs, writer: FeaturesWriter, run: RunContext) -> int:
    """Store the new fingerprint of each image whose content is unchanged, and return the number of those images.

    Args:
        unverified: `ExtractionPlan.unverified`. The rows of changed or unreadable images are not updated.
        inputs: The inputs that the plan was created from.
        writer: Receives the fingerprints.
        run: The current run.
    """
    unverified = unverified.combine_chunks()
    images = unverified.select(HASHING_COLUMNS).append_column("work_index", [np.arange(len(unverified))])
    generate_hashes = _select_hash_function(unverified, inputs, run)
    verified_count = 0
    with (
        run.time_stage("verify"),
        writer.commit_periodically(),
        track_progress("Verifying", len(images), "images") as advance_progress,
    ):
        for results in generate_hashes(images):
            rows = unverified.take(results["work_index"])
            verified_rows = rows.filter(pc.equal(rows["stored_hash"], results["content_hash"]))
            writer.enqueue_updates(create_row_updates(verified_rows, fingerprint=verified_rows["fingerprint"]))
            verified_count += len(verified_rows)
            advance_progress(len(rows))
    return verified_count


def _select_hash_function(
    images: pa.Table, inputs: ExtractionInputs, run: RunContext
) -> Callable[[pa.Table], Iterator[pa.Table]]:
    """Return a function that hashes `images` on the driver if they are within its limits, else in Ray's workers."""
    if len(images) <= MAX_DRIVER_IMAGE_COUNT and pc.sum(images["size"]).as_py() <= MAX_DRIVER_BYTES:
        return lambda rows: (
            hash_images(rows.slice(start, _DRIVER_BATCH_ROWS), inputs.s3_options)
            for start in range(0, len(rows), _DRIVER_BATCH_ROWS)
        )
    return start_pipeline(images, inputs, run, requested_gpu_count=0).hash_images
