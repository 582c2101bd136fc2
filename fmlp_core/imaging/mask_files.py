"""Decoding of the mask files that annotation tools and data sets provide, in any of their usual encodings."""

import cv2
import numpy as np
from PIL import Image

from fmlp_core.imaging.decode import load_upright_image, open_image
from fmlp_core.imaging.errors import ErrorKind, InvalidImageError

_MAX_UNIFORM_RANGE = 32  # gray levels; a browser's canvas rounds the color of translucent pixels
_MAX_LABEL_COUNT = 8  # a lossless file with more gray levels has smooth edges or compression noise
_NOISE_FRACTION = 0.15  # of the gray range; levels this close to its minimum or maximum may be compression noise
_CLASS_LEVEL_TOLERANCE = 12  # gray levels around the level of a class in a noisy file
_MIN_PEAK_FRACTION = 1 / 3  # of the midtones, within `_CLASS_LEVEL_TOLERANCE`; a smooth edge has no such peak
_MIN_CLASS_FRACTION = 0.02  # of the foreground; a smaller uniform region is not a class
_MAX_MIDTONE_FRACTION = 0.5  # of the pixels; an image with more midtones is not a mask
_MIN_FULL_FRAME_FRACTION = 0.95  # of the pixels; a larger light region is a lesion that nearly fills the frame
_EROSION_KERNEL = np.ones((3, 3), np.uint8)  # removes the thin bands of an antialiased edge


def decode_mask(data: bytes) -> np.ndarray:
    """Decode a mask file at its own size.

    The lesion may be any gray level or color on a uniform background, lighter or darker, or the alpha channel alone.
    Smooth edges and compression noise are thresholded halfway between the two levels.

    Args:
        data: The content of a file in any format that `decode_image` supports, except DICOM.

    Returns:
        A 2-D uint8 array that is 1 on the lesion and 0 elsewhere.

    Raises:
        InvalidImageError: As for `decode_image`. With the kind `BAD_MASK` if the file has several classes, is not a
            mask, or has an ambiguous polarity.
    """
    with open_image(data) as image:
        gray_image = _read_gray_levels(load_upright_image(data, image))
    min_level, max_level = int(gray_image.min()), int(gray_image.max())
    if min_level == max_level:
        return np.full(gray_image.shape, max_level > 0, np.uint8)
    if cv2.countNonZero(cv2.inRange(gray_image, min_level + 1, max_level - 1)):
        _check_single_class(gray_image, min_level, max_level)
    return _correct_polarity((gray_image > (min_level + max_level) // 2).view(np.uint8))


def _read_gray_levels(image: Image.Image) -> np.ndarray:
    """Return the alpha channel if only it encodes the mask, otherwise the gray levels with 0 where transparent."""
    if not image.has_transparency_data:
        gray = np.asarray(image.convert("L"))
        if image.mode in ("P", "RGB") and gray.min() == gray.max():  # a label in one channel or in the palette index
            samples = np.atleast_3d(np.asarray(image)).max(axis=2)
            return gray if samples.min() == samples.max() else samples
        return gray
    gray, alpha = map(np.asarray, image.convert("RGBA").convert("LA").split())
    if alpha.min() == alpha.max():
        return gray
    is_opaque = alpha > alpha.max() // 2
    visible_levels = gray[is_opaque]
    # The labels of a palette may differ by a single gray level.
    is_uniform = np.ptp(visible_levels) <= (0 if image.mode == "P" else _MAX_UNIFORM_RANGE)
    return alpha if is_uniform else gray * is_opaque


def _check_single_class(gray: np.ndarray, min_level: int, max_level: int) -> None:
    """Raise `InvalidImageError` unless the levels between `min_level` and `max_level` are only edges or noise."""
    histogram = cv2.calcHist([gray], [0], None, [256], [0, 256]).ravel()
    levels = np.flatnonzero(histogram)
    is_label_image = len(levels) <= _MAX_LABEL_COUNT
    noise_range = int(_NOISE_FRACTION * (max_level - min_level))
    # In a label image that also contains 255, level 1 is a class although it is within `noise_range`.
    min_midtone_level = min_level + 1 + (0 if is_label_image else noise_range)
    midtone_counts = histogram[min_midtone_level : max_level - noise_range]
    if not midtone_counts.any():
        return
    if not is_label_image and midtone_counts.sum() > _MAX_MIDTONE_FRACTION * gray.size:
        detail = f"it has {len(levels)} gray levels, like a photograph; save the lesion as white on black"
        raise InvalidImageError(ErrorKind.BAD_MASK, detail)

    modal_level = min_midtone_level + int(midtone_counts.argmax())
    tolerance = 0 if is_label_image else _CLASS_LEVEL_TOLERANCE
    modal_region = cv2.inRange(gray, modal_level - tolerance, modal_level + tolerance)
    is_peak = is_label_image or cv2.countNonZero(modal_region) > _MIN_PEAK_FRACTION * midtone_counts.sum()
    interior_area = cv2.countNonZero(cv2.erode(modal_region, _EROSION_KERNEL))
    if is_peak and interior_area > _MIN_CLASS_FRACTION * histogram[min_midtone_level:].sum():
        class_levels = ", ".join(map(str, levels if is_label_image else (min_level, modal_level, max_level)))
        detail = f"it has several classes (gray levels {class_levels}); save the lesion alone, as white on black"
        raise InvalidImageError(ErrorKind.BAD_MASK, detail)


def _correct_polarity(mask: np.ndarray) -> np.ndarray:
    """Return `mask`, inverted if its light region surrounds its dark one.

    A lesion that covers all four corners of the frame also covers its center. Otherwise the corners are background.
    """
    light_corner_count = int(mask[[0, 0, -1, -1], [0, -1, 0, -1]].sum())
    has_dark_center = not mask[mask.shape[0] // 2, mask.shape[1] // 2]
    if light_corner_count < 3 or (light_corner_count == 3 and not has_dark_center):
        return mask
    has_light_frame = mask[[0, -1]].all() and mask[:, [0, -1]].all()
    if light_corner_count == 4 and (has_dark_center or has_light_frame):
        return 1 - mask
    if not has_dark_center and cv2.countNonZero(mask) > _MIN_FULL_FRAME_FRACTION * mask.size:
        return mask
    detail = "its colors may be inverted, as most corners are light; save the lesion as white on black"
    raise InvalidImageError(ErrorKind.BAD_MASK, detail)
