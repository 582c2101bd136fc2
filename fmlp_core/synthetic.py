"""Synthetic dermoscopy images, for the demo and for tests. The distributions' parameters were chosen by appearance."""

import cv2
import numpy as np

_MAX_RENDER_SIDE = 384  # pixels; a larger image is rendered at this size and upsampled, which bounds the time

# `irregularity`, from 0 to 1, scales the lobes of the outline and the blotches of the pigment. The ranges overlap.
_REGULAR_IRREGULARITY_RANGE = (0, 0.38)
_IRREGULAR_IRREGULARITY_RANGE = (0.3, 1)

# Lengths are fractions of the image's shorter side.
_RADIUS_RANGE = (0.18, 0.32)
_MAX_OUTLINE_DISTANCE = 0.42  # from the lesion's center, which keeps the lesion inside the frame
_MAX_CENTER_OFFSET = 0.04
_ELONGATION_RANGE = (1, 1.18)
_OUTLINE_POINT_COUNT = 360
_OUTLINE_HARMONICS = np.arange(3, 25)[:, None]
_HARMONIC_DECAY_EXPONENT = -1.25

_LIGHT_SKIN_RGB = np.array([226, 196, 188])
_TAN_SKIN_RGB = np.array([190, 148, 120])
_MELANIN_ABSORBANCE_RGB = np.array([0.62, 0.95, 1.15])
_MIN_PIGMENT_DENSITY = 0.3

_HAIR_PROBABILITY = 0.3
_HAIR_COUNT_RANGE = (2, 8)
_HAIR_OPACITY_RANGE = (70, 170)  # of 255
_HAIR_POINT_COUNT = 24

# Lengths are fractions of the distance from the image's center to a corner.
_VIGNETTE_PROBABILITY = 0.2
_VIGNETTE_RADIUS_RANGE = (0.86, 0.95)
_VIGNETTE_TRANSITION_WIDTH = 0.07
_VIGNETTE_MIN_TRANSMISSION = 0.04


def generate_lesion(seed: int, irregular: bool, size: tuple[int, int] = (512, 384)) -> tuple[np.ndarray, np.ndarray]:
    """Generate a dermoscopy-like image and its mask. The result depends only on the arguments.

    Args:
        seed: A non-negative random seed.
        irregular: If True, the lesion tends to have larger lobes and less uniform pigment. The classes overlap.
        size: The image's (width, height) in pixels.

    Returns:
        The uint8 RGB image of shape (height, width, 3), and the uint8 0/1 mask of shape (height, width).

    Raises:
        ValueError: A side of `size` is below 1.

    >>> image, mask = generate_lesion(0, irregular=True, size=(64, 48))
    >>> image.shape, mask.shape
    ((48, 64, 3), (48, 64))
    """
    width, height = size
    if min(size) < 1:
        raise ValueError(f"`size` must be at least 1×1 pixels, but is {width}×{height}.")
    rng = np.random.default_rng([seed, int(irregular)])
    render_scale = min(1, _MAX_RENDER_SIDE / max(size))
    shape = (max(round(height * render_scale), 1), max(round(width * render_scale), 1))
    irregularity = rng.uniform(*(_IRREGULAR_IRREGULARITY_RANGE if irregular else _REGULAR_IRREGULARITY_RANGE))
    outline, radius = _generate_outline(rng, irregularity)
    density = _generate_pigment_density(rng, _rasterize_outline(outline, shape), radius * min(shape), irregularity)
    shading = _generate_shading(rng, shape)
    skin_rgb = _LIGHT_SKIN_RGB + rng.random() * (_TAN_SKIN_RGB - _LIGHT_SKIN_RGB) + rng.normal(scale=3, size=3)
    absorbance_rgb = _MELANIN_ABSORBANCE_RGB * rng.uniform(0.92, 1.08, size=3)
    channels = [  # the Beer-Lambert law
        cv2.convertScaleAbs(cv2.exp(density * -float(absorbance)) * shading, alpha=skin_level)
        for skin_level, absorbance in zip(skin_rgb, absorbance_rgb, strict=True)
    ]
    return cv2.resize(cv2.merge(channels), size), _rasterize_outline(outline, (height, width))


