"""`fmlp export-masks`: write each stored mask as a full-size 0/255 PNG, as the ISIC challenge's scorer requires."""

import logging
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, takewhile

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.decode import open_image, read_upright_size
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.masks import unpack_mask, upsample_mask
from fmlp_jobs.config import ExportMasksConfig
from fmlp_jobs.errors import JobError, UsageError
from fmlp_jobs.inputs.file_names import split_file_name
from fmlp_jobs.reporting.source_images import ImageFetcher, ImageUnavailableError, SourceImage
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.progress import track_progress
from fmlp_jobs.runtime.results.export_masks import ExportMasksResult
from fmlp_jobs.storage import Location, resolve_location
from fmlp_jobs.tables.corrections import CorrectedImage, is_in_set, list_corrected_images
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.row_status import RowStatus

logger = logging.getLogger(__name__)

_MASK_SUFFIX = "_segmentation.png"
_SEGMENTED_STATUSES = (RowStatus.OK, RowStatus.NO_LESION)
_FAILED_STATUSES = (RowStatus.ERROR, RowStatus.EXCLUDED)
_PNG_HEADER_BYTES = 33  # the PNG signature and the IHDR chunk


def export_masks(config: ExportMasksConfig, run: RunContext) -> ExportMasksResult:
    """Write `<image_id>_segmentation.png` to `config.directory` for every `ok` and `no_lesion` row.

    Raises:
        UsageError: The table has no row to export, or a file would be overwritten that fmlp did not write.
    """
    if config.corrected and config.include_failed:
        raise UsageError("--corrected writes only corrected masks, so --include-failed does not apply. Omit one.")
    rows = open_features_table(run.output_directory).scan(["uri", "image_id", "status", "width", "height"])
    if rows is None or not (config.corrected or pc.any(is_in_set(rows["status"], _SEGMENTED_STATUSES)).as_py()):
        raise UsageError(f"{run.output_directory} has no segmented image yet. See: fmlp status {run.output_directory}")
    directory = resolve_location(config.directory)
    if config.corrected:
        result = _export_corrected_pairs(rows, directory, run)
    else:
        result = _export_stored_masks(rows, directory, run, include_failed=config.include_failed)
    if result.in_subfolders:
        logger.info(f"{result.in_subfolders:,} mask(s) are in subdirectories, because their images share a name.")
    run.record.export = result
    return result


def _export_stored_masks(
    rows: pa.Table, directory: Location, run: RunContext, *, include_failed: bool
) -> ExportMasksResult:
    statuses = _SEGMENTED_STATUSES + (_FAILED_STATUSES if include_failed else ())
    exported_rows = rows.filter(is_in_set(rows["status"], statuses))
    paths_by_uri = _assign_mask_paths(exported_rows["uri"].to_pylist(), exported_rows["image_id"].to_pylist())
    _check_overwritable(directory, set(paths_by_uri.values()))
    default_size = _find_most_common_size(rows)
    fetcher = ImageFetcher(run.output_directory, run.record)
    unknown_size_uris = []

    def write_mask_file(stored_mask: tuple[SourceImage, bytes | None]) -> None:
        image, mask = stored_mask
        size = (image.width, image.height) if image.width else _read_header_size(image, fetcher)
        if size is None:
            unknown_size_uris.append(image.uri)
        (directory / paths_by_uri[image.uri]).write(_encode_mask_file(mask, *(size or default_size)))

    with track_progress("Exporting", len(paths_by_uri), "masks") as advance_progress:
        for _, part in open_features_table(run.output_directory).iter_parts([*SourceImage._fields, "status", "mask"]):
            stored_masks = []
            for row in part.to_pylist():
                status, mask = row.pop("status"), row.pop("mask")
                if row["uri"] in paths_by_uri:  # a concurrent extraction may have added rows since the scan
                    stored_masks.append((SourceImage(**row), None if status in _FAILED_STATUSES else mask))
            for _ in map_in_threads(write_mask_file, stored_masks):
                advance_progress(1)

    failed_count = pc.sum(is_in_set(rows["status"], _FAILED_STATUSES)).as_py()
    result = ExportMasksResult(
        masks=len(paths_by_uri),
        in_subfolders=sum("/" in path for path in paths_by_uri.values()),
        without_mask=len(rows) - len(paths_by_uri),
        failed=failed_count if include_failed else None,
    )
    failed_clause = f", including {result.failed:,} empty one(s) for error and excluded rows" if result.failed else ""
    logger.info(f"Wrote {result.masks:,} masks to {directory}{failed_clause}.")
    if result.without_mask:
        remedy = " ISIC's scorer needs --include-failed." if failed_count and not include_failed else ""
        logger.info(f"{result.without_mask:,} error, excluded or missing row(s) have no mask.{remedy}")
    if unknown_size_uris:
        logger.warning(
            f"The size of {len(unknown_size_uris):,} unreadable image(s), such as {min(unknown_size_uris)}, "
            f"is unknown, so their empty masks have the most common one, {default_size[0]}×{default_size[1]}."
        )
    return result


