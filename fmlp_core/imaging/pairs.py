"""Decoding of a mask file together with the check that it covers the same frame as its image."""

from typing import NamedTuple

import numpy as np

from fmlp_core.imaging.decode import DecodedImage, decode_image
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError
from fmlp_core.imaging.mask_files import decode_mask

_ASPECT_RATIO_TOLERANCE = 0.02  # relative, in addition to rounding by one pixel of the mask
_NETWORK_STRIDE = 32  # the input side of a segmentation network is a multiple of this


class ImageWithMask(NamedTuple):
    """An image at network size and a mask of the same frame."""

    image: DecodedImage
    mask: np.ndarray  # uint8 0/1, at the size of the mask file


def decode_image_with_mask(image_bytes: bytes, mask_bytes: bytes) -> ImageWithMask:
    """Return the results of `decode_image` and `decode_matching_mask`. An invalid image is reported first."""
    image = decode_image(image_bytes)
    return ImageWithMask(image, decode_matching_mask(mask_bytes, image.width, image.height))


def decode_matching_mask(mask_bytes: bytes, width: int, height: int) -> np.ndarray:
    """Decode the mask file of an image.

    Args:
        mask_bytes: The content of the mask file. It may have any resolution in the image's aspect ratio, or be a
            square to which the whole image was resized for a network.
        width: The width of the upright image in pixels.
        height: The height of the upright image in pixels.

    Returns:
        The result of `decode_mask`.

    Raises:
        InvalidImageError: With the kind `BAD_MASK`, if `decode_mask` fails or the aspect ratios differ.
    """
    try:
        mask = decode_mask(mask_bytes)
    except InvalidImageError as error:
        detail = error.detail if error.kind is ErrorKind.BAD_MASK else str(error)
        raise InvalidImageError(ErrorKind.BAD_MASK, detail, (width, height)) from error
    check_mask_size(mask, width, height)
    return mask


def check_mask_size(mask: np.ndarray, width: int, height: int) -> None:
    """Raise `InvalidImageError` with the kind `BAD_MASK` if `mask` does not fit an image of `width` × `height`."""
    mask_height, mask_width = mask.shape
    if cause := _find_size_mismatch(mask_width, mask_height, width, height):
        detail = f"{cause} (mask {mask_width}×{mask_height}, upright image {width}×{height})"
        raise InvalidImageError(ErrorKind.BAD_MASK, detail, (width, height))


def _find_size_mismatch(mask_width: int, mask_height: int, width: int, height: int) -> str | None:
    """Return why a mask of this size cannot cover the frame of an image of `width` × `height`, or None if it can."""
    tolerance = _ASPECT_RATIO_TOLERANCE + 1 / min(mask_width, mask_height)
    mask_ratio, image_ratio = mask_width / mask_height, width / height
    is_transposed_size = width != height and (mask_width, mask_height) == (height, width)
    if abs(mask_ratio / image_ratio - 1) <= tolerance and not is_transposed_size:
        return None
    if abs(mask_ratio * image_ratio - 1) <= tolerance:
        return "it is sideways to its image, as if drawn without the EXIF rotation"
    if mask_width != mask_height:
        return "it has other proportions than its image"
    if mask_width == min(width, height):
        return "it has other proportions than its image, as if cropped to a square"
    if mask_width == max(width, height) and mask_width % _NETWORK_STRIDE:
        return "it has other proportions than its image, as if padded to a square"
    return None
