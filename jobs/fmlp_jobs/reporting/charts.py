"""Chart functions. Each returns a matplotlib `Figure` whose label is the chart's title. Sizes are in points."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fmlp_core.evaluation.model_names import AREA, FRAMING, MLP, UNTRAINED
from fmlp_core.evaluation.summary import BoxStatistics, CalibrationBin, ModelPerformance, RocCurve
from fmlp_core.model.card import DecisionSurface
from fmlp_jobs.reporting.chart_style import Margins, create_figure, use_chart_style
from fmlp_jobs.reporting.class_groups import ClassGroup
from fmlp_jobs.reporting.model_names import FMLP_LOWER, FMLP_UPPER
from fmlp_jobs.reporting.palette import CLASS_STYLES, DEFAULT_STYLE, Color, SeriesStyle, get_class_style

_CONTROL_STYLE = SeriesStyle(Color.PINK, dashes=(8, 3, 2, 3))
_MODEL_STYLES = {
    FMLP_LOWER: DEFAULT_STYLE,
    FMLP_UPPER: SeriesStyle(Color.ORANGE, dashes=(6, 3)),
    MLP: SeriesStyle(Color.GREEN, dashes=(2, 2)),
    AREA: _CONTROL_STYLE,
    FRAMING: SeriesStyle(Color.GOLD, dashes=(4, 2)),
    UNTRAINED: _CONTROL_STYLE,
}
_FILL_OPACITY = 0.16
_TICK_STEPS = (1, 2, 5, 10)
_MIN_AXIS_SPAN = 1e-9
_MIN_MARKER_AREA, _MAX_MARKER_AREA = 6, 130

_LEGEND_ROW_HEIGHT = 19
_MAX_CLASS_NAME_LENGTH = 24  # characters; the page's text has the full names

_HISTOGRAM_BIN_COUNT = 24
_HISTOGRAM_RANGE_QUANTILES = (0.005, 0.995)

_PROBABILITY_LEVELS = (0, 0.2, 0.35, 0.5, 0.65, 0.8, 1)
_PROBABILITY_COLORS = ("#b4d4e8", "#d2e5f1", "#ebf3f9", "#fdf3eb", "#f9e2d0", "#f4ceb1")
_BOUNDARY_PROBABILITY = 0.5
_MAX_POINTS_PER_CLASS = 300


@use_chart_style()
def plot_roc_curves(title: str, curves: Mapping[str, RocCurve]) -> Figure:
    """Plot ROC curves by model name. Among several curves, the baselines are gray and share one legend entry."""
    legend_row_count = 3 if len(curves) > 1 else 0
    figure, axes = _create_unit_square(title, "False positive rate", "True positive rate", legend_row_count)
    if len(curves) == 1:
        (curve,) = curves.values()
        _draw_curve(axes, curve.fpr, curve.tpr, DEFAULT_STYLE)
        return figure

    legend_entries: dict[str, Artist] = {
        name: _draw_curve(axes, curves[name].fpr, curves[name].tpr, style)
        for name, style in _MODEL_STYLES.items()
        if name in curves
    }
    for name, curve in curves.items():
        if name not in _MODEL_STYLES:
            (legend_entries["Other models"],) = axes.plot(
                curve.fpr, curve.tpr, color=Color.LIGHT_GRAY, linewidth=1, clip_on=False
            )
    _add_legend(figure, list(legend_entries.items()), legend_row_count)
    return figure


@use_chart_style()
def plot_model_roc(title: str, model: ModelPerformance, class_names: Sequence[str]) -> Figure:
    """Plot one model's ROC curve with its AUC and threshold, or with more classes one curve for each class."""
    legend_row_count = math.ceil(len(model.per_class) / 2)
    figure, axes = _create_unit_square(title, "False positive rate", "True positive rate", legend_row_count)
    if model.per_class:
        legend_entries = [
            (
                f"{_truncate_class_name(item.name)} {item.auc.mean:.2f}",
                _draw_curve(axes, item.roc.fpr, item.roc.tpr, get_class_style(class_names.index(item.name))),
            )
            for item in model.per_class
        ]
        _add_legend(figure, legend_entries, legend_row_count)
    else:
        _draw_curve(axes, model.roc.fpr, model.roc.tpr, DEFAULT_STYLE)
        axes.plot(1 - model.specificity, model.sensitivity, "o", color=Color.TEXT, zorder=5, clip_on=False)
    auc = model.auc
    auc_text = f"{'Mean ' if model.per_class else ''}AUC {auc.mean:.2f} ({auc.low:.2f}–{auc.high:.2f})"
    axes.text(1, 0.04, auc_text, horizontalalignment="right")
    return figure


