"""Operations on closed plane curves. A curve is an array of complex points x + iy."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

_LENGTH_EPSILON = 1e-12  # prevents division by zero at repeated points
_MIN_LOG_GAIN = -50  # prevents underflow to slow subnormal floats


class RasterGrid(NamedTuple):
    """A pixel grid in which a point has the coordinates (point − origin) × scale."""

    origin: complex
    scale: float
    shape: tuple[int, int]  # rows, columns

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """Return the grid coordinates of complex `points`."""
        return (points - self.origin) * self.scale

    def from_grid(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the original x and y of the grid coordinates `x` and `y`."""
        return x / self.scale + self.origin.real, y / self.scale + self.origin.imag


def to_xy(curve: np.ndarray) -> np.ndarray:
    """Return the points in OpenCV's layout: float32, with a last axis of (x, y)."""
    return curve[..., None].astype(np.complex64).view(np.float32)


def from_xy(points: np.ndarray) -> np.ndarray:
    """Return the 1-D complex curve of `points`, whose last axis is (x, y)."""
    return points.astype(np.float64, order="C").ravel().view(np.complex128)


def compute_segments(curve: np.ndarray) -> np.ndarray:
    """Return the vector from each point to the next along the last axis, including the closing one."""
    return np.concatenate((curve[..., 1:], curve[..., :1]), axis=-1) - curve


def compute_perimeter(curve: np.ndarray) -> float:
    """Return the length of the closed polygon."""
    return cv2.arcLength(to_xy(curve), True)


def compute_area(curve: np.ndarray) -> float:
    """Return the unsigned area of the closed polygon."""
    return cv2.contourArea(to_xy(curve))


def compute_convex_hull(curve: np.ndarray) -> np.ndarray:
    """Return the vertices of the convex hull as a curve."""
    return from_xy(cv2.convexHull(to_xy(curve)))


def compute_outward_normals(curve: np.ndarray) -> np.ndarray:
    """Return the unit normal of each segment of a positively oriented curve (one that turns from +x to +y)."""
    segments = compute_segments(curve)
    return -1j * segments / (np.abs(segments) + _LENGTH_EPSILON)


def resample_curve(curve: np.ndarray, point_count: int) -> np.ndarray:
    """Return `point_count` points that are equally spaced in arc length."""
    closed_curve = np.concatenate((curve, curve[:1]))
    arc_lengths = np.zeros(len(closed_curve))
    np.add.accumulate(np.abs(closed_curve[1:] - curve), out=arc_lengths[1:])
    return np.interp(np.arange(point_count) * (arc_lengths[-1] / point_count), arc_lengths, closed_curve)


def compute_spectrum(curve: np.ndarray) -> np.ndarray:
    """Return the discrete Fourier transform of a complex or real `curve`."""
    return _transform_rows(curve, 0)


def filter_curve(spectrum: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Return the curve whose spectrum is `spectrum` × `gain`; one curve for each row, if `gain` has several."""
    return _transform_rows(spectrum * gain, cv2.DFT_INVERSE | cv2.DFT_SCALE)


def _transform_rows(values: np.ndarray, flags: int) -> np.ndarray:
    # For arrays this short, OpenCV takes a fraction of the time of `numpy.fft`.
    channels = np.ascontiguousarray(values, complex).view(np.float64).reshape(-1, values.shape[-1], 2)
    return cv2.dft(channels, flags=flags | cv2.DFT_ROWS).view(np.complex128).reshape(values.shape)


def smooth_curve(spectrum: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a periodic Gaussian filter to a curve.

    Args:
        spectrum: The result of `compute_spectrum` for a curve with equally spaced points.
        sigma: The filter's standard deviation as a fraction of the perimeter.
    """
    return filter_curve(spectrum, compute_gaussian_gain(len(spectrum), sigma))


def compute_gaussian_gain(point_count: int, sigma: float | np.ndarray) -> np.ndarray:
    """Return the frequency response of the filter of `smooth_curve`; one in each row, if `sigma` is a column."""
    return np.exp(np.maximum(sigma**2 * _compute_gaussian_log_gain(point_count), _MIN_LOG_GAIN))


@cache
def _compute_gaussian_log_gain(point_count: int) -> np.ndarray:
    """Return the logarithm of the frequency response of a Gaussian with σ = 1."""
    return -2 * (np.pi * np.fft.fftfreq(point_count, 1 / point_count)) ** 2


def fit_raster_grid(curve: np.ndarray, scale: float, max_extent: int, margin: float) -> RasterGrid:
    """Return a grid that contains the scaled curve.

    Args:
        curve: The points to contain.
        scale: Grid pixels per unit of the curve. It is reduced if the curve would exceed `max_extent`.
        max_extent: The largest width or height of the scaled curve in pixels, which bounds the cost of thin lesions.
        margin: Padding in grid pixels on each side of the curve.
    """
    min_corner = complex(curve.real.min(), curve.imag.min())
    extent = complex(curve.real.max(), curve.imag.max()) - min_corner
    scale = min(scale, max_extent / max(extent.real, extent.imag))
    grid_size = extent * scale + (2 * margin + 2) * (1 + 1j)
    row_count, column_count = int(grid_size.imag), int(grid_size.real)
    # Centering the curve makes the grid equivariant to flips.
    origin = min_corner + (extent - complex(column_count - 1, row_count - 1) / scale) / 2
    return RasterGrid(origin, scale, (row_count, column_count))


def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate `image` at a 2-D array of complex `points`, with replicate padding."""
    return cv2.remap(image, to_xy(points), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def rasterize_curve(curve: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a uint8 image of `shape` that is 255 inside the curve and 0 outside."""
    vertices = np.rint(to_xy(curve)).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape, np.uint8), [vertices], 255)
