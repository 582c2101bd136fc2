"""The result of analyzing one image."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from fmlp_core.border.measures import FEATURE_SETS, MEASURES
from fmlp_core.extraction import get_photograph_mask
from fmlp_core.imaging.masks import LesionMask, pack_mask, upsample_mask
from fmlp_core.imaging.photograph import Photograph
from fmlp_core.model.ensemble import Model

_MAX_FIGURE_MEASURE_COUNT = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """The result of `analyze`. Attributes are named after the columns of `features/` and `predictions/`.

    If `status` is `no_lesion`, `mask` is all zero, `flags` is empty, and every measure and prediction is None. The
    predictions are also None if most of the model's inputs are null.

    Attributes:
        status: `ok` or `no_lesion`.
        width: The image's width in pixels, after EXIF rotation and including any margin.
        height: The image's height in pixels, after EXIF rotation and including any margin.
        perceptual_hash: Identifies copies of the photograph.
        embedding: The encoded feature vector of the photograph, or None if the segmenter computes none.
        encoder: The hash of the segmenter that computed `embedding`.
        measures: The value of each measure by name, or None where it is undefined.
        unmeasured: The reason why some measures are None.
        flags: `touches_frame`, `several_components`, `tiny` and `low_confidence`.
        confidence: The mask's area at probability 0.75 divided by its area at 0.25. None for a given mask.
        mask_quality: The predicted Jaccard index of the mask. None for a given mask.
        scores: The probability for each score column of the model: `p_irregular` for the border, `p_positive` for
            another binary target, and `p_<class>` for each class of a multiclass one.
        p_lower: The lower bound of the score; for a multiclass model, of the predicted class's score.
        p_upper: The upper bound of the same score.
        label: The predicted class.
        uncertain: True if the model's members disagree on the class.
        model: The model's version.
    """

    status: Literal["ok", "no_lesion"]
    width: int
    height: int
    perceptual_hash: bytes = field(repr=False)
    embedding: bytes | None = field(repr=False)
    encoder: str | None
    measures: dict[str, float | None] = field(default_factory=lambda: {measure.name: None for measure in MEASURES})
    unmeasured: str | None = None
    flags: dict[str, bool] = field(default_factory=dict)
    confidence: float | None = None
    mask_quality: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    p_lower: float | None = None
    p_upper: float | None = None
    label: str | None = None
    uncertain: bool | None = None
    model: str | None = None
    _photograph: Photograph = field(repr=False)
    _lesion: LesionMask | None = field(repr=False)
    _model: Model = field(repr=False)

    @property
    def p_irregular(self) -> float | None:
        """The probability of an irregular border, from a border model."""
        return self.scores.get("p_irregular")

    @property
    def p_positive(self) -> float | None:
        """The probability of the positive class, from a binary model of another target."""
        return self.scores.get("p_positive")

    @cached_property
    def mask(self) -> np.ndarray:
        """The uint8 0/1 mask of shape (height, width). Computed lazily: at full size it costs more than `analyze`."""
        if self._lesion is None:
            return np.zeros((self.height, self.width), np.uint8)
        return upsample_mask(self._lesion.mask, self.width, self.height)

    def pack_mask(self) -> bytes | None:
        """Return the value of the `mask` column: a compact 1-bit PNG, or None if there is no lesion."""
        return None if self._lesion is None else pack_mask(self._lesion.mask)

    def to_png(self) -> bytes:
        """Return a PNG figure of the photograph, mask, FuzzEdge border, convex hull, measures and prediction."""
        # Imported here because importing matplotlib takes longer than an analysis.
        from fmlp_core.visualization.analysis_figure import LesionAnnotations, ScoreAnnotation, render_analysis_figure

        annotations = score = None
        if self.label is not None and self.p_lower is not None and self.p_upper is not None:
            name = max(self.scores, key=self.scores.__getitem__)
            score = ScoreAnnotation(
                label=self.label,
                name=name,
                probability=self.scores[name],
                interval=(self.p_lower, self.p_upper),
                threshold=self._model.threshold,
                is_uncertain=bool(self.uncertain),
            )
        if self._lesion is not None:
            feature_names = dict.fromkeys((*FEATURE_SETS["paper"], *self._model.features))
            measure_names = [name for name in feature_names if name in self.measures][:_MAX_FIGURE_MEASURE_COUNT]
            annotations = LesionAnnotations(
                mask=get_photograph_mask(self._photograph, self._lesion),
                measures={name: self.measures[name] for name in measure_names},
                flag_names=[name for name, is_set in self.flags.items() if is_set],
                score=score,
            )
        region = self._photograph.region
        return render_analysis_figure(self._photograph.pixels, region.width, region.height, annotations)

    def _repr_png_(self) -> bytes:
        """Return the figure that a notebook displays for this object."""
        return self.to_png()
