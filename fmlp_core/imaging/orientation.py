"""Selection of a canonical orientation among an image's eight flips and 90° rotations, from its content alone."""

from typing import NamedTuple

import cv2
import numpy as np

_FLIP_CODES = {(True, False): 0, (False, True): 1, (True, True): -1}  # for `cv2.flip`, by (rows, columns) reversed


class Orientation(NamedTuple):
    """Optional reversals of the rows and the columns, followed by an optional transpose."""

    reverses_rows: bool
    reverses_columns: bool
    transposes: bool

    def apply_transform(self, image: np.ndarray) -> np.ndarray:
        """Return `image` in this orientation."""
        if self.reverses_rows or self.reverses_columns:
            image = cv2.flip(image, _FLIP_CODES[self.reverses_rows, self.reverses_columns])
        return cv2.transpose(image) if self.transposes else image

    def invert_transform(self, image: np.ndarray) -> np.ndarray:
        """Return the argument of `apply_transform`, given its result."""
        inverse_orientation = Orientation(self.reverses_columns, self.reverses_rows, True) if self.transposes else self
        return inverse_orientation.apply_transform(image)


def find_canonical_orientation(pixels: np.ndarray) -> Orientation:
    """Return the orientation in which the brightness gradient (x, y) satisfies 0 ≤ y ≤ x.

    Args:
        pixels: A uint8 RGB array whose sides are even.
    """
    (top_left, top_right), (bottom_left, bottom_right) = (
        cv2.reduce(image_half, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).reshape(2, -1).sum(axis=1).tolist()
        for image_half in pixels.reshape(2, len(pixels) // 2, -1)
    )
    vertical_gradient = bottom_left + bottom_right - top_left - top_right
    horizontal_gradient = top_right + bottom_right - top_left - bottom_left
    return Orientation(
        vertical_gradient < 0, horizontal_gradient < 0, abs(vertical_gradient) > abs(horizontal_gradient)
    )
