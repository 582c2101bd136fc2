"""Synthetic images that show no skin: the negative examples from which a segmenter learns to reject photographs."""

import cv2
import numpy as np
from numpy.random import Generator

from fmlp_core.imaging import NETWORK_SIZE

_SHAPE = (NETWORK_SIZE, NETWORK_SIZE)


def _sample_color(rng: Generator) -> np.ndarray:
    return np.clip(rng.uniform(0, 255) + rng.normal(0, rng.choice([5, 30, 70]), 3), 0, 255)


def _generate_noise(rng: Generator) -> np.ndarray:
    """Return a uniform frame, or white noise of a random amplitude and grain."""
    cell_count = int(rng.choice([64, 128, 256, 256]))
    noise = rng.standard_normal((cell_count, cell_count, rng.choice([1, 3])), np.float32)
    pixels = _sample_color(rng).astype(np.float32) + noise * np.float32(rng.choice([0, 0, 4, 20, 50, 90]))
    return cv2.resize(np.clip(pixels, 0, 255).astype(np.uint8), _SHAPE)


def _generate_fractal_noise(rng: Generator, amplitude: float) -> np.ndarray:
    """Return zero-mean float32 RGB noise, summed over six octaves."""
    noise, persistence = np.zeros((2, 2, 3), np.float32), rng.uniform(0.55, 1)
    mixing = (rng.normal(0, 0.3, (3, 3)) + np.array([1, 0, 0])).astype(np.float32)
    for octave in range(6):
        side = 4 << octave
        noise = cv2.resize(noise, (side, side))
        noise += rng.standard_normal((side, side, 3), np.float32) * np.float32(amplitude * persistence**octave)
    return cv2.resize(cv2.transform(noise, mixing), _SHAPE)


def _generate_shapes(rng: Generator) -> np.ndarray:
    """Return occluding shapes under a texture: the dead leaves model, which has natural images' statistics."""
    image = np.empty((NETWORK_SIZE, NETWORK_SIZE, 3), np.uint8)
    palette = [_sample_color(rng) for _ in range(rng.integers(3, 9))]
    image[:] = palette[0]
    for radius in np.sort(4 * 25 ** rng.random(rng.integers(6, 90)) ** 1.5)[::-1]:
        color = (palette[rng.integers(len(palette))] + rng.normal(0, 15)).tolist()
        center, kind = rng.integers(0, NETWORK_SIZE, 2), rng.integers(4)
        extent = (radius * rng.uniform(0.2, 1.2, 2)).astype(int)
        if kind == 0:
            cv2.ellipse(image, center.tolist(), extent.tolist(), rng.uniform(0, 180), 0, 360, color, -1)
        elif kind == 1:
            cv2.rectangle(image, (center - extent).tolist(), (center + extent).tolist(), color, -1)
        elif kind == 2:
            cv2.fillPoly(image, [np.int32(center + rng.normal(0, radius, (4, 2)))], color)
        else:
            cv2.line(image, center.tolist(), rng.integers(0, NETWORK_SIZE, 2).tolist(), color, int(rng.integers(1, 5)))
    return cv2.add(cv2.blur(image, (2, 2)), _generate_fractal_noise(rng, rng.uniform(0, 22)), dtype=cv2.CV_8U)


def _generate_text(rng: Generator) -> np.ndarray:
    """Return lines of random characters, as in a document or on a label."""
    image = np.empty((NETWORK_SIZE, NETWORK_SIZE, 3), np.uint8)
    image[:] = rng.uniform(200, 255) if rng.random() < 0.6 else _sample_color(rng)
    scale, color = rng.uniform(0.3, 1.5), (_sample_color(rng) * 0.5).tolist()
    for baseline in range(int(rng.integers(10, 120)), int(rng.integers(130, NETWORK_SIZE)), round(32 * scale)):
        text = bytes(rng.integers(48, 123, rng.integers(3, 40)).tolist()).decode()
        cv2.putText(image, text, (int(rng.integers(0, 60)), baseline), cv2.FONT_HERSHEY_SIMPLEX, scale, color)
    return image


def generate_non_skin_image(rng: Generator) -> np.ndarray:
    """Return a 256×256×3 uint8 image of noise, text, a texture or shapes."""
    draw = rng.random()
    if draw < 0.22:
        return _generate_noise(rng)
    if draw < 0.3:
        return _generate_text(rng)
    if draw < 0.42:
        texture = _generate_fractal_noise(rng, rng.uniform(15, 50)) + _sample_color(rng).astype(np.float32)
        return np.clip(texture, 0, 255).astype(np.uint8)
    return _generate_shapes(rng)
