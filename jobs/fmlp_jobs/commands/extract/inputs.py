"""Resolve and validate the inputs of an extraction: the images, the segmenter, and any mask files and metadata."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.segmentation.weights import compute_segmenter_hash
from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.inputs.file_names import FileKind
from fmlp_jobs.inputs.source import SourceListing, list_source
from fmlp_jobs.storage import (
    ArchivedObjectError,
    Location,
    S3Options,
    describe_os_error,
    get_source_s3_options,
    resolve_location,
)
from fmlp_jobs.storage.archive import ArchiveLocation
from fmlp_jobs.tables.features import USER_MASKS_SEGMENTER
from fmlp_jobs.tables.metadata import MetadataFile
from fmlp_jobs.tables.segmenters import read_segmenter

_READ_PROBE_COUNT = 5  # the number of images that `check_images_readable` tries to read
_ABSENT_MASK_VERSION = "no mask"  # stored in `fingerprint`


@dataclass(frozen=True)
class ExtractionInputs:
    """The images that a run covers, and the origin of their masks.

    Attributes:
        listing: All of SOURCE, before --where and --limit.
        images: Columns `uri`, `image_id`, `size`, `fetch_uri` (null except in an archive), `mask_uri` (null without a
            --masks file) and `fingerprint`.
        is_complete_listing: False with --where or --limit, when an unlisted file may still exist.
        weights: The segmenter file. With --masks, it computes only the embeddings.
        uses_masks: True with --masks.
        metadata_files: The --metadata files, to store in OUT.
        replaced_sources: The earlier SOURCEs whose stored metadata --where has read, because they moved to this one.
    """

    listing: SourceListing
    images: pa.Table
    is_complete_listing: bool
    weights: bytes
    uses_masks: bool
    metadata_files: list[MetadataFile] = field(default_factory=list)
    replaced_sources: list[str] = field(default_factory=list)

    @property
    def source(self) -> Location:
        """SOURCE: a directory, an S3 prefix, an archive, a manifest or an image."""
        return self.listing.files.location

    @property
    def s3_options(self) -> S3Options:
        """The options for reading images and masks."""
        return self.listing.s3_options

    @property
    def source_name(self) -> str:
        """The value of the `source` column."""
        endpoint = self.s3_options.endpoint  # bucket names are unique only per endpoint
        return f"{endpoint} {self.source}" if endpoint else self.source.uri

    @cached_property
    def encoder_id(self) -> str:
        """The value of the `encoder` column."""
        return compute_segmenter_hash(self.weights)

    @property
    def segmenter_id(self) -> str:
        """The value of the `segmenter` column."""
        return USER_MASKS_SEGMENTER if self.uses_masks else self.encoder_id

    @property
    def skipped_counts(self) -> Counter[FileKind]:
        """The number of files in SOURCE that are not in `images`, by kind."""
        unselected_count = len(self.listing.images) - len(self.images)
        return self.listing.skipped_files.kind_counts + Counter({FileKind.UNSELECTED: unselected_count})

    @property
    def skipped_extensions(self) -> dict[str, int]:
        """The number of skipped files of the kind `OTHER`, by extension."""
        return self.listing.skipped_files.get_frequent_extensions()

    def describe_skipped_files(self) -> str:
        """Return a phrase such as "2 mask, 1 .csv file(s)", or "" if no file is skipped."""
        return str(replace(self.listing.skipped_files, kind_counts=self.skipped_counts))


def resolve_inputs(config: ExtractConfig, output_directory: Location) -> ExtractionInputs:
    """Read the segmenter, and list all images of SOURCE with their --masks.

    Raises:
        UsageError: An input cannot be read or has no image.
    """
    weights = read_segmenter(config.segmenter)
    s3_options = get_source_s3_options(config)
    listing = list_source(config.source, s3_options, output_directory, config.masks, config.mask_pattern)
    return ExtractionInputs(
        listing=listing,
        images=_add_fingerprints(listing.images, uses_masks=bool(config.masks)),
        is_complete_listing=True,
        weights=weights,
        uses_masks=bool(config.masks),
    )


def check_images_readable(inputs: ExtractionInputs) -> None:
    """Read from a few images, to fail before Ray starts if the credentials permit listing but not reading.

    Raises:
        UsageError: Every probe failed, the last one because access was denied.
        JobError: Every probe failed, the last one for another reason.
    """
    probe_errors: list[OSError] = []
    for row_index in np.unique(np.linspace(0, len(inputs.images) - 1, _READ_PROBE_COUNT, dtype=int)).tolist():
        location = resolve_location(inputs.images["uri"][row_index].as_py(), inputs.s3_options)
        try:
            (location.archive if isinstance(location, ArchiveLocation) else location).read_range(0, 1)
        except (FileNotFoundError, ArchivedObjectError):
            return  # the storage responds, and this file becomes an error row
        except OSError as error:
            probe_errors.append(error)
        else:
            return
    last_error = probe_errors[-1]
    error_class = UsageError if isinstance(last_error, PermissionError) else JobError
    message = f"The images in {inputs.source} can be listed but not read: {describe_os_error(last_error)}."
    raise error_class(message) from last_error


def _add_fingerprints(images: pa.Table, *, uses_masks: bool) -> pa.Table:
    """Replace the versions with `fingerprint`, which changes when an image or its mask file is edited."""
    fingerprints = images["version"]
    if uses_masks:
        mask_versions = images["mask_version"].fill_null(_ABSENT_MASK_VERSION)
        fingerprints = pc.binary_join_element_wise(fingerprints, mask_versions, pa.scalar(" ", pa.large_string()))
    return images.drop_columns(["version", "mask_size", "mask_version"]).append_column("fingerprint", fingerprints)
