"""The matplotlib settings and the layout that all charts share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fmlp_jobs.reporting.palette import Color

POINTS_PER_INCH = 72

_RC_PARAMS: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": Color.AXIS,
    "axes.formatter.limits": (-9, 9),
    "axes.formatter.useoffset": False,
    "axes.labelcolor": Color.MUTED_TEXT,
    "axes.labelpad": 7,
    "axes.linewidth": 1,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "DejaVu Sans",  # bundled with matplotlib, so the layout does not depend on installed fonts
    "font.size": 11.5,
    "grid.color": Color.GRID,
    "grid.linewidth": 1,
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.8,
    "lines.scale_dashes": False,
    "pdf.fonttype": 42,  # TrueType; many journals reject the default, Type 3
    "svg.fonttype": "none",  # write text as text, not as glyph outlines
    "text.color": Color.TEXT,
    "text.parse_math": False,  # `$` in a class name is not a formula
    "xtick.color": Color.AXIS,
    "xtick.labelcolor": Color.MUTED_TEXT,
    "ytick.labelcolor": Color.MUTED_TEXT,
    "ytick.left": False,
}
_RC_PARAMS_LOCK = threading.RLock()


class Margins(NamedTuple):
    """The distances from the edges of a figure to its axes, in points."""

    left: float = 54
    top: float = 8
    right: float = 16
    bottom: float = 42


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Apply the chart settings, ignoring the user's matplotlibrc, and restore the previous settings on exit.

    Both creating and saving a figure require it. It can also be used as a decorator.
    """
    with _RC_PARAMS_LOCK, matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_RC_PARAMS)
        yield


def create_figure(title: str, width: float, height: float, margins: Margins) -> tuple[Figure, Axes]:
    """Create a figure with one axes.

    The margins are fixed because a layout engine would draw each figure twice.

    Args:
        title: The figure's label. It is not drawn: pages show it as the caption and as the accessible name.
        width: Width in points, which are the user units of the SVG output.
        height: Height in points.
        margins: Space around the axes for tick labels, axis labels and a legend.
    """
    figure = Figure(figsize=(width / POINTS_PER_INCH, height / POINTS_PER_INCH), dpi=POINTS_PER_INCH)
    figure.set_label(title)
    axes_width, axes_height = width - margins.left - margins.right, height - margins.top - margins.bottom
    axes = figure.add_axes((margins.left / width, margins.bottom / height, axes_width / width, axes_height / height))
    return figure, axes
