"""The steps from a decoded photograph to its row of `features/`. The batch job, `analyze` and `Analyzer` share them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fmlp_core.border.lesion import Lesion
from fmlp_core.border.measures import BorderMeasures, measure_lesions
from fmlp_core.imaging.masks import LesionMask, extract_largest_component, extract_lesion_from_mask
from fmlp_core.imaging.orientation import find_canonical_orientation
from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.imaging.photograph import Photograph
from fmlp_core.segmentation.postprocess import extract_lesion
from fmlp_core.segmentation.prediction import Prediction


class Segmenter(Protocol):
    """The interface of `CpuSegmenter` and `GpuSegmenter`."""

    device: str

    def predict_batch(self, pixels: np.ndarray) -> list[Prediction]: ...


class ImageFeatures(NamedTuple):
    """The features that are computed from a photograph and its mask."""

    measures: BorderMeasures | None  # None without a lesion
    perceptual_hash: bytes


def segment_photographs(photographs: Sequence[Photograph], segmenter: Segmenter) -> list[Prediction]:
    """Run the network on `photographs` in one batch.

    A network's output changes with the orientation of its input, by enough to change some labels. Each photograph is
    therefore passed in a canonical orientation, which makes every result invariant to flips and 90° rotations.
    """
    orientations = [find_canonical_orientation(photograph.pixels) for photograph in photographs]
    inputs = [
        orientation.apply_transform(photograph.pixels)
        for orientation, photograph in zip(orientations, photographs, strict=True)
    ]
    return [
        prediction._replace(logits=orientation.invert_transform(prediction.logits))
        for orientation, prediction in zip(orientations, segmenter.predict_batch(np.array(inputs)), strict=True)
    ]


def find_lesion(photograph: Photograph, prediction: Prediction) -> LesionMask | None:
    """Return the lesion that `segment_photographs` predicted, with a mask of the whole image; None if there is none."""
    lesion = extract_lesion(prediction, photograph.region.width, photograph.region.height)
    if lesion is None or not photograph.has_margin:
        return lesion
    return lesion._replace(mask=photograph.pad_mask(lesion.mask), photograph_mask=lesion.mask)


def convert_given_mask(photograph: Photograph, mask: np.ndarray) -> LesionMask | None:
    """Return the lesion in a uint8 0/1 `mask` of the whole image, of any size; None if the mask is empty."""
    lesion = extract_lesion_from_mask(mask, photograph.width, photograph.height)
    if lesion is None or not photograph.has_margin:
        return lesion
    cropped_lesion = extract_largest_component(photograph.crop_mask(mask), min_area_fraction=0)
    return (
        lesion
        if cropped_lesion is None
        else cropped_lesion._replace(mask=lesion.mask, photograph_mask=cropped_lesion.mask)
    )


def extract_features(photograph: Photograph, lesion: LesionMask | None) -> ImageFeatures:
    """Measure `lesion` in `photograph`, and hash the photograph."""
    return extract_batch_features([photograph], [lesion])[0]


def extract_batch_features(
    photographs: Sequence[Photograph], lesions: Sequence[LesionMask | None]
) -> list[ImageFeatures]:
    """Return `extract_features` of each pair. Batching each step is faster than one call for each pair."""
    hashes = [compute_perceptual_hash(photograph.pixels, photograph.region.aspect_ratio) for photograph in photographs]
    pairs = zip(photographs, lesions, strict=True)
    measures = iter(measure_lesions([_create_lesion(photograph, lesion) for photograph, lesion in pairs if lesion]))
    return [
        ImageFeatures(next(measures) if lesion else None, perceptual_hash)
        for lesion, perceptual_hash in zip(lesions, hashes, strict=True)
    ]


def _create_lesion(photograph: Photograph, lesion: LesionMask) -> Lesion:
    mask, region = get_photograph_mask(photograph, lesion), photograph.region
    pixel_size = max(region.width, region.height) / max(mask.shape)
    frame_fraction = region.width * region.height / (photograph.width * photograph.height)
    return Lesion(mask, photograph.pixels, pixel_size, frame_fraction)


def get_photograph_mask(photograph: Photograph, lesion: LesionMask) -> np.ndarray:
    """Return the compact mask of `lesion` in the frame of `photograph.pixels`."""
    if lesion.photograph_mask is not None:
        return lesion.photograph_mask
    return photograph.crop_mask(lesion.mask) if photograph.has_margin else lesion.mask
