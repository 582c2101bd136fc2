"""The intermediate geometry of the measures, for visualization."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fmlp_core.border import curves
from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.fuzzedge import extract_border
from fmlp_core.border.inputs import locate_lesion
from fmlp_core.border.outline import FINE_SCALE


@dataclass(frozen=True)
class BorderGeometry:
    """A lesion's border in mask coordinates.

    Attributes:
        border_mask: The FuzzEdge border, as a 0/255 image of the mask's shape.
        outline: The smoothed outline, as n × 2 points (x, y).
        convex_hull: The vertices of the outline's convex hull, in the same layout.
        is_visible: One boolean for each point of `outline`: False on the edge of the frame or of a vignette.
    """

    border_mask: np.ndarray
    outline: np.ndarray
    convex_hull: np.ndarray
    is_visible: np.ndarray


def compute_border_geometry(mask: ArrayLike, image: ArrayLike | None = None) -> BorderGeometry | None:
    """Return the geometry that `measure_border(mask, image)` measures, or None if the outline is unmeasurable."""
    lesion, region, mask_shape = locate_lesion(mask, image)
    try:
        outline = lesion.outline
    except UnmeasurableError:
        return None
    origin = complex(region.left, region.top)
    return BorderGeometry(
        border_mask=extract_border(curves.rasterize_curve(curves.from_xy(outline.contour) + origin, mask_shape)),
        outline=curves.to_xy(outline.points + origin),
        convex_hull=curves.to_xy(outline.compute_convex_hull(FINE_SCALE) + origin),
        is_visible=outline.is_visible,
    )