@use_chart_style()
def plot_calibration(title: str, curves: Mapping[str, Sequence[CalibrationBin]], positive_class: str | None) -> Figure:
    """Plot the observed fraction of `positive_class` (None if pooled) against the probability, by model name."""
    legend_row_count = 1 if len(curves) > 1 else 0
    y_label = f"Fraction labelled {_truncate_class_name(positive_class or 'as that class')}"
    figure, axes = _create_unit_square(title, "Predicted probability", y_label, legend_row_count)
    legend_entries = []
    for name, bins in curves.items():
        predicted_probabilities, observed_fractions = [point.p for point in bins], [point.observed for point in bins]
        line = _draw_curve(axes, predicted_probabilities, observed_fractions, _MODEL_STYLES.get(name, DEFAULT_STYLE))
        if legend_row_count:
            line.set(marker="o", markersize=4.2)
        else:  # the marker area shows each bin's lesion count, and therefore its reliability
            lesion_counts = np.array([point.count for point in bins])
            marker_areas = _MIN_MARKER_AREA + _MAX_MARKER_AREA * lesion_counts / lesion_counts.max()
            axes.scatter(
                predicted_probabilities,
                observed_fractions,
                marker_areas,
                color=line.get_color(),
                linewidths=0,
                zorder=5,
                clip_on=False,
            )
            line.set(linewidth=1)
        legend_entries.append((name, line))
    if legend_row_count:
        _add_legend(figure, legend_entries, legend_row_count)
    return figure


@use_chart_style()
def plot_histogram(
    title: str, values: np.ndarray, groups: Sequence[ClassGroup], axis_label: str | None = None
) -> Figure | None:
    """Plot the fraction of each group in each bin. The first and the last bin include the outliers.

    Args:
        title: The chart's title.
        values: One value for each lesion. NaN is ignored.
        groups: The classes to overlay.
        axis_label: The label of the x axis of a larger, standalone chart with a legend; None for a small multiple.

    Returns:
        The figure, or None if no member of any group has a value.
    """
    has_value = ~np.isnan(values)
    group_values = [values[group.is_member & has_value] for group in groups]
    if not any(map(len, group_values)):
        return None
    bin_edges = _compute_bin_edges(np.concatenate(group_values))

    legend_row_count = math.ceil(len(groups) / 2)
    if axis_label:
        legend_height = legend_row_count * _LEGEND_ROW_HEIGHT + 6
        figure, axes = create_figure(title, 340, 230 + legend_height, Margins(bottom=Margins().bottom + legend_height))
    else:
        figure, axes = create_figure(title, 260, 120, Margins(left=16, bottom=24))
    legend_entries = []
    for group, member_values in zip(groups, group_values, strict=True):
        if len(member_values):
            value_range = float(bin_edges[0]), float(bin_edges[-1])
            bin_counts, _ = np.histogram(
                member_values.astype(float).clip(*value_range), len(bin_edges) - 1, value_range
            )
            patch = axes.stairs(
                bin_counts / len(member_values),
                bin_edges,
                fill=True,
                facecolor=to_rgba(group.style.color, _FILL_OPACITY if len(groups) <= 2 else 0),
                edgecolor=group.style.color,
                linestyle=(0, group.style.dashes),
                linewidth=1.2,
                clip_on=False,
            )
            legend_entries.append((f"{_truncate_class_name(group.name)} ({len(member_values):,})", patch))
    axes.set_xlim(bin_edges[0], bin_edges[-1])
    has_unit_bins = bin_edges[1] - bin_edges[0] == 1
    axes.xaxis.set_major_locator(MaxNLocator(nbins=4, steps=_TICK_STEPS, integer=has_unit_bins))
    if axis_label:
        axes.set(xlabel=axis_label, ylabel="Fraction of lesions")
        axes.grid(axis="y")
        _add_legend(figure, legend_entries, legend_row_count)
    else:
        axes.yaxis.set_visible(False)
    return figure


@use_chart_style()
def plot_decision_surface(
    surface: DecisionSurface, measures: Mapping[str, np.ndarray], groups: Sequence[ClassGroup]
) -> Figure:
    """Plot a model's probability over fractal dimension and convexity, under a random sample of each group.

    Args:
        surface: The probability grid from a model card.
        measures: The lesions' values by measure name.
        groups: The classes to sample points from.
    """
    width, height = 390, 345
    margins = Margins(left=62, right=62, bottom=Margins().bottom + 2 * _LEGEND_ROW_HEIGHT + 6)
    figure, axes = create_figure("Decision surface over the paper's two measures", width, height, margins)
    x_min, x_max = _ensure_nonempty_range(surface.fractal_dimension[0], surface.fractal_dimension[-1])
    y_min, y_max = _ensure_nonempty_range(surface.convexity[0], surface.convexity[-1])
    grid = (
        np.linspace(x_min, x_max, len(surface.fractal_dimension)),
        np.linspace(y_min, y_max, len(surface.convexity)),
        np.array(surface.p),
    )
    filled_contours = axes.contourf(*grid, levels=_PROBABILITY_LEVELS, colors=_PROBABILITY_COLORS)
    colorbar = figure.colorbar(
        filled_contours, cax=axes.inset_axes((1.04, 0, 0.04, 1)), spacing="proportional", format="%g"
    )
    colorbar.outline.set_visible(False)
    colorbar.ax.tick_params(length=0)

    x, y = measures["fractal_dimension"], measures["convexity"]
    is_in_range = (x >= x_min) & (x <= x_max) & (y >= y_min) & (y <= y_max)
    legend_entries: list[tuple[str, Artist]] = []
    for group in groups:
        shuffled_indices = np.random.default_rng(0).permutation(np.flatnonzero(group.is_member & is_in_range))
        sample_indices = shuffled_indices[:_MAX_POINTS_PER_CLASS]
        (marker_line,) = axes.plot(
            x[sample_indices],
            y[sample_indices],
            linestyle="none",
            marker=group.style.marker,
            markersize=5.2,
            color=group.style.color,
            markeredgecolor="white",
            markeredgewidth=0.4,
            alpha=0.8,
            clip_on=False,
        )
        legend_entries.append((_truncate_class_name(group.name), marker_line))
    axes.contour(*grid, levels=[_BOUNDARY_PROBABILITY], colors=[Color.TEXT], linewidths=1.6, zorder=3)
    legend_entries.append((f"probability {_BOUNDARY_PROBABILITY}", Line2D([], [], color=Color.TEXT)))

    axes.set(xlabel="Fractal dimension", ylabel="Convexity", xlim=(x_min, x_max), ylim=(y_min, y_max))
    axes.locator_params(nbins=5, steps=_TICK_STEPS)
    _add_legend(figure, legend_entries, row_count=2)
    return figure


