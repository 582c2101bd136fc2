"""The decoding of training pairs. This module does not depend on Ray."""

from typing import NamedTuple

import numpy as np

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_core.imaging.pairs import decode_image_with_mask
from fmlp_core.imaging.resize import resize_image
from fmlp_jobs.commands.segmenter.pairs import SkipReason
from fmlp_jobs.storage import S3Options, resolve_location


class TrainingPair(NamedTuple):
    """An image and its 0/255 mask at network size. If `skip_reason` is set, they must not be used."""

    image: np.ndarray
    mask: np.ndarray
    aspect_ratio: float
    skip_reason: SkipReason | None


def load_training_pair(uri: str, mask_uri: str, s3_options: S3Options) -> TrainingPair:
    """Fetch and decode the image at `uri` and the mask at `mask_uri`."""
    try:
        image, mask = decode_image_with_mask(*(resolve_location(path, s3_options).read() for path in (uri, mask_uri)))
    except InvalidImageError:
        shape = (NETWORK_SIZE, NETWORK_SIZE)
        return TrainingPair(np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.uint8), 1.0, SkipReason.UNREADABLE)
    mask = resize_image(mask * 255, NETWORK_SIZE, NETWORK_SIZE)
    return TrainingPair(image.pixels, mask, image.width / image.height, None if mask.any() else SkipReason.EMPTY_MASK)
