"""The figure of one analyzed image."""

import io
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from PIL import Image

from fmlp_core.visualization.analysis_figure import LesionAnnotations, ScoreAnnotation, render_analysis_figure
from tests.core.border.shapes import FRAME_SIZE, LOBED_CURVE, draw_mask, render_image

MASK = draw_mask(LOBED_CURVE, 110, frame_size=FRAME_SIZE)
SCORE = ScoreAnnotation(
    label="irregular", name="p_irregular", probability=0.8, interval=(0.6, 0.9), threshold=0.5, is_uncertain=False
)
LESION = LesionAnnotations(
    mask=MASK,
    measures={"convexity": 0.9, "solidity": 0.8, "b_score": None},
    flag_names=[],
    score=SCORE,
)
HULL_RGB = (86, 180, 233)


def render_figure(lesion=LESION):
    """Return the figure as an RGB array."""
    data = render_analysis_figure(render_image(MASK), *FRAME_SIZE, lesion)
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def crop_panels(figure):
    """Return the interiors of the four image panels."""
    return [column[50:230, 30:-30] for column in np.array_split(figure, 4, axis=1)]


@pytest.fixture(scope="module")
def figure():
    return render_figure()


def test_panels_show_image_mask_border_and_hull(figure):
    image_panel, mask_panel, border_panel, hull_panel = crop_panels(figure)
    assert tuple(np.median(image_panel, axis=(0, 1))) == (220, 190, 180)
    mask_pixel_count, border_pixel_count = (
        np.count_nonzero(panel.min(axis=2) > 100) for panel in (mask_panel, border_panel)
    )
    assert 0 < border_pixel_count < mask_pixel_count / 5
    assert (hull_panel == HULL_RGB).all(axis=2).sum() > mask_pixel_count / 10


@pytest.mark.parametrize(
    "changes",
    [
        {"measures": {**LESION.measures, "solidity": 0.7}},
        {"flag_names": ["tiny"]},
        {"score": replace(SCORE, interval=(0.55, 0.9))},
        {"score": replace(SCORE, threshold=None)},
        {"score": replace(SCORE, is_uncertain=True)},
        {"score": None},
    ],
    ids=["measures", "flags", "interval", "threshold", "uncertain", "no score"],
)
def test_figure_depends_on_each_annotation(figure, changes):
    assert not np.array_equal(render_figure(replace(LESION, **changes)), figure)


def test_unmeasurable_outline_leaves_border_and_hull_panels_blank():
    *_, border_panel, hull_panel = crop_panels(render_figure(replace(LESION, mask=np.ones_like(MASK))))
    assert (border_panel == 255).all()
    assert (hull_panel == 255).all()


def test_caller_style_is_ignored_and_preserved(figure):
    with matplotlib.rc_context({"figure.facecolor": "black", "font.size": 30, "savefig.bbox": "tight"}):
        np.testing.assert_array_equal(render_figure(), figure)
        assert matplotlib.rcParams["font.size"] == 30
