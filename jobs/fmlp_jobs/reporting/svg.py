"""Convert matplotlib figures to inline SVG elements."""

import io
import re
import warnings

from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from fmlp_jobs.reporting.chart_style import POINTS_PER_INCH, use_chart_style
from fmlp_jobs.reporting.page import SvgChart

# Neither pattern can match inside a label, where matplotlib escapes `<`.
# The preamble includes a style rule for `*`, which would apply to the whole page.
_DOCUMENT_BODY = re.compile(r"</style>\s*</defs>(.*)</svg>", re.DOTALL)
# Group ids such as `axes_1` repeat in every figure, and nothing refers to them.
_GROUP_WITH_ID = re.compile(r'<g id="[^"]*"')
_SVG_ELEMENT = Markup(
    '<svg class="chart" viewBox="0 0 {width:g} {height:g}" role="img" xmlns:xlink="http://www.w3.org/1999/xlink">'
    "<title>{title}</title>{body}</svg>"
)


@use_chart_style()
def render_svg(figure: Figure) -> SvgChart:
    """Return `figure` as an `<svg>` element that scales with its container and has the figure's label as its title."""
    document = io.StringIO()
    with warnings.catch_warnings():
        # The browser draws the text in its own fonts, so matplotlib's font need not cover a class name's script.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from font|Matplotlib currently does not support")
        FigureCanvasSVG(figure).print_svg(document)
    (body,) = _DOCUMENT_BODY.findall(document.getvalue())
    width, height = figure.get_size_inches() * POINTS_PER_INCH
    title = str(figure.get_label())
    markup = _SVG_ELEMENT.format(width=width, height=height, title=title, body=Markup(_GROUP_WITH_ID.sub("<g", body)))
    return SvgChart(title=title, markup=markup)
