"""The photograph inside an image, at network size, and the mapping of masks between the two frames."""

import math
from typing import NamedTuple

import numpy as np

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.imaging.decode import decode_pixels
from fmlp_core.imaging.margins import Region, find_photograph_region
from fmlp_core.imaging.masks import compute_compact_size, resize_mask, upsample_mask
from fmlp_core.imaging.orientation import Orientation
from fmlp_core.imaging.resize import resize_image

_MIN_DECODED_SIDE = NETWORK_SIZE * 3 // 4  # as for the shorter side of a JPEG without a margin


class Photograph(NamedTuple):
    """An upright image without its margin.

    Attributes:
        pixels: The uint8 RGB content of `region`, resized to a square of `NETWORK_SIZE`.
        width: The whole image's width in pixels.
        height: The whole image's height in pixels.
        region: The photograph's position in the whole image.
    """

    pixels: np.ndarray
    width: int
    height: int
    region: Region

    @property
    def has_margin(self) -> bool:
        return self.region != (0, 0, self.width, self.height)

    def crop_mask(self, mask: np.ndarray) -> np.ndarray:
        """Map a uint8 0/1 mask of the whole image, of any size, to a compact mask of the photograph."""
        cropped_mask = self.region.rescale((self.width, self.height), mask.shape[::-1]).crop_array(mask)
        width, height = compute_compact_size(self.region.width, self.region.height)
        return (upsample_mask if width > cropped_mask.shape[1] else resize_mask)(cropped_mask, width, height)

    def pad_mask(self, mask: np.ndarray) -> np.ndarray:
        """Map a uint8 0/1 mask of the photograph, of any size, to a compact mask of the whole image."""
        width, height = compute_compact_size(self.width, self.height)
        region = self.region.rescale((self.width, self.height), (width, height))
        padded_mask = np.zeros((height, width), np.uint8)
        region.crop_array(padded_mask)[:] = resize_mask(mask, region.width, region.height)
        return padded_mask


def locate_photograph(pixels: np.ndarray) -> Photograph:
    """Return the photograph in an upright uint8 RGB array of the whole image."""
    region = find_photograph_region(pixels)
    # Resizing rounds differently along each axis. Resizing in landscape orientation commutes with 90° rotations.
    orientation = Orientation(False, False, transposes=region.height > region.width)
    landscape_pixels = orientation.apply_transform(region.crop_array(pixels))
    square_pixels = orientation.invert_transform(resize_image(landscape_pixels, NETWORK_SIZE, NETWORK_SIZE))
    return Photograph(square_pixels, pixels.shape[1], pixels.shape[0], region)


def decode_photograph(data: bytes) -> Photograph:
    """Decode an image file, and return the photograph in it.

    Raises:
        InvalidImageError: As for `decode_image`.
    """
    pixels, width, height = decode_pixels(data)
    photograph = locate_photograph(pixels)
    region = photograph.region
    if photograph.has_margin and photograph.width < width and min(region.width, region.height) < _MIN_DECODED_SIDE:
        # The file was downscaled during decoding, by a factor that leaves too few pixels inside the margin.
        magnification = max(photograph.width / region.width, photograph.height / region.height)
        photograph = locate_photograph(decode_pixels(data, math.ceil(NETWORK_SIZE * magnification)).pixels)
    region = photograph.region.rescale((photograph.width, photograph.height), (width, height))
    return Photograph(photograph.pixels, width, height, region)
