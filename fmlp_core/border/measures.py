"""The registry of measures. The table's columns, the manual and the report are generated from `MEASURES`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fmlp_core.border import asymmetry, box_counting, shape, truncation
from fmlp_core.border.color import MIN_COLOR_FRACTION, REFERENCE_COLORS
from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.inputs import locate_lesion
from fmlp_core.border.lesion import Lesion
from fmlp_core.border.outline import COARSE_SCALE, FINE_SCALE, MEDIUM_SCALE
from fmlp_core.border.pigment import SECTOR_COUNT

# Increment when a measure is added or its value changes, so that stored rows are measured again.
MEASURE_VERSION = 2

_ABRUPT_CUTOFF_THRESHOLD = 0.5  # of pigment density
_PIGMENT_HARMONICS = (5, 16)

_CITATION_ALI = "Ali et al. 2020"
_CITATION_LEE = "after Lee et al. 2003"
_CITATION_NACHBAR = "after Nachbar et al. 1994"
_CITATION_STANDARD = "standard shape descriptor"
_CITATION_ORIGINAL = "this project"


@dataclass(frozen=True, kw_only=True)
class Measure:
    """The definition of one measure.

    Attributes:
        name: The column of `features/`.
        formula: The definition, for the manual and the report. R is the radius of the disc with the lesion's area.
        range: The inclusive bounds of stored values.
        citation: The source of the definition.
        compute: Returns the unclipped value, or raises `UnmeasurableError`.
        log_origin: If set, models receive log |value − log_origin|, because most values cluster near that of a disc.
            The origin lies slightly outside `range`, so that the logarithm does not amplify rasterization noise.
        max_truncation: If set, the measure is null for a lesion whose `truncation` exceeds this limit.
    """

    name: str
    formula: str
    range: tuple[float, float]
    citation: str
    compute: Callable[[Lesion], float]
    log_origin: float | None = None
    max_truncation: truncation.Truncation | None = None

    def compute_clipped(self, lesion: Lesion) -> float:
        """Return the value for `lesion`, clipped to `range`. Raise `UnmeasurableError` if it is undefined."""
        value = self.compute(lesion)
        if lesion.touches_frame and self.max_truncation and lesion.truncation.exceeds(self.max_truncation):
            raise UnmeasurableError("the frame or vignette hides too much of the outline")
        if not math.isfinite(value):
            raise UnmeasurableError(f"{self.name} is undefined for this outline")
        return float(min(max(self.range[0], value), self.range[1]))

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Return stored `values` as model inputs: log-transformed if `log_origin` is set. NaN is preserved."""
        return values if self.log_origin is None else np.log(np.abs(values - self.log_origin))


def _define_multiscale_measures(suffix: str, scale: float) -> tuple[Measure, Measure]:
    """Return solidity and compactness at the smoothing `scale`, with `suffix` appended to their names."""
    return (
        Measure(
            name=f"solidity{suffix}",
            formula=f"Area / area of the convex hull, at σ = {scale} R",
            range=(0, 1),
            citation=_CITATION_STANDARD,
            compute=lambda lesion: shape.compute_solidity(lesion.outline, scale),
            log_origin=1.003,
            max_truncation=truncation.LIMIT_FOR_AREAS,
        ),
        Measure(
            name=f"compactness{suffix}",
            formula=f"4π × area / perimeter², at σ = {scale} R",
            range=(0, 1),
            citation="inverse of Golston et al.'s index",
            compute=lambda lesion: shape.compute_compactness(lesion.outline, scale),
            log_origin=1.01,
            max_truncation=truncation.LIMIT_FOR_WHOLE_SHAPE,
        ),
    )


def _define_fourier_measure(
    name: str, min_harmonic: int, max_harmonic: int, max_truncation: truncation.Truncation
) -> Measure:
    band_text = (
        f"harmonics {min_harmonic} to {max_harmonic}" if max_harmonic > min_harmonic else f"harmonic {min_harmonic}"
    )
    return Measure(
        name=name,
        formula=f"RMS of the relative distance from the centre, in Fourier {band_text} of the outline",
        range=(0, 1),
        citation=_CITATION_STANDARD,
        compute=lambda lesion: shape.compute_waviness(lesion.outline, min_harmonic, max_harmonic),
        log_origin=-0.002,
        max_truncation=max_truncation,
    )


