"""Charts of the results that the report shows as tables, for `--figures`. Sizes are in points."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from fmlp_core.evaluation.summary import ModelPerformance
from fmlp_core.model.interval import CHANCE_AUC, ConfidenceInterval
from fmlp_jobs.reporting.chart_style import Margins, create_figure, use_chart_style
from fmlp_jobs.reporting.palette import Color

_INTERVAL_ROW_HEIGHT = 21
_MIN_MATRIX_SIDE = 250
_MATRIX_CELL_SIDE = 38
_MAX_FRACTION_FOR_DARK_TEXT = 0.65
_MAX_UNROTATED_LABEL_LENGTH = 40  # characters, over all classes


@use_chart_style()
def plot_auc_intervals(title: str, rows: Sequence[tuple[str, ConfidenceInterval]]) -> Figure:
    """Plot a forest plot with one row for each (label, AUC) pair, from top to bottom."""
    margins = Margins(left=150, right=130)
    figure, axes = create_figure(title, 500, margins.top + margins.bottom + _INTERVAL_ROW_HEIGHT * len(rows), margins)
    labels, intervals = zip(*rows, strict=True)
    y_positions, lower_bounds = range(len(rows)), [interval.low for interval in intervals]
    axes.axvline(CHANCE_AUC, color=Color.AXIS, linewidth=1, dashes=(3, 4))
    axes.hlines(y_positions, lower_bounds, [interval.high for interval in intervals], color=Color.BLUE)
    axes.plot([interval.mean for interval in intervals], y_positions, "o", color=Color.BLUE, clip_on=False)
    for y_position, interval in enumerate(intervals):
        text = f"{interval.mean:.2f} ({interval.low:.2f}–{interval.high:.2f})"
        axes.text(1.05, y_position, text, transform=axes.get_yaxis_transform(), verticalalignment="center")
    axes.set_yticks(y_positions, labels, color=Color.TEXT)
    axes.set(xlabel="AUC (95% interval)", xlim=(min(0.4, *lower_bounds), 1), ylim=(len(rows) - 0.4, -0.6))
    return figure


@use_chart_style()
def plot_confusion_matrix(title: str, model: ModelPerformance, class_names: Sequence[str]) -> Figure:
    """Plot the numbers of lesions by true and predicted class, shaded by their fraction of the true class."""
    confusion = model.confusion
    counts = np.array(model.confusion_matrix or [[confusion.tn, confusion.fp], [confusion.fn, confusion.tp]])
    row_fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side_length, margins = max(_MIN_MATRIX_SIDE, _MATRIX_CELL_SIDE * len(counts)), Margins()
    figure, axes = create_figure(
        title, side_length + margins.left + margins.right, side_length + margins.top + margins.bottom, margins
    )
    colormap = LinearSegmentedColormap.from_list("fraction", [Color.PANEL.value, Color.BLUE.value])
    cell_edges = np.arange(len(counts) + 1) - 0.5
    axes.pcolormesh(
        cell_edges, cell_edges, row_fractions, cmap=colormap, vmin=0, vmax=1, edgecolors="white", linewidth=1
    )
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if row_fractions[row, column] > _MAX_FRACTION_FOR_DARK_TEXT else Color.TEXT
        axes.text(column, row, f"{count:,}", color=color, horizontalalignment="center", verticalalignment="center")
    axes.set_xticks(range(len(counts)), class_names)
    axes.set_yticks(range(len(counts)), class_names)
    if max(map(len, class_names)) * len(class_names) > _MAX_UNROTATED_LABEL_LENGTH:
        axes.tick_params(axis="x", labelrotation=45, labelrotation_mode="xtick")
    axes.set(xlabel="Predicted", ylabel="Labelled")
    axes.invert_yaxis()
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0)
    return figure
