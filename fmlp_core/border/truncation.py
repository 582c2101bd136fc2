"""Limits on the truncation of an outline by the frame or a vignette, above which a measure is null.

The extrapolation error grows with the visible part's deviation from a circle. Within these limits, truncating a disc,
an ellipse or a lobed shape changes a measure by less than 0.03.
"""

import math
from typing import NamedTuple

from fmlp_core.border import shape
from fmlp_core.border.outline import FINE_SCALE, Outline


class Truncation(NamedTuple):
    """Three measures of an outline's truncation, or upper limits for them.

    Attributes:
        hidden_fraction: The fraction of the outline that lies on the edge of the frame or of a vignette.
        hidden_concavity: `hidden_fraction` times the larger of 1 − solidity and 1 − convexity.
        hidden_noncircularity: `hidden_fraction` times 1 − compactness.
    """

    hidden_fraction: float = math.inf
    hidden_concavity: float = math.inf
    hidden_noncircularity: float = math.inf

    def exceeds(self, limit: "Truncation") -> bool:
        return any(value > max_value for value, max_value in zip(self, limit, strict=True))


LIMIT_FOR_LENGTHS = Truncation(hidden_concavity=0.03)
LIMIT_FOR_AREAS = Truncation(hidden_concavity=0.014)
LIMIT_FOR_HARMONICS = Truncation(hidden_noncircularity=0.01)
LIMIT_FOR_WHOLE_SHAPE = Truncation(hidden_fraction=0.55, hidden_noncircularity=0.003)
LIMIT_FOR_ASYMMETRY = Truncation(hidden_fraction=0.3, hidden_noncircularity=0.003)
LIMIT_FOR_DIAMETER = Truncation(hidden_fraction=0.03)


def measure_truncation(outline: Outline) -> Truncation:
    hidden_fraction = 1 - outline.visible_fraction
    concavity = 1 - min(shape.compute_solidity(outline, FINE_SCALE), shape.compute_convexity(outline, FINE_SCALE))
    noncircularity = abs(1 - shape.compute_compactness(outline, FINE_SCALE))
    return Truncation(hidden_fraction, hidden_fraction * concavity, hidden_fraction * noncircularity)
