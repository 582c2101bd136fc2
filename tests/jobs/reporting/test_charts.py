import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from fmlp_core.evaluation.summary import BoxStatistics, CalibrationBin, RocCurve
from fmlp_core.model.card import DecisionSurface
from fmlp_jobs.reporting.chart_style import use_chart_style
from fmlp_jobs.reporting.charts import (
    plot_boxes,
    plot_calibration,
    plot_decision_surface,
    plot_histogram,
    plot_roc_curves,
)
from fmlp_jobs.reporting.class_groups import ClassGroup
from fmlp_jobs.reporting.palette import CLASS_STYLES
from fmlp_jobs.reporting.svg import render_svg

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROC_CURVE = RocCurve(fpr=[0, 0.2, 1], tpr=[0, 0.7, 1])
SURFACE = DecisionSurface(fractal_dimension=[1, 1.2], convexity=[0.8, 1], p=[[0.6, 1], [0, 0.4]])
MEASURES = {"fractal_dimension": np.array([1.05, 1.1, 9]), "convexity": np.array([0.95, 0.85, 0.9])}


def create_groups(class_indices, names=("regular", "irregular")):
    return [ClassGroup(name, CLASS_STYLES[index], np.equal(class_indices, index)) for index, name in enumerate(names)]


def get_svg_texts(figure):
    """Return the content of each `<text>` element. Parsing fails unless the markup is well formed."""
    return [element.text for element in ElementTree.fromstring(render_svg(figure).markup).findall(".//text")]


@pytest.mark.parametrize("class_name", ["$5 to $10", r"$\frac{$", "_private", "a_b^c", '<g id="x">&', "不規則"])
def test_class_names_are_rendered_literally(class_name):
    box = BoxStatistics(whislo=0, q1=1, med=2, q3=3, whishi=4)
    groups = create_groups([0, 1, 1], names=("other", class_name))
    calibration = {"model": [CalibrationBin(p=0.5, observed=0.4, count=9)]}

    assert class_name in get_svg_texts(plot_decision_surface(SURFACE, MEASURES, groups))
    assert class_name in get_svg_texts(plot_boxes("convexity", {"other": box, class_name: box}))
    assert f"Fraction labelled {class_name}" in get_svg_texts(plot_calibration("title", calibration, class_name))


def test_svg_has_escaped_accessible_title_and_no_style_sheet():
    root = ElementTree.fromstring(render_svg(plot_roc_curves("a <b> & c", {"model": ROC_CURVE})).markup)
    assert (root.get("role"), root[0].tag, root[0].text) == ("img", "title", "a <b> & c")
    assert root.find(".//style") is None


def test_roc_legend_combines_baselines():
    curves = dict.fromkeys(["Random forest", "MLP", "Decision tree", "F-MLP lower"], ROC_CURVE)
    (legend,) = plot_roc_curves("title", curves).legends
    assert [text.get_text() for text in legend.get_texts()] == ["F-MLP lower", "MLP", "Other models"]


def test_histogram_of_counts_has_one_bin_per_value_and_is_normalized_per_class():
    values = np.array([1, 1, 1, 2, np.nan, 3, 3])
    (axes,) = plot_histogram("title", values, create_groups([0, 0, 0, 0, 0, 1, 1])).axes
    negative_histogram, positive_histogram = (patch.get_data() for patch in axes.patches)
    assert negative_histogram.edges.tolist() == [0.5, 1.5, 2.5, 3.5]
    assert (negative_histogram.values.tolist(), positive_histogram.values.tolist()) == ([0.75, 0.25, 0], [0, 0, 1])


def test_histogram_counts_outlier_in_last_bin():
    values = np.append(np.linspace(0, 1, 999), 1e6)
    (patch,) = plot_histogram("title", values, create_groups(np.zeros(1000))).axes[0].patches
    assert patch.get_data().edges[-1] <= 1
    assert patch.get_data().values.sum() == pytest.approx(1)


def test_histogram_without_values_is_none():
    assert plot_histogram("title", np.array([np.nan, np.nan]), create_groups([0, 1])) is None


def test_decision_surface_draws_boundary_at_half_probability_and_omits_points_outside_grid():
    axes = plot_decision_surface(SURFACE, MEASURES, create_groups([0, 1, 1])).axes[0]
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[1.05, 0.95]], [[1.1, 0.85]]]
    x, y = axes.collections[-1].get_paths()[0].vertices.T
    np.testing.assert_allclose(0.6 + 2 * (x - 1) - 3 * (y - 0.8), [0.5, 0.5])  # the plane through SURFACE.p


def test_constant_inputs_are_plotted():
    surface = DecisionSurface(fractal_dimension=[1, 1], convexity=[0.9, 0.9], p=[[0.3, 0.3], [0.3, 0.3]])
    assert "Convexity" in get_svg_texts(plot_decision_surface(surface, MEASURES, create_groups([0, 1, 1])))
    assert "0.5" in get_svg_texts(plot_histogram("title", np.array([0.4, 0.4]), create_groups([0, 1])))


def test_charts_neither_use_nor_change_host_settings():
    host_settings = {"text.usetex": True, "axes.facecolor": "#123456", "svg.fonttype": "path"}
    with matplotlib.rc_context(host_settings):
        expected_settings = dict.copy(matplotlib.rcParams)
        markup = render_svg(plot_roc_curves("title", {"model": ROC_CURVE})).markup
        assert dict.copy(matplotlib.rcParams) == expected_settings
    assert "#123456" not in markup
    assert ">False positive rate</text>" in markup


@pytest.mark.parametrize(("file_format", "signature"), [("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figure_saves_in_other_formats(file_format, signature):
    figure = plot_decision_surface(SURFACE, MEASURES, create_groups([0, 1, 1], names=(r"$\frac{$", "other")))
    file = io.BytesIO()
    with use_chart_style():
        figure.savefig(file, format=file_format)
    assert file.getvalue().startswith(signature)
