"""Operations on columns of fingerprints: "<image version>", or with --masks "<image version> <mask version>"."""

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.storage.local import BROKEN_LINK_VERSION

# Precedes the fingerprint of a moved row until the content of the file at its new `uri` is verified.
UNVERIFIED_PREFIX = "moved:"

_IMAGE_VERSION_PATTERN = f"^(?:{UNVERIFIED_PREFIX})?(?:{BROKEN_LINK_VERSION}|[^ ]*)"
_SIZE_PATTERN = rf"^(?:{UNVERIFIED_PREFIX})?(?P<size>\d{{1,12}})-"  # an ETag has more digits, and gives no size


def get_image_versions(fingerprints: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the image version of each fingerprint. The version of a broken link is truncated to its first word."""
    return pc.list_element(pc.split_pattern(fingerprints, " ", max_splits=1), 0)


def get_mask_versions(fingerprints: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the mask version of each fingerprint, including the leading space, or "" if it has none."""
    return pc.replace_substring_regex(fingerprints, _IMAGE_VERSION_PATTERN, "", max_replacements=1)


def replace_image_versions(fingerprints: pa.ChunkedArray, listed_fingerprints: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the image versions of `listed_fingerprints`, followed by the mask versions of `fingerprints`."""
    return _concatenate(get_image_versions(listed_fingerprints), get_mask_versions(fingerprints))


def get_file_sizes(fingerprints: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return each image's size in bytes, or null if its version does not contain it."""
    return pc.struct_field(pc.extract_regex(fingerprints, _SIZE_PATTERN), "size").cast(pa.int64())


def mark_unverified(fingerprints: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `fingerprints` with exactly one `UNVERIFIED_PREFIX`, so that they equal no listed fingerprint."""
    prefixed_fingerprints = _concatenate(pa.scalar(UNVERIFIED_PREFIX, fingerprints.type), fingerprints)
    return pc.if_else(pc.starts_with(fingerprints, UNVERIFIED_PREFIX), fingerprints, prefixed_fingerprints)


def _concatenate(prefixes: pa.ChunkedArray | pa.Scalar, suffixes: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(prefixes, suffixes, pa.scalar("", suffixes.type))
