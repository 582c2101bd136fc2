"""The C of the ABCD rule: the six clinical colors of a lesion, and its color variation."""

from functools import cache, cached_property

import cv2
import numpy as np

from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.patch import LesionPatch
from fmlp_core.border.polar import PolarGrid

# A sample has the color of the nearest of these sRGB values in CIELAB, or none if it is nearer to the skin's color.
REFERENCE_COLORS = {
    "white": ((245, 242, 238), (220, 212, 212)),
    "red": ((200, 45, 50), (165, 60, 70), (205, 105, 115)),
    "light_brown": ((200, 155, 115), (180, 120, 75), (165, 125, 105)),
    "dark_brown": ((115, 70, 40), (105, 72, 62), (75, 45, 30)),
    "blue_gray": ((105, 125, 155), (130, 128, 138), (70, 80, 105)),
    "black": ((10, 10, 10), (36, 30, 32)),
}
MIN_COLOR_FRACTION = 0.05  # of the lesion's area

_COLOR_INDICES = np.repeat(np.arange(len(REFERENCE_COLORS)), [len(values) for values in REFERENCE_COLORS.values()])
_IS_WHITE = list(REFERENCE_COLORS).index("white") == _COLOR_INDICES
# Excludes the samples on the edge, where a blend of lesion and skin would count as another color.
_MIN_COVERAGE = 0.95


class ColorSamples:
    """The lesion's CIELAB color at each point of a `PolarGrid`. Distances between colors are ΔE (CIE 1976).

    Attributes:
        areas: The area that each sample represents, as a fraction of their sum; 0 unless it is inside the lesion.
        deviations: The difference of each sample from the mean color, along a last axis of L*, a* and b*.
        squared_distances: The squared length of each deviation.
    """

    def __init__(self, grid: PolarGrid, patch: LesionPatch) -> None:
        """Raise `UnmeasurableError` if no sample is inside the lesion."""
        areas = grid.areas * (grid.coverage > _MIN_COVERAGE)
        if not (total_area := areas.sum()):
            raise UnmeasurableError("the lesion is too thin for its colours to be sampled")
        self._patch = patch
        self._colors = _convert_to_lab(patch.sample_colors(grid.points))
        self.areas = areas / total_area
        self.deviations = self._colors - self.areas.ravel() @ self._colors.reshape(-1, 3)
        self.squared_distances = np.einsum("ijk,ijk->ij", self.deviations, self.deviations)

    @property
    def variation(self) -> float:
        """The RMS distance from the mean color."""
        return float(np.vdot(self.areas, self.squared_distances)) ** 0.5

    @cached_property
    def fractions(self) -> dict[str, float]:
        """The fraction of the area that has each of `REFERENCE_COLORS`."""
        skin_color = _convert_to_lab(self._patch.skin_color[None, None])[0]
        reference_colors = np.concatenate((_get_reference_lab(), skin_color))
        half_squared_norms = (reference_colors**2).sum(axis=1) / 2
        # A white reference color applies only if it is lighter than the skin.
        half_squared_norms[:-1][_IS_WHITE & (reference_colors[:-1, 0] <= skin_color[0, 0])] = np.inf
        nearest_indices = (half_squared_norms - self._colors.reshape(-1, 3) @ reference_colors.T).argmin(axis=1)
        reference_areas = np.bincount(nearest_indices, self.areas.ravel(), len(reference_colors))[:-1]
        return dict(zip(REFERENCE_COLORS, np.bincount(_COLOR_INDICES, reference_areas).tolist(), strict=True))


def _convert_to_lab(rgb: np.ndarray) -> np.ndarray:
    """Convert an sRGB image with levels from 0 to 255 to float32 CIELAB."""
    return cv2.cvtColor(np.multiply(rgb, 1 / 255, dtype=np.float32), cv2.COLOR_RGB2Lab)


@cache
def _get_reference_lab() -> np.ndarray:
    return _convert_to_lab(np.concatenate(list(REFERENCE_COLORS.values()))[None])[0]