def _define_asymmetry_measures(suffix: str, axis_index: int) -> tuple[Measure, Measure]:
    """Return the asymmetry of shape and of color about the more (`axis_index` 0) or less (1) symmetric axis."""
    axis_text = ("the more symmetric", "the less symmetric")[axis_index]
    return (
        Measure(
            name=f"asymmetry_shape_{suffix}",
            formula=f"Fraction of the area whose mirror image is outside the lesion, about {axis_text} of the two axes",
            range=(0, 1),
            citation=_CITATION_NACHBAR,
            compute=lambda lesion: asymmetry.select_axis_pair(lesion.shape_asymmetry)[axis_index],
            log_origin=-0.02,
            max_truncation=truncation.LIMIT_FOR_ASYMMETRY,
        ),
        Measure(
            name=f"asymmetry_color_{suffix}",
            formula=f"RMS of ΔE between each point and its mirror image, about {axis_text} of the two axes",
            range=(0, math.inf),
            citation=_CITATION_NACHBAR,
            compute=lambda lesion: asymmetry.select_axis_pair(lesion.color_asymmetry)[axis_index],
            log_origin=-1,
            max_truncation=truncation.LIMIT_FOR_ASYMMETRY,
        ),
    )


def _define_color_measure(color: str) -> Measure:
    return Measure(
        name=f"color_{color}",
        formula=f"Fraction of the area that is {color.replace('blue_gray', 'blue-grey').replace('_', ' ')}",
        range=(0, 1),
        citation=_CITATION_NACHBAR,
        compute=lambda lesion: lesion.colors.fractions[color],
        log_origin=-0.05,
    )


def _compute_pigment_solidity(lesion: Lesion) -> float:
    return 1 - lesion.pigment.average_over_levels(lambda outline: 1 - shape.compute_solidity(outline, FINE_SCALE))


def _compute_pigment_waviness(lesion: Lesion) -> float:
    return lesion.pigment.average_over_levels(lambda outline: shape.compute_waviness(outline, *_PIGMENT_HARMONICS))


