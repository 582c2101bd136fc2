"""Compact masks: one connected component without holes, at a fixed resolution in the image's aspect ratio."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fmlp_core.imaging.resize import resize_image

COMPACT_LONGER_SIDE = 512  # pixels
TINY_AREA_FRACTION = 0.005  # of the image; a smaller lesion is flagged `tiny`
SECONDARY_AREA_FRACTION = 0.1  # of the largest component; a larger second component sets `several_components`
LOW_QUALITY_THRESHOLD = 0.7  # of `mask_quality`
LOW_CONFIDENCE_THRESHOLD = 0.7  # of `confidence`, for a segmenter that predicts no `mask_quality`

_HALF_INTENSITY = 127  # the threshold of a resampled 0/255 mask
_UPSAMPLING_SIGMA = 1.0  # pixels of the compact mask
# Disabling PNG's row filter halves the size of a 1-bit mask.
_PNG_OPTIONS = (cv2.IMWRITE_PNG_BILEVEL, 1, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)


class LesionMask(NamedTuple):
    """A compact mask and its flags, named after the columns of `features/`."""

    mask: np.ndarray  # uint8 0/1
    several_components: bool
    tiny: bool
    confidence: float | None = None  # None unless a network predicted the mask
    mask_quality: float | None = None  # None unless a network predicted both the mask and its Jaccard index
    # The same lesion at the compact size of the photograph alone. None if the image has no margin.
    photograph_mask: np.ndarray | None = None

    @property
    def low_confidence(self) -> bool:
        """True if `mask_quality`, or else `confidence`, is below its threshold."""
        if self.mask_quality is not None:
            return self.mask_quality < LOW_QUALITY_THRESHOLD
        return self.confidence is not None and self.confidence < LOW_CONFIDENCE_THRESHOLD


def compute_compact_size(width: int, height: int) -> tuple[int, int]:
    """Return the (width, height) of the compact mask of an image of `width` × `height` pixels.

    >>> compute_compact_size(4000, 3000)
    (512, 384)
    """
    scale = COMPACT_LONGER_SIDE / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def find_outer_contours(mask: np.ndarray) -> Sequence[np.ndarray]:
    """Return the OpenCV outer contour of each component of a uint8 `mask`. Only their bounding box is traced."""
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return ()
    crop = mask[y : y + height, x : x + width]
    return cv2.findContours(crop, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))[0]


def extract_largest_component(mask: np.ndarray, min_area_fraction: float) -> LesionMask | None:
    """Keep the largest connected component of a mask, and fill its holes.

    Args:
        mask: A uint8 0/1 array of the compact size.
        min_area_fraction: The smallest accepted area of the component, as a fraction of the mask's area.

    Returns:
        The component and its flags, or None if no component is large enough.
    """
    contours = find_outer_contours(mask)
    area_fractions = np.array([cv2.contourArea(contour) for contour in contours]) / mask.size
    if not contours or area_fractions.max() < min_area_fraction:
        return None
    largest_index = int(area_fractions.argmax())
    largest_fraction = area_fractions[largest_index]
    large_component_count = np.count_nonzero(area_fractions > SECONDARY_AREA_FRACTION * largest_fraction)
    return LesionMask(
        mask=cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, largest_index, 1, cv2.FILLED),
        several_components=bool(large_component_count > 1),
        tiny=bool(largest_fraction < TINY_AREA_FRACTION),
    )


def extract_lesion_from_mask(mask: np.ndarray, width: int, height: int) -> LesionMask | None:
    """Convert a given mask to a compact mask.

    Args:
        mask: A uint8 0/1 array of any size that covers the whole image.
        width: The image's width in pixels.
        height: The image's height in pixels.

    Returns:
        The largest component and its flags, or None if the mask is empty at the compact size.
    """
    return extract_largest_component(resize_mask(mask, *compute_compact_size(width, height)), min_area_fraction=0)


def resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a uint8 0/1 mask to `width` × `height`."""
    return (resize_image(mask * 255, width, height) > _HALF_INTENSITY).view(np.uint8)


def pack_mask(mask: np.ndarray) -> bytes:
    """Encode a uint8 0/1 mask as the 1-bit PNG that the `mask` column stores."""
    return cv2.imencode(".png", mask, _PNG_OPTIONS)[1].tobytes()


def unpack_mask(data: bytes) -> np.ndarray:
    """Decode the result of `pack_mask` to a uint8 0/1 mask."""
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE) & 1


def upsample_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a compact mask to `width` × `height` as uint8 0/1, smoothing its edge to remove pixel staircases."""
    blurred_mask = cv2.GaussianBlur(mask * 255, (0, 0), _UPSAMPLING_SIGMA, borderType=cv2.BORDER_REPLICATE)
    resized_mask = resize_image(blurred_mask, width, height)
    return cv2.threshold(resized_mask, _HALF_INTENSITY, 1, cv2.THRESH_BINARY, dst=resized_mask)[1]
