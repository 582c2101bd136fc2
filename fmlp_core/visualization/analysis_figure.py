"""The figure of one analyzed image, after Figure 6 of Ali et al. (2020)."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from fmlp_core.border.geometry import BorderGeometry, compute_border_geometry
from fmlp_core.imaging.masks import compute_compact_size
from fmlp_core.imaging.resize import resize_image
from fmlp_core.visualization.overlay import PREDICTED_COLOR

_FIGURE_SIZE_INCHES = (9.6, 3.15)
_DPI = 120
_HEIGHT_RATIOS = (2, 1)  # of the image panels and the text below them
_PANEL_COUNT = 4
_PANEL_ASPECT = 3 / 4  # height / width; an image with another aspect ratio is letterboxed

_TEXT_COLOR = "#18222d"
_SECONDARY_COLOR = "#586573"
_GRID_COLOR = "#dce1e6"
_PANEL_BACKGROUND_COLOR = "#232c36"
_HULL_COLOR = "#56b4e9"
_NEGATIVE_CLASS_COLOR = "#0072b2"
_POSITIVE_CLASS_COLOR = "#c95400"
_MASK_COLORMAP = LinearSegmentedColormap.from_list("mask", [_PANEL_BACKGROUND_COLOR, "white"])
_STYLE = {"font.size": 9, "text.color": _TEXT_COLOR, "text.parse_math": False, "axes.titlelocation": "left"}


@dataclass(frozen=True, kw_only=True)
class ScoreAnnotation:
    """The prediction fields that the figure displays.

    Attributes:
        label: The predicted class.
        name: The score's column.
        probability: The score's value.
        interval: The lower and upper bounds of `probability`.
        threshold: The model's decision threshold; None for a multiclass model.
        is_uncertain: True if the model's members disagree on the class.
    """

    label: str
    name: str
    probability: float
    interval: tuple[float, float]
    threshold: float | None
    is_uncertain: bool


@dataclass(frozen=True, kw_only=True)
class LesionAnnotations:
    """The results for a detected lesion that the figure displays.

    Attributes:
        mask: The compact uint8 0/1 mask.
        measures: The values to list, by name.
        flag_names: The names of the flags that are set.
        score: The prediction, or None if the lesion has none.
    """

    mask: np.ndarray
    measures: Mapping[str, float | None]
    flag_names: Sequence[str]
    score: ScoreAnnotation | None


def render_analysis_figure(pixels: np.ndarray, width: int, height: int, lesion: LesionAnnotations | None) -> bytes:
    """Draw the image, mask, FuzzEdge border and convex hull above the prediction and the measures.

    The caller's matplotlib style and pyplot state neither affect the figure nor are changed by it.

    Args:
        pixels: The uint8 RGB image at network size.
        width: The original image's width, for the aspect ratio.
        height: The original image's height.
        lesion: The results to draw, or None if no lesion was found.

    Returns:
        The content of a PNG file.
    """
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=_FIGURE_SIZE_INCHES, dpi=_DPI)
        figure.subplots_adjust(left=0.015, right=0.985, top=0.91, bottom=0.04, wspace=0.06, hspace=0.08)
        grid = figure.add_gridspec(2, _PANEL_COUNT, height_ratios=_HEIGHT_RATIOS)
        photograph = resize_image(pixels, *compute_compact_size(width, height))
        image_axes = figure.add_subplot(grid[0, 0])
        _draw_panel(image_axes, "Image", photograph)
        prediction_axes = figure.add_subplot(grid[1, :2])
        prediction_axes.set_axis_off()
        if lesion is None:
            _draw_heading(prediction_axes, "No lesion found", _TEXT_COLOR)
        else:
            _draw_panel(figure.add_subplot(grid[0, 1]), "Mask", lesion.mask)
            if geometry := compute_border_geometry(lesion.mask, pixels):
                _draw_geometry(figure.add_subplot(grid[0, 2]), figure.add_subplot(grid[0, 3]), geometry)
            image_axes.contour(lesion.mask, levels=[0.5], colors=[np.divide(PREDICTED_COLOR, 255)], linewidths=0.8)
            _draw_prediction(prediction_axes, lesion)
            measure_rows = list(lesion.measures.items())
            row_count = math.ceil(len(measure_rows) / 2)
            _draw_measure_table(figure.add_subplot(grid[1, 2]), measure_rows[:row_count], row_count)
            _draw_measure_table(figure.add_subplot(grid[1, 3]), measure_rows[row_count:], row_count)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def _draw_panel(axes: Axes, title: str, image: np.ndarray) -> None:
    """Show an RGB image or a 0/1 mask, centered in a panel of `_PANEL_ASPECT`."""
    axes.imshow(image, cmap=_MASK_COLORMAP, vmin=0, vmax=1)
    height, width = image.shape[:2]
    x_padding = (max(width, height / _PANEL_ASPECT) - width) / 2 + 0.5
    y_padding = (max(height, width * _PANEL_ASPECT) - height) / 2 + 0.5
    axes.set(xlim=(-x_padding, width - 1 + x_padding), ylim=(height - 1 + y_padding, -y_padding))
    axes.set(title=title, xticks=[], yticks=[], facecolor=_PANEL_BACKGROUND_COLOR)
    axes.spines[:].set_visible(False)


def _draw_geometry(border_axes: Axes, hull_axes: Axes, geometry: BorderGeometry) -> None:
    """Draw the FuzzEdge border, and the outline on its convex hull so that the concavities are highlighted."""
    thick_border = cv2.dilate(geometry.border_mask // 255, np.ones((2, 2)))  # stays visible when downsampled
    _draw_panel(border_axes, "FuzzEdge border", thick_border)
    _draw_panel(hull_axes, "Convex hull", np.zeros_like(thick_border))
    hull_axes.fill(*geometry.convex_hull.T, facecolor=_HULL_COLOR)
    hull_axes.fill(*geometry.outline.T, facecolor=_SECONDARY_COLOR)
    hull_axes.fill(*geometry.convex_hull.T, fill=False, edgecolor=_HULL_COLOR)


def _draw_heading(axes: Axes, text: str, color: str) -> None:
    axes.text(0, 0.78, text, transform=axes.transAxes, color=color, fontsize="large", fontweight="bold")


def _draw_prediction(axes: Axes, lesion: LesionAnnotations) -> None:
    """Draw the score above the flags."""
    axes.set(xlim=(0, 1.04), ylim=(0, 1))
    if lesion.score is None:
        _draw_heading(axes, "No score: most inputs are null", _TEXT_COLOR)
    else:
        _draw_score(axes, lesion.score)
    footer = f"Flags: {', '.join(lesion.flag_names)}" if lesion.flag_names else "A research tool, not a medical device."
    axes.text(0, 0.07, footer, color=_SECONDARY_COLOR)


def _draw_score(axes: Axes, score: ScoreAnnotation) -> None:
    """Draw the label, and the probability with its interval on a scale from 0 to 1."""
    is_positive = score.threshold is not None and score.probability >= score.threshold
    color = _POSITIVE_CLASS_COLOR if is_positive else _NEGATIVE_CLASS_COLOR
    heading = f"{score.label} border".capitalize() if score.name == "p_irregular" else score.label
    _draw_heading(axes, f"Uncertain, leaning {score.label}" if score.is_uncertain else heading, color)
    lower, upper = score.interval
    axes.text(1, 0.78, f"{score.name} {score.probability:.2f} ({lower:.2f} to {upper:.2f})", ha="right")
    scale_y = 0.56
    axes.hlines([scale_y, scale_y], [0, lower], [1, upper], colors=[_GRID_COLOR, color], linewidth=5)
    axes.plot(score.probability, scale_y, "o", color=color, markersize=10, markeredgecolor="white", clip_on=False)
    ticks = [(0.0, "0", "left"), (1.0, "1", "right")]
    if score.threshold is not None:
        axes.plot(score.threshold, scale_y, "|", color=_TEXT_COLOR, markersize=12)
        ticks.append((score.threshold, "threshold", "center"))
    for x, text, alignment in ticks:
        axes.text(x, 0.33, text, ha=alignment, color=_SECONDARY_COLOR, fontsize="small")


def _draw_measure_table(axes: Axes, rows: Sequence[tuple[str, float | None]], row_count: int) -> None:
    """List names and values from the top of `axes`, whose height is divided into `row_count` rows."""
    axes.set(xlim=(0, 1), ylim=(row_count, 0))
    axes.set_axis_off()
    for index, (name, value) in enumerate(rows):
        axes.text(0, index + 0.5, name, va="center", color=_SECONDARY_COLOR)
        axes.text(1, index + 0.5, "null" if value is None else f"{value:.3f}", ha="right", va="center")
        axes.axhline(index + 1, color=_GRID_COLOR, linewidth=0.6, clip_on=False)
