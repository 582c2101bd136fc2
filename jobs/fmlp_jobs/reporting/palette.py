"""The colors and line styles that the style sheets and the charts share.

The hues are adapted from Okabe and Ito's palette, which is distinguishable with color vision deficiency.
"""

from enum import StrEnum
from typing import NamedTuple


class Color(StrEnum):
    """A color of the palette. `templates/base.html` declares each as a CSS variable, such as `--muted-text`."""

    TEXT = "#18222d"
    MUTED_TEXT = "#586573"
    BORDER = "#dce1e6"
    PANEL = "#f4f6f8"
    IMAGE_BACKGROUND = "#232c36"
    AXIS = "#9aa5b1"
    GRID = "#e9edf0"
    LIGHT_GRAY = "#bcc5ce"
    BLUE = "#0072b2"
    ORANGE = "#c95400"
    GREEN = "#008565"
    PINK = "#b5568b"
    GOLD = "#b58500"
    SKY_BLUE = "#3fa3dc"


class SeriesStyle(NamedTuple):
    """The appearance of a data series. Series differ in dashes and marker too, so that they print in grayscale."""

    color: Color
    dashes: tuple[float, ...] = ()  # alternating dash and gap lengths in points; empty for a solid line
    marker: str = "o"


DEFAULT_STYLE = SeriesStyle(Color.BLUE)
# By class index. With two classes, the negative one is first.
CLASS_STYLES = (
    DEFAULT_STYLE,
    SeriesStyle(Color.ORANGE, dashes=(3, 1.5), marker="^"),
    SeriesStyle(Color.GREEN, dashes=(6, 2)),
    SeriesStyle(Color.PINK, dashes=(1.5, 1.5)),
    SeriesStyle(Color.TEXT),
    SeriesStyle(Color.GOLD, dashes=(6, 2, 1.5, 2)),
    SeriesStyle(Color.SKY_BLUE, dashes=(4, 3)),
)


def get_class_style(class_index: int) -> SeriesStyle:
    """Return the style of a class. When the colors repeat, they are paired with other dashes."""
    cycle_count, style_index = divmod(class_index, len(CLASS_STYLES))
    dashes = CLASS_STYLES[(style_index + cycle_count) % len(CLASS_STYLES)].dashes
    return CLASS_STYLES[style_index]._replace(dashes=dashes)
