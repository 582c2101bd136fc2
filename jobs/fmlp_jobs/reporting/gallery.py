"""The report's gallery: a few lesions from each category of interest."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, zip_longest

import numpy as np

from fmlp_core.model.card import ModelCard
from fmlp_jobs.reporting.statistics import LesionColumns
from fmlp_jobs.reporting.thumbnails import RowAddress, Thumbnail, create_thumbnails
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.tables.partitioned import PartitionedTable

MAX_ITEMS_PER_CATEGORY = 6
_MAX_IMAGE_SIDE = 320  # pixels


class GalleryCategory(StrEnum):
    """The criterion that selected a row of the gallery. Convexity is used only if no lesion has a score."""

    POSITIVE = "positive"
    NEGATIVE = "negative"
    CONFIDENT = "confident"  # replaces POSITIVE and NEGATIVE if there are more than two classes
    UNCERTAIN = "uncertain"
    LEAST_CONVEX = "least-convex"
    MOST_CONVEX = "most-convex"
    FLAGGED = "flagged"
    WORST_MASKS = "worst-masks"
    MISCLASSIFIED = "misclassified"


@dataclass(frozen=True)
class GalleryItem:
    """A thumbnail and the values for its caption: one element of `LesionColumns`, with None instead of NaN."""

    thumbnail: Thumbnail
    name: str  # distinguishes the lesion from all others in the gallery
    measures: dict[str, float | None]
    flag_names: list[str]
    mask_quality: float | None
    predicted_class: float | None
    probability: float | None
    lower: float | None
    upper: float | None
    true_class: float | None
    heldout_probability: float | None
    heldout_class: float | None


@dataclass(frozen=True)
class Gallery:
    """The items of each non-empty category, and the number of distinct lesions with each image error."""

    categories: dict[GalleryCategory, list[GalleryItem]]
    has_images: bool
    image_error_counts: Counter[str]


def build_gallery(
    lesions: LesionColumns, card: ModelCard | None, features: PartitionedTable, run: RunContext, include_images: bool
) -> Gallery:
    """Select the gallery's lesions and create their thumbnails.

    Args:
        lesions: The numeric columns of `features`.
        card: The card of the model that scored the lesions, if any.
        features: The feature table, from which names and masks are read.
        run: The current run.
        include_images: If False, fetch no image and show only outlines.
    """
    indices_by_category = _select_lesions(lesions, card)
    indices = sorted(set(chain(*indices_by_category.values())))
    addresses = [RowAddress(int(lesions.part_index[index]), int(lesions.row_index[index])) for index in indices]
    thumbnails = list(create_thumbnails(features, addresses, run, _MAX_IMAGE_SIDE if include_images else None))
    items = {
        index: _create_item(lesions, index, thumbnail, _find_distinct_name(thumbnail, thumbnails))
        for index, thumbnail in zip(indices, thumbnails, strict=True)
    }
    return Gallery(
        categories={
            category: [items[index] for index in category_indices]
            for category, category_indices in indices_by_category.items()
        },
        has_images=include_images,
        image_error_counts=Counter(thumbnail.image_error for thumbnail in thumbnails if thumbnail.image_error),
    )


def _select_lesions(lesions: LesionColumns, card: ModelCard | None) -> dict[GalleryCategory, list[int]]:
    """Return the indices into `lesions` of each non-empty category, in display order."""
    if card and lesions.scored_count:
        indices_by_category = _select_by_score(lesions, card)
    else:
        indices_by_category = {
            GalleryCategory.LEAST_CONVEX: _find_smallest(lesions.measures["convexity"]),
            GalleryCategory.MOST_CONVEX: _find_smallest(-lesions.measures["convexity"]),
        }
    # Alternating between the flags keeps the most frequent one from filling the category.
    flagged_indices = [np.flatnonzero(is_set)[:MAX_ITEMS_PER_CATEGORY].tolist() for is_set in lesions.flags.values()]
    indices_by_category[GalleryCategory.FLAGGED] = _interleave(flagged_indices)[:MAX_ITEMS_PER_CATEGORY]
    indices_by_category[GalleryCategory.WORST_MASKS] = _find_smallest(lesions.mask_quality)
    is_misclassified = np.abs(lesions.true_class - lesions.heldout_class) >= 1  # False for NaN, unlike `!=`
    confidences = lesions.heldout_probability
    if not (lesions.true_class > 1).any():  # with two classes, the probability is that of class 1
        confidences = np.abs(lesions.true_class - lesions.heldout_probability)
    indices_by_category[GalleryCategory.MISCLASSIFIED] = _find_smallest(-confidences, is_misclassified)
    return {category: indices for category, indices in indices_by_category.items() if indices}


def _select_by_score(lesions: LesionColumns, card: ModelCard) -> dict[GalleryCategory, list[int]]:
    probabilities, classes = lesions.probability, lesions.predicted_class
    if card.threshold is None:
        indices_by_class = [_find_smallest(-probabilities, classes == index) for index in range(len(card.classes))]
        item_count = math.ceil(len(card.classes) / MAX_ITEMS_PER_CATEGORY) * MAX_ITEMS_PER_CATEGORY
        return {
            GalleryCategory.CONFIDENT: sorted(_interleave(indices_by_class)[:item_count], key=classes.item),
            GalleryCategory.UNCERTAIN: _find_smallest(probabilities, lesions.is_uncertain),
        }
    return {
        GalleryCategory.POSITIVE: _find_smallest(-probabilities, classes == 1),
        GalleryCategory.NEGATIVE: _find_smallest(probabilities, classes == 0),
        GalleryCategory.UNCERTAIN: _find_smallest(np.abs(probabilities - card.threshold), lesions.is_uncertain),
    }


def _find_smallest(values: np.ndarray, is_eligible: np.ndarray | bool = True) -> list[int]:
    """Return the indices of the `MAX_ITEMS_PER_CATEGORY` smallest eligible `values`, ignoring NaN."""
    indices = np.flatnonzero(is_eligible & ~np.isnan(values))
    if len(indices) > MAX_ITEMS_PER_CATEGORY:
        indices = indices[values[indices] <= np.sort(values[indices])[MAX_ITEMS_PER_CATEGORY - 1]]
    return indices[np.argsort(values[indices], kind="stable")[:MAX_ITEMS_PER_CATEGORY]].tolist()


def _interleave(index_lists: Sequence[list[int]]) -> list[int]:
    """Return the distinct elements of `index_lists` in round-robin order."""
    return [index for index in dict.fromkeys(chain(*zip_longest(*index_lists))) if index is not None]


def _find_distinct_name(thumbnail: Thumbnail, thumbnails: Sequence[Thumbnail]) -> str:
    """Return the image id, or if another of `thumbnails` shares it, the shortest suffix of the URI that is distinct."""
    other_uris = [other.uri for other in thumbnails if other.image_id == thumbnail.image_id and other is not thumbnail]
    if not other_uris:
        return thumbnail.image_id
    uri_segments = thumbnail.uri.split("/")
    suffixes = ("/".join(uri_segments[start:]) for start in reversed(range(len(uri_segments))))
    return next((name for name in suffixes if not any(uri.endswith(f"/{name}") for uri in other_uris)), thumbnail.uri)


def _create_item(lesions: LesionColumns, index: int, thumbnail: Thumbnail, name: str) -> GalleryItem:
    def get_value(column: np.ndarray) -> float | None:
        return None if np.isnan(column[index]) else float(column[index])

    return GalleryItem(
        thumbnail=thumbnail,
        name=name,
        measures={measure: get_value(column) for measure, column in lesions.measures.items()},
        flag_names=[flag for flag, is_set in lesions.flags.items() if is_set[index]],
        mask_quality=get_value(lesions.mask_quality),
        predicted_class=get_value(lesions.predicted_class),
        probability=get_value(lesions.probability),
        lower=get_value(lesions.lower),
        upper=get_value(lesions.upper),
        true_class=get_value(lesions.true_class),
        heldout_probability=get_value(lesions.heldout_probability),
        heldout_class=get_value(lesions.heldout_class),
    )
