"""Scaling of samples with more than 8 bits."""

import cv2
import numpy as np

# The maxima of float images and of 8, 10, 12, 14 and 16 bits. A file does not state how many of its bits are used.
_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)


def scale_to_uint8(samples: np.ndarray, white_level: int | None = None) -> np.ndarray:
    """Scale `samples` linearly, so that `white_level` becomes 255.

    Args:
        samples: An array of any numeric dtype, with or without a channel axis.
        white_level: The value of white. Defaults to the smallest of `_WHITE_LEVELS` that no sample exceeds.

    >>> scale_to_uint8(np.array([[0, 2048, 3000]], np.uint16)).tolist()
    [[0, 128, 187]]
    """
    if white_level is None:
        max_sample = samples.max()
        white_level = next((level for level in _WHITE_LEVELS if max_sample <= level), max_sample)
    return cv2.convertScaleAbs(samples, alpha=255 / white_level)
