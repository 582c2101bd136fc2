"""The overlays, measures and score of a mask, computed with the functions of extraction."""

import math
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from fmlp_core.border.geometry import compute_border_geometry
from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_core.extraction import convert_given_mask, extract_features, get_photograph_mask
from fmlp_core.imaging.masks import extract_largest_component
from fmlp_core.imaging.photograph import Photograph
from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.source_images import ImageUnavailableError
from fmlp_jobs.reporting.thumbnails import RowAddress, format_polygon, trace_outline
from fmlp_jobs.tables.model_selection import load_active_model
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.predictions import list_input_columns, score_rows
from fmlp_jobs.viewer.columns import ColumnKind
from fmlp_jobs.viewer.images import ImageService
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.masks import encode_mask
from fmlp_jobs.viewer.metadata_columns import format_column_name


def analyze_mask(snapshot: Snapshot, images: ImageService, address: RowAddress, mask: np.ndarray) -> dict[str, Any]:
    """Return the overlays, measures and score of a compact `mask` for the image at `address`.

    Returns:
        The encoded `mask` with its `width` and `height`; SVG paths of its `regions` and of the `outline` that is
        measured; the `geometry`, `measures` and `score`, each None if it is undefined; and the `image_error`, if any.
    """
    component = extract_largest_component(mask, min_area_fraction=0)
    analysis: dict[str, Any] = {
        "mask": encode_mask(mask),
        "width": mask.shape[1],
        "height": mask.shape[0],
        "regions": trace_outline(mask),
        "outline": trace_outline(component.mask) if component else "",
        **dict.fromkeys(("geometry", "measures", "unmeasured", "score", "image_error")),
    }
    try:
        photograph = images.load_photograph(snapshot, address)
    except ImageUnavailableError as error:
        return analysis | {"image_error": str(error), "geometry": component and _trace_geometry(component.mask, None)}
    lesion = component and convert_given_mask(photograph, component.mask)
    if lesion is None:
        return analysis
    measures = extract_features(photograph, lesion).measures
    assert measures is not None
    photograph_mask = get_photograph_mask(photograph, lesion)
    if geometry := _trace_geometry(photograph_mask, photograph.pixels):
        geometry["transform"] = _format_transform(photograph, photograph_mask, mask)
    score = _score_measures(snapshot, address, measures)
    return analysis | {"geometry": geometry, "measures": dict(measures), "unmeasured": measures.reason, "score": score}


def _trace_geometry(mask: np.ndarray, pixels: np.ndarray | None) -> dict[str, str] | None:
    """Return SVG paths of the FuzzEdge `border`, with one square for each of its pixels, and of the convex `hull`."""
    if (geometry := compute_border_geometry(mask, pixels)) is None:
        return None
    border_pixels = cv2.findNonZero(geometry.border_mask).reshape(-1, 2).tolist()
    border = "".join(f"M{x} {y}h1v1h-1z" for x, y in border_pixels)
    return {"border": border, "hull": format_polygon(geometry.convex_hull), "transform": ""}


def _format_transform(photograph: Photograph, photograph_mask: np.ndarray, image_mask: np.ndarray) -> str:
    """Return the SVG transform from the mask of the photograph inside its margin to the mask of the whole image."""
    region, scale = photograph.region, image_mask.shape[1] / photograph.width
    return (
        f"translate({region.left * scale} {region.top * scale}) "
        f"scale({region.width * scale / photograph_mask.shape[1]})"
    )


def _score_measures(
    snapshot: Snapshot, address: RowAddress, measures: dict[str, float | None]
) -> dict[str, Any] | None:
    """Return the border model's score of a row whose measures are replaced by `measures`, or None if it has none."""
    target = Target(snapshot.output_directory)
    try:
        model, _ = snapshot.cache.get_or_load(("model", snapshot.version), lambda: load_active_model(target))
        if MEASURE_VERSION not in model.card.measure_versions:
            return None
        columns = {name: [value] for name, value in snapshot.read_row(address, list_input_columns(model)).items()}
        columns |= {name: pa.array([value], pa.float64()) for name, value in measures.items()}
        metadata_values = {
            name: np.array([snapshot.read_row(address, [column.name])[column.name]], float)
            for name in model.card.metadata_columns
            if (column := snapshot.find_column(format_column_name(name))) and column.kind is ColumnKind.NUMBER
        }
        scores = score_rows(model, pa.table(columns), metadata_values)
    except UsageError:  # an unusable model must not prevent the correction of masks
        return None
    if math.isnan(probability := scores.probability.item()):
        return None
    return {
        "probability": probability,
        "lower": scores.lower.item(),
        "upper": scores.upper.item(),
        "predicted_label": model.classes[scores.class_index.item()],
        "uncertain": scores.is_uncertain.item(),
        "threshold": model.threshold,
    }
