"""The kinds of copy that the perceptual hash must recognize, as functions of a PIL image."""

import io

from PIL import Image, ImageOps

from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.imaging.photograph import decode_photograph
from tests.support.archive import encode_image


def hash_image(image):
    """Return the hash that extraction stores for a JPEG file of the PIL `image`."""
    photograph = decode_photograph(encode_image(image, quality=92))
    return compute_perceptual_hash(photograph.pixels, photograph.region.aspect_ratio)


def recompress_image(image, quality):
    return Image.open(io.BytesIO(encode_image(image, quality=quality)))


def crop_image(image, left, top, right, bottom):
    """Remove the given fraction from each side."""
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


COPY_TRANSFORMS = {
    "halved": lambda image: image.reduce(2),
    "JPEG quality 50": lambda image: recompress_image(image, 50),
    "flipped": ImageOps.mirror,
    "turned by 90°": lambda image: image.rotate(90, expand=True),
    "turned by 20°": lambda image: image.rotate(20, Image.Resampling.BILINEAR),
    "5% cropped from each side": lambda image: crop_image(image, 0.05, 0.05, 0.05, 0.05),
    "10% cropped from one side": lambda image: crop_image(image, 0.1, 0, 0, 0),
    "in a white margin": lambda image: ImageOps.expand(image, image.width // 5, "white"),
    "all of these": lambda image: recompress_image(
        ImageOps.scale(ImageOps.flip(crop_image(image, 0.06, 0.02, 0.01, 0.04)).rotate(90, expand=True), 0.7), 70
    ),
}
