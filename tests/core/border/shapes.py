"""Masks and images with known geometry. A curve is an array of complex points around the origin."""

import cv2
import numpy as np

ANGLES = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
CIRCLE = np.exp(1j * ANGLES)
LOBED_CURVE = (1 + 0.2 * np.cos(5 * ANGLES) + 0.07 * np.sin(11 * ANGLES)) * CIRCLE
FRAME_SIZE = (512, 384)


def draw_mask(curve, radius, angle_degrees=0, offset=0, frame_size=None):
    """Return the 0/1 mask of `curve`, scaled by `radius`, rotated, and translated by `offset` from the center.

    `frame_size` is (width, height). By default the frame is a square that contains the curve.
    """
    default_side = int(2 * (radius * np.abs(curve).max() + abs(offset)) * 1.05) + 12
    width, height = frame_size or (default_side, default_side)
    points = curve * radius * np.exp(1j * np.radians(angle_degrees)) + offset + complex(width - 1, height - 1) / 2
    vertices = np.rint(np.column_stack((points.real, points.imag))).astype(np.int32)
    return cv2.fillPoly(np.zeros((height, width), np.uint8), [vertices], 1)


def draw_disc(radius):
    """Return the boolean mask of a disc, with a margin of 20 pixels."""
    y, x = np.ogrid[-radius - 20 : radius + 21, -radius - 20 : radius + 21]
    return x**2 + y**2 <= radius**2


def create_wavy_curve(harmonic, amplitude):
    """Return a unit circle whose radius is modulated by one cosine."""
    return (1 + amplitude * np.cos(harmonic * ANGLES)) * CIRCLE


def create_koch_snowflake(depth):
    points = np.exp(2j * np.pi * np.arange(3) / 3)
    for _ in range(depth):
        edge_thirds = (np.roll(points, -1) - points) / 3
        apex_points = points + edge_thirds + edge_thirds * np.exp(-1j * np.pi / 3)
        points = np.column_stack((points, points + edge_thirds, apex_points, points + 2 * edge_thirds)).ravel()
    return points


def render_image(density, skin_color=(220, 190, 180), lesion_color=(110, 70, 50)):
    """Return an RGB image that interpolates from `skin_color` at density 0 to `lesion_color` at density 1."""
    return np.rint(np.add(skin_color, density[..., None] * np.subtract(lesion_color, skin_color))).astype(np.uint8)