@use_chart_style()
def plot_boxes(measure_name: str, boxes: Mapping[str, BoxStatistics]) -> Figure:
    """Plot one box for each class. `boxes` has the statistics by class name, with the negative class first."""
    figure, axes = create_figure(measure_name, 340, 260, Margins(left=66, bottom=24))
    for position, (statistics, style) in enumerate(zip(boxes.values(), CLASS_STYLES, strict=False)):
        line_properties = {"color": style.color, "linewidth": 1.8}
        axes.bxp(
            [statistics.model_dump()],
            positions=[position],
            widths=0.44,
            capwidths=0.16,
            patch_artist=True,
            showfliers=False,
            manage_ticks=False,
            boxprops={"facecolor": to_rgba(style.color, _FILL_OPACITY), "edgecolor": style.color, "linewidth": 1.2},
            whiskerprops=line_properties,
            capprops=line_properties,
            medianprops=line_properties,
        )
    axes.set_xticks(range(len(boxes)), [_truncate_class_name(name) for name in boxes])
    axes.set(xlim=(-0.5, len(boxes) - 0.5), ylabel=measure_name)
    axes.locator_params(axis="y", nbins=6, steps=_TICK_STEPS)
    axes.grid(axis="y")
    return figure


def _create_unit_square(title: str, x_label: str, y_label: str, legend_row_count: int) -> tuple[Figure, Axes]:
    """Create square axes from 0 to 1 with a dashed diagonal, and space for `legend_row_count` legend rows."""
    legend_height = legend_row_count * _LEGEND_ROW_HEIGHT + 6 if legend_row_count else 0
    figure, axes = create_figure(title, 340, 320 + legend_height, Margins(bottom=Margins().bottom + legend_height))
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1))
    axes.grid(axis="y", clip_on=False)
    axes.plot((0, 1), (0, 1), color=Color.AXIS, linewidth=1, dashes=(3, 4))
    return figure, axes


def _draw_curve(axes: Axes, x: Sequence[float], y: Sequence[float], style: SeriesStyle) -> Line2D:
    """Draw a line above the axes' spines and below the curves drawn earlier, so that the first is fully visible."""
    zorder = 3 + 1 / len(axes.lines)
    (line,) = axes.plot(x, y, color=style.color, dashes=style.dashes, zorder=zorder, clip_on=False)
    return line


def _add_legend(figure: Figure, entries: Sequence[tuple[str, Artist]], row_count: int) -> None:
    """Add a legend below the axes. Labels are explicit because matplotlib omits implicit ones that start with `_`."""
    labels, handles = zip(*entries, strict=True)
    figure.legend(handles, labels, loc="lower center", ncols=math.ceil(len(entries) / row_count), borderaxespad=0)


def _compute_bin_edges(values: np.ndarray) -> np.ndarray:
    """Return equally spaced bin edges that exclude outliers. Small integer counts get one bin for each value."""
    lower_quantile, upper_quantile = np.quantile(values, _HISTOGRAM_RANGE_QUANTILES).tolist()
    if upper_quantile - lower_quantile < _HISTOGRAM_BIN_COUNT and np.array_equal(values, values.round()):
        return np.arange(round(lower_quantile), round(upper_quantile) + 2) - 0.5
    return np.linspace(*_ensure_nonempty_range(lower_quantile, upper_quantile), _HISTOGRAM_BIN_COUNT + 1)


def _ensure_nonempty_range(low: float, high: float) -> tuple[float, float]:
    """Return the range unchanged, or expanded to length 1 if it is a single value."""
    return (low - 0.5, high + 0.5) if high - low < _MIN_AXIS_SPAN else (low, high)


def _truncate_class_name(name: str) -> str:
    return name if len(name) <= _MAX_CLASS_NAME_LENGTH else f"{name[: _MAX_CLASS_NAME_LENGTH - 1]}…"
