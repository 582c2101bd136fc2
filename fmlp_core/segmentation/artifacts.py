"""Imaging artifacts for augmentation. Each function draws in place on a square uint8 RGB image."""

import cv2
import numpy as np
from numpy.random import Generator


def _blend_overlay(image: np.ndarray, color: np.ndarray, alpha: np.ndarray, opacity: float = 1.0) -> None:
    """Blend `color` (one RGB triple, or an image) into `image`, weighted by the uint8 `alpha` times `opacity`."""
    weight = alpha.astype(np.float32) * (opacity / 255)
    overlay = np.empty_like(image)
    overlay[:] = color
    image[:] = cv2.blendLinear(overlay, image, weight, 1 - weight)


def _create_alpha(image: np.ndarray) -> np.ndarray:
    return np.zeros(image.shape[:2], np.uint8)


def _round_point(position: np.ndarray) -> tuple[int, int]:
    return round(position[0]), round(position[1])


def add_hair(image: np.ndarray, rng: Generator) -> None:
    """Draw 2 to 24 quadratic Bézier curves, dark or white."""
    side, alpha = len(image), _create_alpha(image)
    t = np.linspace(0, 1, 24)[:, None]
    for _ in range(rng.integers(2, 25)):
        start, control, end = rng.uniform(-0.2 * side, 1.2 * side, (3, 2))
        curve = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        cv2.polylines(alpha, [np.int32(curve * 16)], False, int(rng.integers(120, 256)), 1, cv2.LINE_AA, shift=4)
    brightness = rng.uniform(0.2, 1.5) if rng.random() < 0.85 else 3.5
    _blend_overlay(image, np.array([60, 45, 35]) * brightness, alpha)


def add_ruler(image: np.ndarray, rng: Generator) -> None:
    """Draw a scale of 21 ticks at a random angle."""
    side, alpha = len(image), _create_alpha(image)
    angle = rng.uniform(0, 2 * np.pi)
    normal, tangent = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    center, spacing = side / 2 + normal * side * rng.uniform(0.2, 0.48), rng.uniform(3, 16)
    length, thickness = rng.uniform(4, 14), int(rng.integers(1, 3))
    for tick in range(-10, 11):
        start = center + tangent * tick * spacing
        end = start + normal * length * (1 + (tick % 5 == 0))
        cv2.line(alpha, _round_point(start), _round_point(end), 255, thickness, cv2.LINE_AA)
    _blend_overlay(image, np.full(3, rng.choice([20, 20, 240])), alpha, rng.uniform(0.5, 1))


def add_ink(image: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    """Draw strokes of a surgical marker outside `mask`."""
    alpha = _create_alpha(image)
    for _ in range(rng.integers(1, 5)):
        stroke = rng.uniform(0, len(image), 2) + rng.normal(0, 12, (4, 2)).cumsum(0)
        cv2.polylines(alpha, [np.int32(stroke)], False, 255, int(rng.integers(3, 12)))
    alpha = cv2.blur(cv2.subtract(alpha, mask), (5, 5))
    color = rng.uniform([40, 25, 110], [120, 70, 190])  # violet to blue
    _blend_overlay(image, color, alpha, rng.uniform(0.4, 0.9))


def add_sticker(image: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    """Draw a colored disc at the edge of the frame, unless it would overlap `mask`."""
    side, angle = len(image), rng.uniform(0, 2 * np.pi)
    center = side / 2 + side * rng.uniform(0.45, 0.65) * np.array([np.cos(angle), np.sin(angle)])
    radius = round(side * rng.uniform(0.12, 0.3))
    alpha = cv2.circle(_create_alpha(image), _round_point(center), radius, 255, -1, cv2.LINE_AA)
    if not cv2.bitwise_and(alpha, mask).any():
        hsv = rng.integers([[[20, 90, 130]]], [150, 256, 256]).astype(np.uint8)
        _blend_overlay(image, cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0], alpha)


def add_background(image: np.ndarray, mask: np.ndarray, background: np.ndarray, rng: Generator) -> None:
    """Show `background` outside a large ellipse, as beside a limb in a photograph, unless it would overlap `mask`."""
    side, alpha = len(image), np.full(image.shape[:2], 255, np.uint8)
    center, axes = rng.normal(side / 2, side / 8, 2), side * rng.uniform([0.3, 0.7], [0.6, 2])
    cv2.ellipse(alpha, _round_point(center), _round_point(axes), rng.uniform(0, 180), 0, 360, 0, -1)
    if not cv2.bitwise_and(alpha, mask).any():
        _blend_overlay(image, background, cv2.blur(alpha, (5, 5)))


def add_vignette(image: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    """Draw a dermatoscope's vignette or letterbox bars, and clear the occluded pixels of `mask`."""
    side, alpha = len(image), np.full(image.shape[:2], 255, np.uint8)
    if rng.random() < 0.15:
        bar_width = int(rng.integers(4, side // 6))
        (alpha if rng.random() < 0.5 else alpha.T)[bar_width:-bar_width] = 0
    else:
        radius = side * rng.uniform(0.45, 0.8)
        axes = np.array([radius / rng.choice([1, 4 / 3, 4 / 3, 1.5, 16 / 9]), radius])
        cv2.ellipse(alpha, _round_point(rng.normal(side / 2, 4, 2)), _round_point(axes), 0, 0, 360, 0, -1)
        blur_size = int(rng.choice([3, 5, 11, 25]))
        alpha = cv2.blur(alpha, (blur_size, blur_size))
    _blend_overlay(image, np.full(3, rng.uniform(0, 30) if rng.random() < 0.93 else 255), alpha)
    mask[alpha > 160] = 0
