"""Random transforms of an image and its mask, which cover the variation in real archives."""

import cv2
import numpy as np
from numpy.random import Generator

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.segmentation import artifacts
from fmlp_core.segmentation.non_skin import generate_non_skin_image

ImageAndMask = tuple[np.ndarray, np.ndarray]  # uint8: 256×256×3 RGB, and 256×256 with 255 for lesion
_SHAPE = (NETWORK_SIZE, NETWORK_SIZE)
_FRAME_CENTER = np.full(2, NETWORK_SIZE / 2)
_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11])
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 4)
# Relative optical density in R, G and B, and the range of its gain.
_PIGMENTS = (
    ((1.35, 1.0, 0.6), (0.9, 2.0)),  # blue
    ((1.6, 1.0, 0.4), (0.8, 1.8)),  # saturated blue
    ((1.15, 1.0, 0.85), (1.6, 3.5)),  # black
    ((1.1, 1.0, 0.9), (1.6, 3.5)),  # brown-black
    ((1.25, 0.95, 0.8), (0.7, 1.4)),  # gray
    ((0.35, 1.4, 1.2), (0.6, 1.8)),  # red
    ((0.45, 1.35, 1.1), (0.4, 0.8)),  # pink
    ((0.75, 1.4, 0.85), (0.8, 2.0)),  # purple
)


def _warp(pair: ImageAndMask, rng: Generator, zoom: float, center: np.ndarray, border_mode: int) -> ImageAndMask:
    """Scale by `zoom` about `center`, with a random rotation, reflection, aspect ratio and translation."""
    angle = rng.uniform(0, 360) if rng.random() < 0.5 else rng.normal(0, 5) + 90 * rng.integers(2)
    linear = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2] * np.exp(rng.normal(0, 0.08, (2, 1)))
    linear = linear * rng.choice([-1, 1], 2)
    matrix = np.column_stack([linear, rng.normal(NETWORK_SIZE / 2, 0.05 * NETWORK_SIZE, 2) - linear @ center])
    image, mask = (cv2.warpAffine(layer, matrix, _SHAPE, borderMode=border_mode) for layer in pair)
    return image, mask


def _crop_randomly(pair: ImageAndMask, rng: Generator) -> ImageAndMask:
    """Return the whole frame, a close-up as in the second pass, or a crop that truncates the lesion."""
    left, top, width, height = cv2.boundingRect(pair[1])
    draw, center = rng.random(), np.array([left + width / 2, top + height / 2])
    if not width or draw < 0.42:
        return _warp(pair, rng, np.exp(rng.uniform(-0.2, 0.3)), _FRAME_CENTER, cv2.BORDER_REFLECT_101)
    if draw < 0.76:
        extent = rng.lognormal(np.log(0.58), 0.22)
    elif draw < 0.87:  # the lesion fills the frame
        extent = rng.uniform(0.8, 1.45)
    else:  # centered near a point of the outline
        outline = np.concatenate(cv2.findContours(pair[1], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
        center += rng.uniform(0.6, 1.2) * (outline[rng.integers(len(outline))] - center)
        extent = rng.uniform(0.6, 1.5)
    zoom = np.clip(extent * NETWORK_SIZE / max(width, height), 1, 3.5)
    return _warp(pair, rng, zoom, center, cv2.BORDER_REFLECT_101)


def _sample_bare_skin(pair: ImageAndMask, rng: Generator) -> np.ndarray | None:
    """Return a frame filled from a patch at least 12 pixels from the lesion, or None if no such patch is found."""
    for _ in range(10):
        side = int(rng.integers(56, 128))
        top, left = rng.integers(0, NETWORK_SIZE - side, 2)
        if not pair[1][max(top - 12, 0) : top + side + 12, max(left - 12, 0) : left + side + 12].any():
            patch = pair[0][top : top + side, left : left + side]
            zoom = min(rng.uniform(1.2, 5), NETWORK_SIZE / side)
            return _warp((patch, patch), rng, zoom, np.full(2, side / 2), cv2.BORDER_REFLECT)[0]
    return None


def _paste_downscaled(skin: np.ndarray, pair: ImageAndMask, rng: Generator) -> ImageAndMask:
    """Blend a downscaled copy of the lesion into `skin`."""
    antialiased = cv2.blur(pair[0], (3, 3))
    image, mask = _warp((antialiased, pair[1]), rng, rng.uniform(0.35, 0.7), _FRAME_CENTER, cv2.BORDER_REPLICATE)
    weight = cv2.blur(cv2.dilate(mask, np.ones((29, 29), np.uint8)), (25, 25)).astype(np.float32) / 255
    return cv2.blendLinear(image, skin, weight, 1 - weight), mask


def _get_surrounding_skin(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask, np.ones((25, 25), np.uint8)) - mask


def _recolor_lesion(image: np.ndarray, mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Change the pigment of the lesion, or of a part of it, in optical density relative to the surrounding skin."""
    skin_mask = _get_surrounding_skin(mask)
    if not skin_mask.any():
        return image
    log_image = cv2.LUT(image, _LOG_LEVELS)
    log_skin = np.array(cv2.mean(log_image, skin_mask)[:3])
    if rng.random() < 0.15:  # a homogeneous lesion
        log_lesion = np.array(cv2.mean(log_image, mask)[:3], np.float32)
        log_image = log_lesion + np.float32(rng.uniform(0, 0.3)) * (log_image - log_lesion)
    hue, gain_range = _PIGMENTS[rng.integers(len(_PIGMENTS))]
    projection = np.outer(np.array(hue) * np.exp(rng.normal(0, 0.1, 3)), np.full(3, 1 / 3))
    retained = rng.uniform(0, 0.4)
    linear = rng.uniform(*gain_range) * ((1 - retained) * projection + retained * np.eye(3))
    log_recolored = cv2.transform(log_image, np.column_stack([linear, log_skin - linear @ log_skin]))
    recolored = cv2.min(cv2.convertScaleAbs(cv2.exp(log_recolored)), cv2.add(image, (40, 40, 40, 0)))
    alpha = cv2.blur(mask, (7, 7))
    if rng.random() < 0.35:
        field = cv2.resize(rng.standard_normal((6, 6), np.float32), _SHAPE, interpolation=cv2.INTER_CUBIC)
        alpha = cv2.min(alpha, np.clip(128 + 400 * field, 0, 255).astype(np.uint8))
    weight = alpha.astype(np.float32) / 255
    return cv2.blendLinear(recolored, image, weight, 1 - weight)


def _jitter_color(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Change saturation, white balance, gamma and contrast, and simulate darker skin in a tenth of the calls."""
    saturation = np.exp(rng.normal(0, 0.2))
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS
    gains = np.exp(rng.normal(0, 0.06, 3) + rng.normal(-0.02, 0.12))
    if rng.random() < 0.1:  # melanin absorbs most in the blue
        gains *= np.array([0.62, 0.48, 0.4]) ** rng.uniform(0.4, 1.3)
    levels = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal(0, 0.18))
    contrast = np.exp(rng.normal(0, 0.18))
    curves = np.clip(255 * gains * ((levels - 0.6) * contrast + 0.6), 0, 255).astype(np.uint8)
    return cv2.LUT(cv2.transform(image, mixing), curves[:, None])


def _jitter_illumination(image: np.ndarray, rng: Generator) -> np.ndarray:
    gain = rng.normal(1, rng.choice([0.06, 0.06, 0.14]), (3, 3)).astype(np.float32)
    gain = cv2.resize(gain, _SHAPE, interpolation=cv2.INTER_CUBIC)
    return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def _jitter_sharpness(image: np.ndarray, rng: Generator) -> np.ndarray:
    amount = rng.uniform(-1, 1.5)
    return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (5, 5), 1.0), -amount, 0)