def _export_corrected_pairs(rows: pa.Table, directory: Location, run: RunContext) -> ExportMasksResult:
    """Write each corrected mask under `masks/`, and a copy of its image under `images/`, for `segmenter train`."""
    corrected_images = list_corrected_images(run.output_directory)
    if not corrected_images:
        raise UsageError(
            f"{run.output_directory} has no corrected mask. Draw some with: fmlp view {run.output_directory}"
        )
    paths_by_uri = _assign_mask_paths(
        [image.uri for image in corrected_images], [image.image_id for image in corrected_images]
    )
    _check_overwritable(directory / "masks", set(paths_by_uri.values()))
    fetcher = ImageFetcher(run.output_directory, run.record)

    def write_pair(correction: CorrectedImage) -> bool:
        try:
            image_bytes = fetcher.fetch_file(SourceImage(*(getattr(correction, name) for name in SourceImage._fields)))
        except ImageUnavailableError as error:
            logger.warning(f"Skipped {correction.uri}: {error}.")
            return False
        mask_path = paths_by_uri[correction.uri]
        # The format is detected from the content, but a file without an extension would not be listed.
        extension = split_file_name(correction.uri)[1] or "jpg"
        image_file = directory / f"images/{mask_path.removesuffix(_MASK_SUFFIX)}.{extension}"
        if (existing_bytes := image_file.read_if_exists()) is None:
            image_file.write(image_bytes)
        elif existing_bytes != image_bytes:
            raise UsageError(f"{image_file} exists and differs from {correction.uri}. Choose another directory.")
        (directory / f"masks/{mask_path}").write(
            _encode_mask_file(correction.mask, correction.width, correction.height)
        )
        return True

    is_written = list(map_in_threads(write_pair, corrected_images))
    written_paths = [paths_by_uri[image.uri] for image in compress(corrected_images, is_written)]
    if not written_paths:
        raise JobError(f"None of the {len(corrected_images):,} corrected image(s) can be read. Check SOURCE.")
    logger.info(
        f"Wrote {len(written_paths):,} corrected pair(s). To fine-tune the segmenter on them: "
        f"fmlp segmenter train {directory / 'images'} {directory / 'masks'} NEW_OUT --init shipped"
    )
    return ExportMasksResult(
        masks=len(written_paths),
        in_subfolders=sum("/" in path for path in written_paths),
        without_mask=len(rows) - len(written_paths),
        unavailable=len(corrected_images) - len(written_paths),
    )


def _find_most_common_size(rows: pa.Table) -> tuple[int, int]:
    size_counts = (
        rows.select(["width", "height"]).drop_null().group_by(["width", "height"]).aggregate([([], "count_all")])
    )
    (size,) = size_counts.sort_by([(name, "descending") for name in ("count_all", "width", "height")])[:1].to_pylist()
    return size["width"], size["height"]


def _read_header_size(image: SourceImage, fetcher: ImageFetcher) -> tuple[int, int] | None:
    """Return the size of an image that could not be decoded, such as a truncated one, if its header is intact."""
    if not image.content_hash:
        return None
    try:
        with open_image(fetcher.fetch_file(image)) as header:
            return read_upright_size(header)
    except (ImageUnavailableError, InvalidImageError):
        return None


def _assign_mask_paths(uris: Sequence[str], image_ids: Sequence[str]) -> dict[str, str]:
    """Return the relative path of each image's mask file, keyed by `uri`.

    Images that share an `image_id` get subdirectories, named after their URIs without the common prefix.
    """
    images_by_id: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for uri, image_id in zip(uris, image_ids, strict=True):
        images_by_id[image_id.casefold()].append((uri, image_id))  # some file systems ignore letter case
    paths_by_uri = {}
    for images in images_by_id.values():
        split_uris = [uri.split("/") for uri, _ in images]
        common_prefix = list(takewhile(lambda segments: len(set(segments)) == 1, zip(*split_uris, strict=False)))
        for (uri, image_id), segments in zip(images, split_uris, strict=True):
            # An S3 key may have "", "." or ".." segments, which must not escape the mask directory.
            subdirectories = [segment for segment in segments[len(common_prefix) :] if segment.strip(".")]
            paths_by_uri[uri] = "/".join([*subdirectories, image_id + _MASK_SUFFIX])
    return paths_by_uri


def _check_overwritable(mask_directory: Location, mask_paths: set[str]) -> None:
    """Raise `UsageError` unless every existing file among `mask_paths` is an unmodified earlier export."""
    existing_paths = sorted(mask_paths.intersection(entry.path for entry in mask_directory.walk()))
    existing_files = [mask_directory / path for path in existing_paths]
    for file, is_unmodified in zip(existing_files, map_in_threads(_has_valid_checksum, existing_files), strict=True):
        if not is_unmodified:
            raise UsageError(f"{file} was not written by fmlp, or was edited since. Choose another directory.")


def _encode_mask_file(packed_mask: bytes | None, width: int, height: int) -> bytes:
    mask = (
        upsample_mask(unpack_mask(packed_mask), width, height) if packed_mask else np.zeros((height, width), np.uint8)
    )
    png_bytes = cv2.imencode(".png", mask * 255)[1].tobytes()
    return png_bytes[:_PNG_HEADER_BYTES] + _create_checksum_chunk(png_bytes) + png_bytes[_PNG_HEADER_BYTES:]


def _create_checksum_chunk(png_bytes: bytes) -> bytes:
    """Return a fixed-length PNG `tEXt` chunk that contains the CRC-32 of `png_bytes`."""
    text = b"Software\0fmlp %08x" % zlib.crc32(png_bytes)
    return struct.pack(">I", len(text)) + b"tEXt" + text + struct.pack(">I", zlib.crc32(b"tEXt" + text))


def _has_valid_checksum(file: Location) -> bool:
    """Return True if the PNG header is followed by a checksum chunk that matches the rest of `file`."""
    file_bytes = file.read()
    chunk_end = _PNG_HEADER_BYTES + len(_create_checksum_chunk(b""))
    expected_chunk = _create_checksum_chunk(file_bytes[:_PNG_HEADER_BYTES] + file_bytes[chunk_end:])
    return file_bytes[_PNG_HEADER_BYTES:chunk_end] == expected_chunk
