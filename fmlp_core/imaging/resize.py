"""Resizing without aliasing."""

import cv2
import numpy as np

# Up to this downscaling factor, bilinear interpolation reads every source pixel, and is faster than area averaging.
_MAX_BILINEAR_FACTOR = 2


def resize_image(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize an image, choosing area averaging or bilinear interpolation for each axis.

    Args:
        pixels: An array of shape (height, width) or (height, width, channels).
        width: The width of the result in pixels.
        height: The height of the result in pixels.

    Returns:
        A new array with the dtype and channels of `pixels`.
    """
    source_height, source_width = pixels.shape[:2]
    averaged_size = (
        width if source_width > _MAX_BILINEAR_FACTOR * width else source_width,
        height if source_height > _MAX_BILINEAR_FACTOR * height else source_height,
    )
    if averaged_size != (source_width, source_height):
        pixels = cv2.resize(pixels, averaged_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, (width, height))
