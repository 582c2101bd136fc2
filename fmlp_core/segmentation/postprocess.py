"""Conversion of a segmentation network's logits to a compact mask."""

import cv2
import numpy as np

from fmlp_core.imaging.masks import LesionMask, compute_compact_size, extract_largest_component
from fmlp_core.segmentation.prediction import Prediction

CONFIDENT_LOGIT = float(np.log(3))  # probability 0.75; its negative is probability 0.25
MIN_AREA_FRACTION = 0.0004  # of the image; a smaller predicted component is noise
MIN_CONFIDENCE = 0.3  # a less confident prediction is typically uneven skin without a lesion


def extract_lesion(prediction: Prediction, width: int, height: int) -> LesionMask | None:
    """Threshold one image's logits at probability 0.5, and keep the largest component.

    Args:
        prediction: The network's outputs for the image.
        width: The image's width in pixels.
        height: The image's height in pixels.

    Returns:
        The compact mask, whose `confidence` is the area above probability 0.75 divided by the area above 0.25.
        None if the area is below `MIN_AREA_FRACTION`. An architecture without `mask_quality` does not detect
        bare skin itself, so for it the result is also None if the confidence is below `MIN_CONFIDENCE`.
    """
    logits = prediction.logits.astype(np.float32, copy=False)
    mask = (cv2.resize(logits, compute_compact_size(width, height)) > 0).view(np.uint8)
    lesion = extract_largest_component(mask, MIN_AREA_FRACTION)
    if lesion is None:
        return None
    confidence = float(np.count_nonzero(logits > CONFIDENT_LOGIT) / np.count_nonzero(logits > -CONFIDENT_LOGIT))
    if prediction.mask_quality is None and confidence < MIN_CONFIDENCE:
        return None
    return lesion._replace(confidence=confidence, mask_quality=prediction.mask_quality)
