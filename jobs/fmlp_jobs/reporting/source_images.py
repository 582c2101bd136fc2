"""The images of table rows, fetched again from SOURCE and encoded for a browser."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from fmlp_core.imaging.decode import decode_pixels
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.resize import resize_image
from fmlp_jobs.config import SourceOptions
from fmlp_jobs.runtime.record import RunRecord, read_run_record
from fmlp_jobs.storage import (
    Location,
    S3Options,
    describe_os_error,
    get_source_s3_options,
    resolve_location,
)
from fmlp_jobs.tables.features import compute_content_hash

FILE_CHANGED_ERROR = "the file has changed since it was measured"

_JPEG_QUALITY = 82
_FULL_SIZE_JPEG_QUALITY = 95


class ImageUnavailableError(Exception):
    """An image cannot be shown. The message is a clause that gives the cause."""


class SourceImage(NamedTuple):
    """The columns of the feature table that identify an image."""

    uri: str
    content_hash: str
    width: int
    height: int
    source: str
    run: str


class ImageFetcher:
    """Fetches images with the --source-* options of the run that processed each. It is thread-safe.

    Args:
        output_directory: The location of OUT, which contains the run records.
        current_record: The record of this run. Its --source-* options take precedence for a source that it has listed,
            and for every source if it sets one without listing any.
    """

    def __init__(self, output_directory: Location, current_record: RunRecord) -> None:
        self._output_directory = output_directory
        self._current_record = current_record
        self._get_s3_options = cache(self._read_s3_options)

    def fetch_file(self, image: SourceImage) -> bytes:
        """Return the content of the file. Raise `ImageUnavailableError` if it is unreadable or has changed."""
        try:
            content = resolve_location(image.uri, self._get_s3_options(image.run, image.source)).read()
        except OSError as error:
            raise ImageUnavailableError(describe_os_error(error)) from error
        if compute_content_hash(content) != image.content_hash:
            raise ImageUnavailableError(FILE_CHANGED_ERROR)
        return content

    def _read_s3_options(self, run_id: str, source: str) -> S3Options:
        record = self._current_record
        s3_options = _parse_s3_options(record.config)
        if record.extract.source == source if record.extract else s3_options != S3Options():
            return s3_options
        return _parse_s3_options((read_run_record(self._output_directory, run_id) or record).config)


def _parse_s3_options(config: Mapping[str, Any]) -> S3Options:
    options = {name: value for name, value in config.items() if name in SourceOptions.model_fields}
    return get_source_s3_options(SourceOptions.model_construct(None, **options))


def convert_to_jpeg(content: bytes, image: SourceImage, max_side: int | None) -> bytes:
    """Return the file `content` as an upright JPEG without metadata, at most `max_side` pixels wide and high.

    Raises:
        ImageUnavailableError: If the file cannot be decoded.
    """
    scale = min(1, max_side / max(image.width, image.height)) if max_side else 1
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    try:
        pixels = np.ascontiguousarray(resize_image(decode_pixels(content, max(width, height)).pixels, width, height))
    except InvalidImageError as error:
        raise ImageUnavailableError(str(error)) from error
    if max_side:
        return simplejpeg.encode_jpeg(pixels, quality=_JPEG_QUALITY, colorsubsampling="420")
    return simplejpeg.encode_jpeg(pixels, quality=_FULL_SIZE_JPEG_QUALITY)
