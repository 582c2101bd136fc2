"""Mask outlines drawn on images."""

import cv2
import numpy as np

PREDICTED_COLOR = (0, 255, 140)
REFERENCE_COLOR = (255, 255, 255)

_FRACTIONAL_BITS = 4  # OpenCV takes sub-pixel coordinates as fixed-point integers


def draw_outline(image: np.ndarray, mask: np.ndarray, color: tuple[int, int, int] = PREDICTED_COLOR) -> np.ndarray:
    """Draw the outer contours of a mask on a copy of an image.

    Args:
        image: A uint8 RGB array.
        mask: A uint8 0/1 array of any size that covers the whole image.
        color: The RGB color of the line.

    Returns:
        The copy, with an antialiased line that is one pixel wide.
    """
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    scale = np.divide(image.shape[1::-1], mask.shape[::-1])
    polygons = [np.rint(((contour + 0.5) * scale - 0.5) * 2**_FRACTIONAL_BITS).astype(np.int32) for contour in contours]
    return cv2.polylines(image.copy(), polygons, True, color, 1, cv2.LINE_AA, shift=_FRACTIONAL_BITS)
