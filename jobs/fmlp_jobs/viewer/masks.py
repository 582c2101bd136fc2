"""Reading and editing a row's mask. The browser holds the edited mask, and the server applies each stroke to it."""

import base64
from enum import StrEnum
from typing import Annotated

import cv2
import numpy as np
from pydantic import BaseModel, Field

from fmlp_core.imaging.masks import (
    COMPACT_LONGER_SIDE,
    compute_compact_size,
    extract_largest_component,
    pack_mask,
    unpack_mask,
)
from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.viewer.errors import RequestError
from fmlp_jobs.viewer.index import Snapshot

_FRACTIONAL_BITS = 4  # OpenCV takes sub-pixel coordinates as fixed-point integers
_MAX_COORDINATE = 100 * COMPACT_LONGER_SIDE  # a stroke may leave the image
_MAX_STROKE_POINTS = 20_000

type _Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE, le=_MAX_COORDINATE)]


class Tool(StrEnum):
    """The effect of a stroke."""

    REDRAW = "redraw"  # the closed stroke replaces the mask
    ADD = "add"
    ERASE = "erase"


class Stroke(BaseModel):
    """One pointer gesture. `points` (x, y) and the brush `diameter` are in pixels of the compact mask."""

    tool: Tool
    diameter: int = Field(ge=1, le=COMPACT_LONGER_SIDE)
    points: list[tuple[_Coordinate, _Coordinate]] = Field(min_length=1, max_length=_MAX_STROKE_POINTS)


def read_current_mask(snapshot: Snapshot, address: RowAddress) -> bytes | None:
    """Return a row's corrected mask, which a run may not have applied yet, or else its stored mask, if any."""
    row = snapshot.read_row(address, ["content_hash", "corrected"])
    corrected_mask = snapshot.corrections.store.read_mask(row["content_hash"]) if row["corrected"] else None
    return corrected_mask or snapshot.read_row(address, ["mask"])["mask"]


def read_mask_shape(snapshot: Snapshot, address: RowAddress) -> tuple[int, int]:
    """Return the (height, width) of a row's compact mask. Raise `RequestError` if its image was not decoded."""
    row = snapshot.read_row(address, ["width", "height"])
    if not row["width"]:
        raise RequestError("This row has no mask, because extraction could not decode its file.")
    width, height = compute_compact_size(row["width"], row["height"])
    return height, width


def load_mask(snapshot: Snapshot, address: RowAddress) -> np.ndarray:
    """Return `read_current_mask` as a uint8 0/1 array, which is all zero if the row has no lesion."""
    shape, packed_mask = read_mask_shape(snapshot, address), read_current_mask(snapshot, address)
    return unpack_mask(packed_mask) if packed_mask else np.zeros(shape, np.uint8)


def encode_mask(mask: np.ndarray) -> str:
    """Return the bits of a uint8 0/1 mask in Base64. This avoids running an image decoder on untrusted input."""
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


def decode_mask(text: str, shape: tuple[int, int]) -> np.ndarray:
    """Invert `encode_mask`. Raise `RequestError` unless `text` is a mask of `shape`."""
    try:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(text, validate=True), np.uint8))
    except ValueError as error:
        raise RequestError("The mask is not valid Base64.") from error
    pixel_count = shape[0] * shape[1]
    if not pixel_count <= len(bits) < pixel_count + 8:
        raise RequestError(f"The mask must have {shape[1]}×{shape[0]} pixels. Reload the page.")
    return bits[:pixel_count].reshape(shape)


def apply_stroke(mask: np.ndarray, stroke: Stroke) -> np.ndarray:
    """Return a copy of `mask` with `stroke` drawn on it."""
    # The browser's coordinates put a pixel's center at 0.5, and OpenCV's at 0.
    points = np.rint((np.array(stroke.points) - 0.5) * 2**_FRACTIONAL_BITS).astype(np.int32)
    if stroke.tool is Tool.REDRAW:
        return cv2.fillPoly(np.zeros_like(mask), [points], 1, shift=_FRACTIONAL_BITS)
    polyline = np.concatenate([points[:1], points])  # a single point then draws a disc
    value = int(stroke.tool is Tool.ADD)
    return cv2.polylines(mask.copy(), [polyline], False, value, stroke.diameter, shift=_FRACTIONAL_BITS)


def pack_correction(mask: np.ndarray) -> bytes:
    """Return the mask to store for an edited `mask`: its largest region without holes, which is what is measured."""
    lesion = extract_largest_component(mask, min_area_fraction=0)
    return pack_mask(lesion.mask if lesion else mask)
