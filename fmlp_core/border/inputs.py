"""Validation and normalization of the arguments of `measure_border`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fmlp_core.border.lesion import Lesion
from fmlp_core.imaging.margins import Region
from fmlp_core.imaging.photograph import locate_photograph

_MIN_MASK_VALUE = -0.5  # exclusive; cubic resizing makes a soft mask overshoot 0 and 1
_MAX_UNIT_MASK_VALUE = 2  # exclusive; a mask with a larger maximum has the range 0 to 255
_UINT8_THRESHOLD = 128


class LocatedLesion(NamedTuple):
    """A lesion in the coordinates of its photograph, and the photograph's `region` in a mask of `mask_shape`."""

    lesion: Lesion
    region: Region
    mask_shape: tuple[int, int]


def locate_lesion(mask: ArrayLike, image: ArrayLike | None) -> LocatedLesion:
    """Validate the arguments of `measure_border`, and crop the image's margin from `mask` and `image`."""
    binary_mask = binarize_mask(mask)
    height, width = binary_mask.shape
    pixels, region = None, Region(0, 0, width, height)
    if image is not None:
        photograph = locate_photograph(_validate_image(image))
        pixels = photograph.pixels
        region = photograph.region.rescale((photograph.width, photograph.height), (width, height))
    frame_fraction = region.width * region.height / binary_mask.size
    lesion = Lesion(region.crop_array(binary_mask), pixels, frame_fraction=frame_fraction)
    return LocatedLesion(lesion, region, (height, width))


def binarize_mask(mask: ArrayLike) -> np.ndarray:
    """Threshold a mask at half of its range.

    Args:
        mask: A 2-D array of booleans, or of numbers from 0 to 1 or from 0 to 255.

    Returns:
        A C-contiguous uint8 0/1 array.

    Raises:
        ValueError: `mask` has another shape, dtype or range, as logits and label images do.
    """
    array = np.asarray(mask)
    if array.ndim != 2 or not array.size:
        raise ValueError(
            f"`mask` must be a non-empty 2-D array, but has shape {array.shape}. Pass one channel of one image."
        )
    if array.dtype.kind not in "buif":
        raise ValueError(f"`mask` must contain booleans or numbers, but has dtype {array.dtype}.")
    min_value, max_value = array.min(), array.max()
    if not _MIN_MASK_VALUE < min_value <= max_value <= 255:  # also rejects NaN
        raise ValueError(
            f"`mask` must range from 0 to 1 or from 0 to 255, but ranges from {min_value} to {max_value}. "
            "Threshold it first."
        )
    if max_value < _MAX_UNIT_MASK_VALUE:
        return np.ascontiguousarray(array >= 0.5 if array.dtype.kind == "f" else array, dtype=np.uint8)
    if max_value < _UINT8_THRESHOLD:
        raise ValueError(
            f"`mask` must mark the lesion with 1 or 255, but its maximum is {max_value}. "
            "For a label image, pass `labels == k`."
        )
    return np.ascontiguousarray(array >= _UINT8_THRESHOLD).view(np.uint8)


def _validate_image(image: ArrayLike) -> np.ndarray:
    """Return `image` as a C-contiguous array. Raise `ValueError` unless it is uint8 of shape (height, width, 3)."""
    array = np.asarray(image)
    if array.ndim != 3 or array.shape[2] != 3 or array.dtype != np.uint8 or not array.size:
        raise ValueError(
            f"`image` must be an RGB uint8 array of height × width × 3, but is {array.dtype} of shape {array.shape}."
        )
    return np.ascontiguousarray(array)
