"""Compute the `content_hash` of listed images without decoding them. This runs on the driver or in Ray's workers."""

import pyarrow as pa

from fmlp_core.imaging.decode import MAX_FILE_BYTES
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.storage import S3Options, resolve_location
from fmlp_jobs.tables.features import compute_content_hash

HASHING_COLUMNS = ("uri", "fetch_uri", "size")


def hash_images(images: pa.Table, s3_options: S3Options) -> pa.Table:
    """Return `images`, which has the `HASHING_COLUMNS`, plus `content_hash`: null for a file that cannot be read."""

    def hash_image(image: dict) -> str | None:
        if image["size"] > MAX_FILE_BYTES:
            return None
        try:
            return compute_content_hash(resolve_location(image["fetch_uri"] or image["uri"], s3_options).read())
        except OSError:  # processing the image reports the cause
            return None

    content_hashes = list(map_in_threads(hash_image, images.select(HASHING_COLUMNS).to_pylist()))
    return images.append_column("content_hash", pa.array(content_hashes, pa.large_string()))
