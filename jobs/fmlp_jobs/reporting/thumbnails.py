"""Thumbnails of lesions: the image, fetched again from SOURCE, and the outline of the stored mask."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from fmlp_core.imaging.masks import unpack_mask
from fmlp_jobs.reporting.source_images import ImageFetcher, ImageUnavailableError, SourceImage, convert_to_jpeg
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.tables.partitioned import PartitionedTable

THUMBNAIL_COLUMNS = ("image_id", "mask", *SourceImage._fields)

_OUTLINE_SMOOTHING_RADIUS = 2  # contour points on each side in the moving average
_OUTLINE_TOLERANCE = 0.25  # maximum error of polygon simplification, in mask pixels


class RowAddress(NamedTuple):
    """The position of a row in a partitioned table."""

    part_index: int
    row_index: int


@dataclass(frozen=True)
class Thumbnail:
    """A lesion's outline and downscaled image, in forms that an SVG element can embed.

    Attributes:
        width: Width of the mask, which defines the coordinate system of `outline_path`.
        height: Height of the mask.
        outline_path: The outline as SVG path data.
        image_url: The image as a `data:` URL, or None if it was not requested or is unavailable.
        image_error: The reason why a requested image is unavailable.

    The other attributes are the feature table's columns of the same names.
    """

    image_id: str
    uri: str
    content_hash: str
    width: int
    height: int
    outline_path: str
    image_url: str | None
    image_error: str | None


def create_thumbnails(
    features: PartitionedTable, addresses: Sequence[RowAddress], run: RunContext, max_image_side: int | None
) -> Iterator[Thumbnail]:
    """Create thumbnails in parallel. An image that cannot be fetched sets `Thumbnail.image_error` and does not raise.

    Args:
        features: The feature table.
        addresses: Positions of rows whose status is `ok`.
        run: The current run.
        max_image_side: Maximum width and height of each image in pixels, or None to fetch no images.

    Returns:
        One thumbnail for each address, in the same order.
    """
    fetcher = ImageFetcher(run.output_directory, run.record)
    rows = read_rows(features, addresses, THUMBNAIL_COLUMNS)
    return map_in_threads(lambda row: create_thumbnail(row, fetcher, max_image_side), rows)


def create_thumbnail(row: Mapping[str, Any], fetcher: ImageFetcher, max_image_side: int | None) -> Thumbnail:
    """Return the thumbnail of one `row` with `THUMBNAIL_COLUMNS`. See `create_thumbnails`."""
    image = SourceImage(*(row[name] for name in SourceImage._fields))
    image_url = image_error = None
    if max_image_side:
        try:
            jpeg = convert_to_jpeg(fetcher.fetch_file(image), image, max_image_side)
            image_url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        except ImageUnavailableError as error:
            image_error = str(error)
    mask = unpack_mask(row["mask"])
    height, width = mask.shape
    outline_path = trace_outline(mask)
    return Thumbnail(
        row["image_id"], image.uri, image.content_hash, width, height, outline_path, image_url, image_error
    )


def read_rows(
    features: PartitionedTable, addresses: Sequence[RowAddress], columns: Sequence[str]
) -> list[dict[str, Any]]:
    """Return `columns` of the rows at `addresses`, in that order. Each part is read once."""
    addresses_by_part = defaultdict(list)
    for address in addresses:
        addresses_by_part[address.part_index].append(address)

    def read_part_rows(part_index: int) -> dict[RowAddress, dict[str, Any]]:
        part_addresses = addresses_by_part[part_index]
        rows = features.read_part(part_index, columns).take([address.row_index for address in part_addresses])
        return dict(zip(part_addresses, rows.to_pylist(), strict=True))

    rows_by_address: dict[RowAddress, dict[str, Any]] = {}
    for part_rows in map_in_threads(read_part_rows, list(addresses_by_part)):
        rows_by_address |= part_rows
    return [rows_by_address[address] for address in addresses]


def trace_outline(mask: np.ndarray) -> str:
    """Return the contours of `mask` as SVG path data, smoothed so that aliasing does not look irregular."""
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    shifts = range(-_OUTLINE_SMOOTHING_RADIUS, _OUTLINE_SMOOTHING_RADIUS + 1)
    paths = []
    for contour in contours:
        smoothed_contour = np.mean(
            [np.roll(contour[:, 0], shift, axis=0) for shift in shifts], axis=0, dtype=np.float32
        )
        paths.append(format_polygon(cv2.approxPolyDP(smoothed_contour, _OUTLINE_TOLERANCE, closed=True)[:, 0]))
    return "".join(paths)


def format_polygon(vertices: np.ndarray) -> str:
    """Return a closed polygon as SVG path data. `vertices` holds n × 2 pixel indices (x, y)."""
    return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in vertices + 0.5) + "z"