MEASURES = (
    Measure(
        name="fractal_dimension",
        formula=(
            "Slope of log N(e) on log 1/e: boxes of 0.1 R to 0.8 R on the FuzzEdge border, "
            "averaged over all grid offsets"
        ),
        range=(1, 2),
        citation=_CITATION_ALI,
        compute=lambda lesion: box_counting.compute_fractal_dimension(lesion.outline),
        log_origin=0.995,
        max_truncation=truncation.LIMIT_FOR_LENGTHS,
    ),
    Measure(
        name="convexity",
        formula=f"Perimeter of the convex hull / perimeter, at σ = {FINE_SCALE} R",
        range=(0, 1),
        citation=_CITATION_ALI,
        compute=lambda lesion: shape.compute_convexity(lesion.outline, FINE_SCALE),
        log_origin=1.002,
        max_truncation=truncation.LIMIT_FOR_LENGTHS,
    ),
    Measure(
        name="fractal_dimension_plain",
        formula="The same slope on FuzzEdge's output at the mask's size: one grid, boxes of 2, 4, 8, … pixels",
        range=(0, 2),
        citation=_CITATION_ALI,
        compute=lambda lesion: box_counting.compute_plain_fractal_dimension(lesion.outline.contour, lesion.mask_shape),
    ),
    Measure(
        name="convexity_plain",
        formula="Perimeter of the convex hull / perimeter, through the boundary pixels",
        range=(0, 1),
        citation=_CITATION_ALI,
        compute=lambda lesion: shape.compute_plain_convexity(lesion.outline.contour),
        log_origin=1.05,
    ),
    Measure(
        name="area_fraction",
        formula="Area of the lesion / area of the image",
        range=(0, 1),
        citation=_CITATION_STANDARD,
        compute=lambda lesion: lesion.area / math.prod(lesion.mask_shape) * lesion.frame_fraction,
        log_origin=-0.001,
    ),
    *_define_multiscale_measures("", FINE_SCALE),
    *_define_multiscale_measures("_medium", MEDIUM_SCALE),
    *_define_multiscale_measures("_coarse", COARSE_SCALE),
    _define_fourier_measure("fourier_2", 2, 2, truncation.LIMIT_FOR_WHOLE_SHAPE),
    _define_fourier_measure("fourier_3_4", 3, 4, truncation.LIMIT_FOR_HARMONICS),
    _define_fourier_measure("fourier_5_8", 5, 8, truncation.LIMIT_FOR_HARMONICS),
    _define_fourier_measure("fourier_9_16", 9, 16, truncation.LIMIT_FOR_AREAS),
    Measure(
        name="indentation_index",
        formula="Area added by smoothing the outline until it is convex / the smoothed area",
        range=(0, math.inf),
        citation=_CITATION_LEE,
        compute=lambda lesion: lesion.lee_indices.indentation,
        log_origin=-0.002,
        max_truncation=truncation.LIMIT_FOR_AREAS,
    ),
    Measure(
        name="protrusion_index",
        formula="Area removed by the same smoothing / the smoothed area",
        range=(0, math.inf),
        citation=_CITATION_LEE,
        compute=lambda lesion: lesion.lee_indices.protrusion,
        log_origin=-0.01,
        max_truncation=truncation.LIMIT_FOR_HARMONICS,
    ),
    Measure(
        name="cutoff_steepness",
        formula=(
            "Largest decrease in pigment density within R / 8 across the border, averaged by sector, "
            "then over the eight sectors"
        ),
        range=(0, math.inf),
        citation=_CITATION_NACHBAR,
        compute=lambda lesion: lesion.pigment.sector_cutoffs.mean(),
        log_origin=-0.05,
    ),
    Measure(
        name="b_score",
        formula=f"Number of sectors in which that decrease exceeds {_ABRUPT_CUTOFF_THRESHOLD}: an abrupt cut-off",
        range=(0, 8),
        citation=_CITATION_NACHBAR,
        compute=lambda lesion: round(SECTOR_COUNT * (lesion.pigment.sector_cutoffs > _ABRUPT_CUTOFF_THRESHOLD).mean()),
    ),
    Measure(
        name="pigment_solidity",
        formula="1 − the geometric mean of (1 − solidity) over the pigment's outlines",
        range=(0, 1),
        citation=_CITATION_ORIGINAL,
        compute=_compute_pigment_solidity,
        log_origin=1.005,
        max_truncation=truncation.LIMIT_FOR_AREAS,
    ),
    Measure(
        name="pigment_waviness",
        formula="Geometric mean of the RMS in Fourier harmonics 5 to 16 over the pigment's outlines",
        range=(0, 1),
        citation=_CITATION_ORIGINAL,
        compute=_compute_pigment_waviness,
        log_origin=-0.005,
        max_truncation=truncation.LIMIT_FOR_AREAS,
    ),
    Measure(
        name="pigment_variation",
        formula="Standard deviation of pigment density inside the mask",
        range=(0, math.inf),
        citation=_CITATION_ORIGINAL,
        compute=lambda lesion: lesion.pigment.variation,
        log_origin=-0.02,
    ),
    Measure(
        name="asymmetry_score",
        formula=(
            "Number of two perpendicular axes about which the asymmetry of shape exceeds "
            f"{asymmetry.SHAPE_THRESHOLD} or that of colour exceeds {asymmetry.COLOR_THRESHOLD}"
        ),
        range=(0, 2),
        citation=_CITATION_NACHBAR,
        compute=lambda lesion: asymmetry.count_asymmetric_axes(lesion.shape_asymmetry, lesion.color_asymmetry),
        max_truncation=truncation.LIMIT_FOR_ASYMMETRY,
    ),
    *_define_asymmetry_measures("min", 0),
    *_define_asymmetry_measures("max", 1),
    Measure(
        name="color_count",
        formula=f"Number of the six colours that cover at least {MIN_COLOR_FRACTION:.0%} of the area; at least 1",
        range=(1, len(REFERENCE_COLORS)),
        citation=_CITATION_NACHBAR,
        compute=lambda lesion: sum(fraction >= MIN_COLOR_FRACTION for fraction in lesion.colors.fractions.values()),
    ),
    *map(_define_color_measure, REFERENCE_COLORS),
    Measure(
        name="color_variation",
        formula="RMS of ΔE from the lesion's mean colour",
        range=(0, math.inf),
        citation=_CITATION_ORIGINAL,
        compute=lambda lesion: lesion.colors.variation,
        log_origin=-1,
    ),
    Measure(
        name="diameter_px",
        formula="Largest distance across the lesion (Feret diameter), in pixels of the image",
        range=(0, math.inf),
        citation=_CITATION_STANDARD,
        compute=lambda lesion: shape.compute_feret_diameter(lesion.outline.contour) * lesion.pixel_size,
        log_origin=-1,
        max_truncation=truncation.LIMIT_FOR_DIAMETER,
    ),
)

