"""A perceptual hash that is robust to resizing, recompression, flips, rotations and cropping.

A DCT hash encodes low frequencies, which differ little between lesion photographs, and is not invariant to cropping.
This hash lists the strongest Hessian keypoints (blobs and saddles) instead. `copies.py` compares such lists.
"""

from functools import lru_cache

import cv2
import numpy as np

KEYPOINT_COUNT = 20
# One keypoint of the stored format. A hash is `KEYPOINT_COUNT` of them, strongest first, padded with zeros.
KEYPOINT_DTYPE = np.dtype(
    [
        ("x", np.int8),  # from the image's center, in units of 1 / POSITION_STEPS_PER_PIXEL
        ("y", np.int8),
        ("color", np.uint8, 3),  # RGB
        ("kind_and_direction", np.uint8),  # kind × DIRECTION_STEPS + the direction of the brightness gradient
    ]
)
POSITION_STEPS_PER_PIXEL = 2
DIRECTION_STEPS = 64  # per 360°

_DARK_BLOB, _BRIGHT_BLOB, _SADDLE = 1, 2, 3  # the kinds; padding has kind 0

# Lengths are in pixels of the thumbnail, which has the image's aspect ratio and the area of a square of this side.
_THUMBNAIL_SIDE = 96
_MAX_ASPECT_RATIO = 4
_KEYPOINT_SIGMA = 2.0
_DIRECTION_SIGMA = 4.0  # applied after `_KEYPOINT_SIGMA`, because the gradient is zero at the center of a blob
_WINDOW_RADIUS = 52  # the weight of a keypoint falls to zero here: cropping, rulers and vignettes affect the periphery
_EDGE_WIDTH = 4  # the border in which the blurred values depend on padding
_MIN_RESPONSE = 1e-3  # excludes rounding error in a uniform region


def compute_perceptual_hash(pixels: np.ndarray, aspect_ratio: float) -> bytes:
    """Return the value of the `perceptual_hash` column.

    Args:
        pixels: The uint8 RGB photograph at network size.
        aspect_ratio: The photograph's original width divided by its height.
    """
    width_scale = min(max(aspect_ratio, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO) ** 0.5
    width, height = round(_THUMBNAIL_SIDE * width_scale), round(_THUMBNAIL_SIDE / width_scale)
    half_size_pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    blurred_thumbnail = _blur_image(cv2.resize(half_size_pixels, (width, height)).astype(np.float32), _KEYPOINT_SIGMA)
    gray_thumbnail = cv2.cvtColor(blurred_thumbnail, cv2.COLOR_RGB2GRAY)
    hessian_xx, hessian_xy, hessian_yy = (cv2.Sobel(gray_thumbnail, -1, x_order, 2 - x_order) for x_order in (2, 1, 0))
    determinant = hessian_xx * hessian_yy - hessian_xy * hessian_xy
    rows, columns, positions = _find_peaks(np.abs(determinant))

    keypoints = np.zeros(KEYPOINT_COUNT, KEYPOINT_DTYPE)
    if len(positions):
        blob_kinds = np.where(hessian_xx[rows, columns] > 0, _DARK_BLOB, _BRIGHT_BLOB)
        kinds = np.where(determinant[rows, columns] < 0, _SADDLE, blob_kinds)
        smoothed_gray = _blur_image(gray_thumbnail, _DIRECTION_SIGMA)
        gradient_angles = np.arctan2(
            smoothed_gray[rows + 1, columns] - smoothed_gray[rows - 1, columns],
            smoothed_gray[rows, columns + 1] - smoothed_gray[rows, columns - 1],
        )
        directions = np.rint(gradient_angles * (DIRECTION_STEPS / (2 * np.pi))) % DIRECTION_STEPS
        detected_keypoints = keypoints[: len(positions)]
        detected_keypoints["x"], detected_keypoints["y"] = np.rint(
            (positions - ((width - 1) / 2, (height - 1) / 2)) * POSITION_STEPS_PER_PIXEL
        ).T
        detected_keypoints["color"] = np.rint(cv2.remap(blurred_thumbnail, positions[None], None, cv2.INTER_LINEAR)[0])
        detected_keypoints["kind_and_direction"] = kinds * DIRECTION_STEPS + directions
    return keypoints.tobytes()


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    kernel_side = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (kernel_side, kernel_side), sigma)


def _find_peaks(response: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and sub-pixel float32 (x, y) of the strongest local maxima, in descending order."""
    weighted_response = response * _create_window(*response.shape)
    peak_indices = np.flatnonzero((response == cv2.dilate(response, None)) & (weighted_response > _MIN_RESPONSE))
    peak_indices = peak_indices[np.argsort(-weighted_response.take(peak_indices), kind="stable")[:KEYPOINT_COUNT]]
    rows, columns = np.divmod(peak_indices, response.shape[1])
    index_strides = np.array([1, response.shape[1]])
    previous_response, peak_response, next_response = (
        response.take(peak_indices[:, None] + sign * index_strides) for sign in (-1, 0, 1)
    )
    # The vertex of the parabola through the three responses, along each axis.
    subpixel_offsets = (next_response - previous_response) / np.maximum(
        2 * (2 * peak_response - previous_response - next_response), _MIN_RESPONSE
    )
    return rows, columns, (np.column_stack((columns, rows)) + subpixel_offsets).astype(np.float32)


@lru_cache
def _create_window(height: int, width: int) -> np.ndarray:
    y, x = np.ogrid[:height, :width]
    squared_radii = ((x - (width - 1) / 2) ** 2 + (y - (height - 1) / 2) ** 2) / _WINDOW_RADIUS**2
    window = np.maximum(1 - squared_radii, 0).astype(np.float32) ** 2
    return np.pad(window[_EDGE_WIDTH:-_EDGE_WIDTH, _EDGE_WIDTH:-_EDGE_WIDTH], _EDGE_WIDTH)
