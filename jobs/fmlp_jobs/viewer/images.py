"""The images that the viewer serves and measures. Only a file whose content is that of a table row is ever used."""

import os
import threading
from http import HTTPStatus

from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.photograph import Photograph, decode_photograph
from fmlp_jobs.reporting.source_images import ImageFetcher, ImageUnavailableError, SourceImage, convert_to_jpeg
from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.viewer.cache import MemoryCache
from fmlp_jobs.viewer.errors import RequestError
from fmlp_jobs.viewer.index import Snapshot

_THUMBNAIL_SIDE = 400  # pixels
_CACHE_BYTES = 64 * 10**6
_MAX_CONCURRENT_DECODES = 4  # an image at the size limit takes 240 MB


class ImageService:
    """Fetches and decodes images with `fetcher`, and caches the results by content."""

    def __init__(self, fetcher: ImageFetcher) -> None:
        self.fetcher = fetcher
        self._cache = MemoryCache(_CACHE_BYTES)
        self._decode_slots = threading.Semaphore(min(_MAX_CONCURRENT_DECODES, os.cpu_count() or 1))

    def load_jpeg(self, snapshot: Snapshot, address: RowAddress, is_thumbnail: bool) -> bytes:
        """Return a row's image as a JPEG, at full resolution unless `is_thumbnail`.

        Raises:
            RequestError: If the image is unavailable.
        """

        def fetch_jpeg() -> bytes:
            content = self.fetcher.fetch_file(image)
            with self._decode_slots:
                return convert_to_jpeg(content, image, _THUMBNAIL_SIDE if is_thumbnail else None)

        try:
            image = _read_source_image(snapshot, address)
            return self._cache.get_or_load((image.content_hash, is_thumbnail), fetch_jpeg)
        except ImageUnavailableError as error:
            raise RequestError(f"No image: {error}.", HTTPStatus.NOT_FOUND) from error

    def load_photograph(self, snapshot: Snapshot, address: RowAddress) -> Photograph:
        """Return a row's image as extraction decodes it. Raise `ImageUnavailableError` if it is unavailable."""

        def fetch_photograph() -> Photograph:
            content = self.fetcher.fetch_file(image)
            try:
                with self._decode_slots:
                    return decode_photograph(content)
            except InvalidImageError as error:
                raise ImageUnavailableError(str(error)) from error

        image = _read_source_image(snapshot, address)
        return self._cache.get_or_load(image.content_hash, fetch_photograph)


def _read_source_image(snapshot: Snapshot, address: RowAddress) -> SourceImage:
    image = SourceImage(**snapshot.read_row(address, SourceImage._fields))
    if not (image.content_hash and image.width):
        raise ImageUnavailableError("extraction could not decode the file")
    return image
