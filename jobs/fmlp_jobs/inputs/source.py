"""List the images of a source, each with its mask file if masks are given."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.file_names import FileKind, MaskPattern, classify_file
from fmlp_jobs.inputs.file_sets import FileSet, resolve_file_set
from fmlp_jobs.inputs.listing import SkippedFiles, create_no_files_error, list_images
from fmlp_jobs.inputs.mask_pairing import MaskPairing, pair_images_with_masks
from fmlp_jobs.inputs.sibling_masks import drop_masks_of_sibling_directories
from fmlp_jobs.storage import FileEntry, Location, S3Options

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceListing:
    """The result of `list_source`.

    Attributes:
        files: The directory, archive, manifest or image that was listed.
        s3_options: The options for reading images and masks. They apply only to the buckets of the images.
        images: The columns of `list_images`, and `mask_uri`, `mask_size` and `mask_version`, which are null for an
            image without a mask. Read an image from its `fetch_uri` if it has one. `mask_uri` is for reading only.
        skipped_files: The counts of the source's other files.
        unmatched_masks: The mask files that match no image.
    """

    files: FileSet
    s3_options: S3Options
    images: pa.Table
    skipped_files: SkippedFiles
    unmatched_masks: list[FileEntry]

    def pair_masks(self, masks_path: str) -> MaskPairing:
        """Pair `images` with a further set of masks, without listing them again. Raises as `list_source` does."""
        mask_files = resolve_file_set(masks_path, self.s3_options).load()
        return _pair_masks(self.images, self.files, mask_files, None, self.s3_options)


def list_source(
    source_path: str,
    s3_options: S3Options,
    output_directory: Location | None = None,
    masks_path: str | None = None,
    mask_pattern: str | None = None,
) -> SourceListing:
    """List the images of a source, and pair them with mask files.

    Args:
        source_path: SOURCE.
        s3_options: The --source-* options.
        output_directory: The job's OUT, whose files are not images.
        masks_path: --masks, in any of the forms of SOURCE. It may be inside SOURCE, or equal to it.
        mask_pattern: --mask-pattern. Without `masks_path`, it only excludes the masks from the image listing.

    Raises:
        UsageError: An input cannot be listed, has no image or mask, or no mask matches an image.
    """
    source_files = resolve_file_set(source_path, s3_options)
    source_uris = (entry.uri for entry in source_files) if source_files.is_manifest else [source_files.root]
    s3_options = restrict_s3_options(s3_options, source_uris)
    pattern = MaskPattern(mask_pattern) if mask_pattern else None
    mask_files = resolve_file_set(masks_path, s3_options).load() if masks_path else None
    is_mask = _create_mask_predicate(source_files, mask_files, pattern)
    listed_files = mask_files if mask_files and mask_files.location.uri == source_files.location.uri else source_files
    images, skipped_files = list_images(listed_files, output_directory, is_mask)

    pairing = MaskPairing([], [], [])
    if mask_files:
        pairing = _pair_masks(images, source_files, mask_files, pattern, s3_options)
    for name, data_type, values in (
        ("mask_uri", pa.large_string(), [mask and (mask.fetch_uri or mask.uri) for mask in pairing.masks]),
        ("mask_size", pa.int64(), [mask and mask.size for mask in pairing.masks]),
        ("mask_version", pa.large_string(), [mask and mask.version for mask in pairing.masks]),
    ):
        images = images.append_column(name, pa.array(values, data_type) if values else pa.nulls(len(images), data_type))
    return SourceListing(source_files, s3_options, images, skipped_files, pairing.unmatched_masks)


def restrict_s3_options(s3_options: S3Options, image_uris: Iterable[str]) -> S3Options:
    """Return `s3_options` for the buckets of `image_uris` alone, so that masks elsewhere are read with the defaults."""
    return replace(s3_options, buckets=frozenset(uri.split("/", 3)[2] for uri in image_uris if uri.startswith("s3://")))


def _create_mask_predicate(
    source_files: FileSet, mask_files: FileSet | None, pattern: MaskPattern | None
) -> Callable[[FileEntry], bool] | None:
    """Return a predicate for the masks in the source that have no conventional name, or None if there can be none."""
    if mask_files is None:
        return (lambda entry: pattern.find_image_id(entry.uri) is not None) if pattern else None
    if pattern:
        mask_uris = {entry.uri for entry in mask_files if pattern.find_image_id(entry.uri)}
    else:
        # A subdirectory of SOURCE may hold masks that are named exactly like their images.
        is_subset = mask_files.root != source_files.root and mask_files.root.startswith(source_files.root)
        if not is_subset or any(classify_file(entry)[0] is FileKind.MASK for entry in mask_files):
            return None
        mask_uris = {entry.uri for entry in mask_files}
    return lambda entry: entry.uri in mask_uris


def _pair_masks(
    images: pa.Table, source_files: FileSet, mask_files: FileSet, pattern: MaskPattern | None, s3_options: S3Options
) -> MaskPairing:
    if (
        source_files.is_single_file
        and mask_files.is_single_file
        and source_files.location.uri != mask_files.location.uri
    ):
        return MaskPairing(list(mask_files), [], [])  # a single image and a single mask are paired regardless of name
    pairing = pair_images_with_masks(images, source_files.root, mask_files, mask_files.root, pattern)
    pairing = drop_masks_of_sibling_directories(pairing, images, source_files.root, mask_files.root, s3_options)
    if pairing.ambiguous_image_uris:
        message = (
            f"{len(pairing.ambiguous_image_uris):,} image(s), such as {pairing.ambiguous_image_uris[0]}, get no mask, "
            "because images in several directories have that name. Put each mask in a subdirectory named like its "
            "image's."
        )
        if not any(pairing.masks):
            raise UsageError(message)
        logger.warning(message)
    if any(pairing.masks):
        return pairing

    skipped_files = SkippedFiles()
    for entry in mask_files:
        skipped_files.add_file(entry, classify_file(entry)[0])
    if not (skipped_files.kind_counts[FileKind.IMAGE] or skipped_files.kind_counts[FileKind.MASK]):
        raise create_no_files_error(mask_files.location, "masks", skipped_files)
    example = f", such as {pairing.unmatched_masks[0].path}," if pairing.unmatched_masks else ""
    raise UsageError(
        f"No mask in {mask_files.location}{example} matches an image, such as {images['uri'][0]}. Name each one "
        "<image_id>_segmentation.png, or describe their names with --mask-pattern, as in '{id}_gt.png'."
    )
