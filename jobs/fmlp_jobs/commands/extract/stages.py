"""The work done for each image: fetch and decode, segment, measure. This module does not depend on Ray.

The stages update `ImageRecord`s in place. An exception becomes the error of the affected records.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched

from fmlp_core.extraction import Segmenter, convert_given_mask, extract_batch_features, find_lesion, segment_photographs
from fmlp_core.imaging.decode import check_file_size
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError
from fmlp_core.imaging.masks import LesionMask, unpack_mask
from fmlp_core.imaging.pairs import decode_matching_mask
from fmlp_core.imaging.photograph import decode_photograph
from fmlp_core.segmentation.prediction import Prediction
from fmlp_jobs.commands.extract.image_record import ImageRecord, Stage
from fmlp_jobs.storage import (
    ArchivedObjectError,
    CredentialsExpiredError,
    S3Options,
    describe_os_error,
    resolve_location,
)
from fmlp_jobs.tables.features import compute_content_hash
from fmlp_jobs.tables.row_status import RowStatus

# Each step runs on this many consecutive images, so that its code and weights stay in the CPU cache.
MICROBATCH_SIZE = 32
FETCH_THREAD_COUNT = MICROBATCH_SIZE  # so that the first microbatch of a block waits for only one round trip
MAX_PREFETCH_BYTES = 64_000_000  # the total size of the image files that are prefetched, excluding the first

_ERROR_KIND_BY_TYPE = {CredentialsExpiredError: ErrorKind.CREDENTIALS, ArchivedObjectError: ErrorKind.ARCHIVED}

type _Files = tuple[bytes, bytes | None]  # the contents of an image file and of its mask file


def fetch_and_decode_images(records: Iterable[ImageRecord], s3_options: S3Options) -> Iterator[ImageRecord]:
    """Yield each record with its `photograph`, and with its `mask` if it has a mask file.

    Later files are downloaded in threads while the caller processes earlier records.
    """
    for record, download in _prefetch_files(records, s3_options):
        with _track_stage(Stage.FETCH, [record]):
            files = download.result()
        if record.status is None:
            with _track_stage(Stage.DECODE, [record]):
                _decode_files(record, *files)
        record.mask_file = None
        yield record


def segment_images(records: Sequence[ImageRecord], segmenter: Segmenter, segmenter_hash: str) -> None:
    """Set the `embedding` of every decoded record, and its `logits` unless it has a given mask, in one batch."""
    decoded_records = [record for record in records if record.status is None]
    if not decoded_records:
        return
    with _track_stage(Stage.SEGMENT, decoded_records):
        photographs = [record.photograph for record in decoded_records if record.photograph]
        for record, prediction in zip(decoded_records, segment_photographs(photographs, segmenter), strict=True):
            record.embedding, record.encoder = prediction.embedding, segmenter_hash if prediction.embedding else None
            if not record.has_given_mask:
                record.logits, record.mask_quality = prediction.logits, prediction.mask_quality


def measure_images(records: Iterable[ImageRecord]) -> None:
    """Set the mask, measures, hash and `status` of each record, and release its arrays."""
    for microbatch in batched(records, MICROBATCH_SIZE):
        if pending_records := [record for record in microbatch if record.status is None]:
            _measure_with_error_isolation(pending_records)
        for record in microbatch:
            record.photograph = record.photograph_mask = record.logits = None


def _prefetch_files(
    records: Iterable[ImageRecord], s3_options: S3Options
) -> Iterator[tuple[ImageRecord, Future[_Files]]]:
    """Yield each record with the future of its download, prefetching up to `MAX_PREFETCH_BYTES` of later files."""
    downloads: deque[tuple[ImageRecord, Future[_Files]]] = deque()
    queued_byte_count = 0
    with ThreadPoolExecutor(FETCH_THREAD_COUNT) as executor:
        for record in records:
            downloads.append((record, executor.submit(_fetch_files, record, s3_options)))
            queued_byte_count += record.size
            while queued_byte_count - downloads[0][0].size > MAX_PREFETCH_BYTES:
                queued_byte_count -= downloads[0][0].size
                yield downloads.popleft()
        while downloads:
            yield downloads.popleft()  # popped so that the bytes can be freed


def _fetch_files(record: ImageRecord, s3_options: S3Options) -> _Files:
    """Set `content_hash`, and return the contents of the image file and of any mask file that is to be measured."""
    check_file_size(record.size)
    image_bytes = resolve_location(record.fetch_uri or record.uri, s3_options).read()
    record.content_hash = compute_content_hash(image_bytes)
    if record.mask:  # stored by an earlier run, together with its flags
        return image_bytes, None
    if record.mask_file is None and record.mask_uri:
        return image_bytes, resolve_location(record.mask_uri, s3_options).read()
    return image_bytes, record.mask_file


def _decode_files(record: ImageRecord, image_bytes: bytes, mask_bytes: bytes | None) -> None:
    photograph = decode_photograph(image_bytes)
    record.width, record.height = photograph.width, photograph.height
    record.has_given_mask = record.mask is not None or mask_bytes is not None
    if mask_bytes is not None:
        lesion = convert_given_mask(photograph, decode_matching_mask(mask_bytes, photograph.width, photograph.height))
        record.set_lesion(lesion)
        record.photograph_mask = lesion.photograph_mask if lesion else None
    elif record.requires_mask and not record.has_given_mask:
        raise InvalidImageError(ErrorKind.NO_MASK, "none of the given masks has this image's name")
    record.photograph = photograph


def _measure_with_error_isolation(records: Sequence[ImageRecord]) -> None:
    """Measure `records` in one batch. After an exception, retry each record, to isolate the one that raised it."""
    with _track_stage(Stage.MEASURE, records):
        try:
            _measure_batch(records)
        except Exception:
            if len(records) == 1:
                raise
            for record in records:
                _measure_with_error_isolation([record])


def _measure_batch(records: Sequence[ImageRecord]) -> None:
    lesions = [_load_lesion(record) for record in records]
    features = extract_batch_features([record.photograph for record in records if record.photograph], lesions)
    for record, lesion, (measures, perceptual_hash) in zip(records, lesions, features, strict=True):
        if record.logits is not None:
            record.set_lesion(lesion)
        if measures is not None:
            record.measures, record.unmeasured = dict(measures), measures.reason
            record.touches_frame = measures.touches_frame
        record.perceptual_hash = perceptual_hash
        record.status = RowStatus.OK if lesion else RowStatus.NO_LESION


def _load_lesion(record: ImageRecord) -> LesionMask | None:
    """Return the lesion in the record's logits, or else in its given mask."""
    assert record.photograph
    if record.logits is not None:
        return find_lesion(record.photograph, Prediction(record.logits, record.mask_quality))
    if not record.mask:
        return None
    flags = bool(record.several_components), bool(record.tiny)
    return LesionMask(unpack_mask(record.mask), *flags, photograph_mask=record.photograph_mask)


@contextmanager
def _track_stage(stage: Stage, records: Sequence[ImageRecord]) -> Iterator[None]:
    """Divide the elapsed time among `records`, and convert an exception into an error on each of them."""
    start_time = time.perf_counter()
    try:
        yield
    except Exception as exception:
        for record in records:
            _record_exception(record, exception)
    seconds_per_record = (time.perf_counter() - start_time) / len(records)
    for record in records:
        record.stage_seconds[stage] = seconds_per_record


def _record_exception(record: ImageRecord, exception: Exception) -> None:
    """Set the record's error. Only an invalid file is a permanent error; all others are retried by the next run."""
    if isinstance(exception, InvalidImageError):
        record.set_error(exception.kind, exception.detail, retry=False)
    elif isinstance(exception, OSError):
        kind = _ERROR_KIND_BY_TYPE.get(type(exception), ErrorKind.UNREADABLE)
        record.set_error(kind, describe_os_error(exception), retry=True)
    else:
        record.set_error(ErrorKind.UNEXPECTED, f"{type(exception).__name__}: {exception}", retry=True)