FEATURE_SETS = {
    "paper": ("fractal_dimension", "convexity"),
    "full": (
        "fractal_dimension",
        "convexity",
        "solidity",
        "fourier_3_4",
        "cutoff_steepness",
        "pigment_solidity",
        "pigment_waviness",
        "pigment_variation",
    ),
}
FEATURE_SETS["abcd"] = (
    *(measure.name for measure in MEASURES if measure.name.startswith("asymmetry_")),
    *FEATURE_SETS["full"],
    "b_score",
    *(measure.name for measure in MEASURES if measure.name.startswith("color_")),
    "diameter_px",
)

_MEASURE_BY_NAME = {measure.name: measure for measure in MEASURES}


class BorderMeasures(dict[str, float | None]):
    """The value of each measure by name, or None where it is undefined.

    Attributes:
        reason: Why the first undefined measure is None; None if all are defined.
        touches_frame: True if part of the outline lies on the edge of the frame or a vignette, and was excluded.
    """

    reason: str | None = None
    touches_frame: bool = False


def measure_border(mask: ArrayLike, image: ArrayLike | None = None) -> BorderMeasures:
    """Compute every measure of the largest component of `mask`, with its holes filled.

    Args:
        mask: A 2-D array of any size in the photograph's aspect ratio: boolean, 0/1, 0/255 or soft.
        image: A uint8 RGB array of the same frame, of any size and aspect ratio. Without it, the pigment and color
            measures are None, and neither a margin nor a vignette is detected.

    Returns:
        The values in the order of `MEASURES`, each a float within its range or None. `diameter_px` is in pixels of
        `mask`.

    Raises:
        ValueError: `mask` or `image` has an unsupported shape, dtype or range.

    >>> y, x = np.ogrid[-100:100, -100:100]
    >>> measures = measure_border(x**2 + y**2 < 80**2)
    >>> round(measures["convexity"], 2), measures["b_score"], measures.reason
    (1.0, None, 'the pigment measures need the image')
    """
    return measure_lesions([locate_lesion(mask, image).lesion])[0]


def measure_lesions(lesions: Sequence[Lesion]) -> list[BorderMeasures]:
    """Compute every measure of each of `lesions`. A result does not depend on the other lesions."""
    results = [BorderMeasures() for _ in lesions]
    for result, lesion in zip(results, lesions, strict=True):
        result.touches_frame = lesion.touches_frame
    for measure in MEASURES:  # the outer loop, so that a measure's code stays in the CPU cache
        for result, lesion in zip(results, lesions, strict=True):
            try:
                result[measure.name] = measure.compute_clipped(lesion)
            except UnmeasurableError as error:
                result[measure.name] = None
                result.reason = result.reason or str(error)
    return results


def build_feature_matrix(columns: Mapping[str, ArrayLike], names: Sequence[str]) -> np.ndarray:
    """Transform stored measures to the input of a model.

    Args:
        columns: For each measure's name, an array with one value for each lesion, or one lesion's value.
        names: The measures to use, in column order.

    Returns:
        A float64 array of shape (lesion count, len(names)), with NaN for each null.
    """
    return np.column_stack(
        [_MEASURE_BY_NAME[name].transform_values(np.asarray(columns[name], dtype=float)) for name in names]
    )
