"""Golden values that guard `MEASURE_VERSION`.

Stored rows are measured again only when `MEASURE_VERSION` changes. If a measure is added or changed on purpose,
increment it, and update the version and the values in golden_measures.json.
"""

import json
from pathlib import Path

import pytest

from fmlp_core import measure_border
from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_core.synthetic import generate_lesion

GOLDEN_VALUES = json.loads(Path(__file__).with_name("golden_measures.json").read_text())
SHAPE_TOLERANCE = 1e-6
PIGMENT_TOLERANCE = 1e-3  # OpenCV's SIMD kernels may round a pixel differently on another processor


def test_golden_values_have_current_measure_version():
    assert GOLDEN_VALUES["measure_version"] == MEASURE_VERSION


@pytest.mark.parametrize("case", GOLDEN_VALUES["cases"], ids=lambda case: case["name"])
def test_measures_match_golden_values(case):
    image, mask = generate_lesion(case["seed"], case["irregular"], tuple(case["size"]))
    measures = measure_border(mask[:, : case["crop_width"]], image[:, : case["crop_width"]])
    assert list(measures) == list(case["measures"])
    assert measures.touches_frame == case["touches_frame"]
    for name, expected in case["measures"].items():
        is_image_measure = name.startswith(("pigment_", "cutoff_", "color_", "asymmetry_"))
        tolerance = PIGMENT_TOLERANCE * max(1, expected or 0) if is_image_measure else SHAPE_TOLERANCE
        assert measures[name] == pytest.approx(expected, abs=tolerance), name