def _generate_outline(rng: np.random.Generator, irregularity: float) -> tuple[np.ndarray, float]:
    """Return complex points relative to the image's center, and their nominal radius, in units of the shorter side."""
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINT_COUNT, endpoint=False)
    mean_amplitudes = (0.03 + 0.62 * irregularity) * _OUTLINE_HARMONICS**_HARMONIC_DECAY_EXPONENT
    amplitudes = mean_amplitudes * rng.uniform(0.4, 1.4, _OUTLINE_HARMONICS.shape)
    phases = rng.uniform(0, 2 * np.pi, _OUTLINE_HARMONICS.shape)
    log_radii = (amplitudes * np.cos(_OUTLINE_HARMONICS * angles + phases)).sum(axis=0)
    elongation = rng.uniform(*_ELONGATION_RANGE)
    points = np.exp(log_radii) * (elongation * np.cos(angles) + 1j * np.sin(angles) / elongation)
    radius = min(rng.uniform(*_RADIUS_RANGE), _MAX_OUTLINE_DISTANCE / np.abs(points).max())
    rotation = np.exp(2j * np.pi * rng.random())
    center = complex(*rng.uniform(-_MAX_CENTER_OFFSET, _MAX_CENTER_OFFSET, size=2))
    return radius * points * rotation + center, radius


def _rasterize_outline(outline: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the uint8 0/1 mask of a result of `_generate_outline`."""
    points = outline * min(shape) + complex(shape[1] - 1, shape[0] - 1) / 2
    vertices = np.rint(np.column_stack((points.real, points.imag))).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape, np.uint8), [vertices], 1)


def _generate_noise(rng: np.random.Generator, shape: tuple[int, int], cell_count: int) -> np.ndarray:
    """Return value noise with a standard deviation near 1, and `cell_count` grid cells along the longer side."""
    grid_shape = [2 + cell_count * side // max(shape) for side in shape]
    return cv2.resize(rng.standard_normal(grid_shape, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)


def _generate_pigment_density(
    rng: np.random.Generator, mask: np.ndarray, radius_pixels: float, irregularity: float
) -> np.ndarray:
    """Return the melanin density: a blurred edge, a darker center, blotches and a fine pigment network."""
    shape, float_mask = (mask.shape[0], mask.shape[1]), mask.astype(np.float32)
    edge_sigma = 0.5 + radius_pixels * rng.uniform(0.015, 0.04)
    soft_mask = cv2.GaussianBlur(float_mask, (0, 0), edge_sigma)
    center_kernel_side = 1 + 2 * int(0.35 * radius_pixels)
    center_weight = cv2.blur(float_mask, (center_kernel_side, center_kernel_side))
    blotch_noise = _generate_noise(rng, shape, cell_count=12) + 0.6 * _generate_noise(rng, shape, cell_count=32)
    blotches = (0.08 + 0.3 * irregularity) * blotch_noise
    pigment_network = 0.16 * np.abs(_generate_noise(rng, shape, cell_count=110))
    texture = _MIN_PIGMENT_DENSITY + 0.7 * center_weight + blotches + pigment_network
    intensity = rng.uniform(0.65, 1.3)
    return intensity * soft_mask * np.maximum(texture, _MIN_PIGMENT_DENSITY)


def _generate_shading(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return a brightness multiplier: uneven illumination and skin texture, sometimes with hair or a vignette."""
    illumination = 1 + 0.02 * _generate_noise(rng, shape, cell_count=5)
    shading = illumination + 0.012 * _generate_noise(rng, shape, cell_count=120)
    if rng.random() < _HAIR_PROBABILITY:
        shading *= _generate_hair(rng, shape)
    if rng.random() < _VIGNETTE_PROBABILITY:
        shading *= _generate_vignette(rng, shape)
    return shading


def _generate_hair(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return the transmission, from 0 to 1, of hairs drawn as quadratic Bézier curves."""
    opacity = np.zeros(shape, np.uint8)
    t = np.linspace(0, 1, _HAIR_POINT_COUNT)[:, None]
    hair_count = rng.integers(*_HAIR_COUNT_RANGE)
    for start, control, end in rng.uniform(-0.2, 1.2, (hair_count, 3, 2)) * shape[::-1]:
        points = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        hair_opacity = int(rng.integers(*_HAIR_OPACITY_RANGE))
        cv2.polylines(opacity, [points.astype(np.int32)], False, hair_opacity, 1, cv2.LINE_AA)
    return 1 - opacity.astype(np.float32) / 255


def _generate_vignette(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return the transmission of a vignette that darkens the corners and does not reach the lesion."""
    y, x = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in shape)
    distances = np.sqrt(x**2 + y[:, None] ** 2) / (float(np.hypot(*shape)) / 2)
    radius = rng.uniform(*_VIGNETTE_RADIUS_RANGE)
    return np.clip((radius - distances) / _VIGNETTE_TRANSITION_WIDTH, _VIGNETTE_MIN_TRANSMISSION, 1)