def _compress_as_jpeg(image: np.ndarray, rng: Generator) -> np.ndarray:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def _convert_to_gray(image: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.transform(image, np.tile(rng.dirichlet(20 * _LUMA_WEIGHTS), (3, 1)))


_PHOTOMETRIC_TRANSFORMS = (
    (_jitter_color, 0.75),
    (_jitter_illumination, 0.3),
    (_jitter_sharpness, 0.5),
    (_compress_as_jpeg, 0.1),
    (_convert_to_gray, 0.05),
)


def _compose_scene(pair: ImageAndMask, rng: Generator) -> ImageAndMask:
    draw, empty_mask = rng.random(), np.zeros(_SHAPE, np.uint8)
    if draw < 0.035:
        return generate_non_skin_image(rng), empty_mask
    skin = _sample_bare_skin(pair, rng) if draw < 0.15 else None
    if skin is not None:
        return (skin, empty_mask) if draw < 0.12 else _paste_downscaled(skin, pair, rng)
    if rng.random() < 0.26:
        pair = _recolor_lesion(*pair, rng), pair[1]
    return _crop_randomly(pair, rng)


def is_low_contrast(image: np.ndarray, mask: np.ndarray) -> bool:
    """Return True if the lesion is under 22% darker than the surrounding skin in the blue channel."""
    return cv2.mean(image, mask)[2] > 0.78 * cv2.mean(image, _get_surrounding_skin(mask))[2] > 0


def is_hand_traced(mask: np.ndarray) -> bool:
    """Return True if the outline of the 0/255 `mask` is smooth, as a traced polygon is and a flood fill is not."""
    perimeters = []
    for layer in (mask, cv2.GaussianBlur(mask, (0, 0), 2.0)):
        contours, _ = cv2.findContours((layer > 127).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        perimeters.append(max((cv2.arcLength(contour, True) for contour in contours), default=0.0))
    return perimeters[0] < 1.035 * perimeters[1]


def augment_pair(image: np.ndarray, mask: np.ndarray, rng: Generator) -> ImageAndMask:
    """Return a randomly transformed copy of `image` and `mask`. About a tenth of the results have no lesion."""
    image, mask = _compose_scene((image, mask), rng)
    if rng.random() < 0.12:
        artifacts.add_hair(image, rng)
    if rng.random() < 0.08:
        artifacts.add_ruler(image, rng)
    if rng.random() < 0.06:
        artifacts.add_ink(image, mask, rng)
    if rng.random() < 0.03 and mask.any():  # alone in the frame, a sticker looks like a truncated lesion
        artifacts.add_sticker(image, mask, rng)
    if rng.random() < 0.08:
        artifacts.add_background(image, mask, generate_non_skin_image(rng), rng)
    for transform, probability in _PHOTOMETRIC_TRANSFORMS:
        if rng.random() < probability:
            image = transform(image, rng)
    if rng.random() < 0.17:
        artifacts.add_vignette(image, mask, rng)
    return image, mask
