"""The inputs and results of `measure_border` that are common to all measures."""

import csv
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fmlp_core import measure_border
from fmlp_core.border.measures import FEATURE_SETS, MEASURES, build_feature_matrix
from fmlp_core.synthetic import generate_lesion
from tests.core.border.shapes import LOBED_CURVE, draw_disc, draw_mask
from tests.core.border.unclipped import compute_unclipped_measures

pytestmark = pytest.mark.filterwarnings("error")

MEASURE_NAMES = [measure.name for measure in MEASURES]
MASK = draw_mask(LOBED_CURVE, 50, frame_size=(300, 200))


@pytest.mark.parametrize(
    "mask",
    [MASK > 0, MASK * 255, MASK * 255.0, MASK.astype(int), MASK * 0.6 + 0.2, np.asfortranarray(MASK), MASK.tolist()],
    ids=["bool", "0/255", "float 0/255", "int64", "soft", "column-major", "list"],
)
def test_mask_encoding_does_not_change_measures(mask):
    assert measure_border(mask) == measure_border(MASK)


def test_holes_and_smaller_components_are_ignored_without_modifying_the_input():
    mask = MASK.copy()
    mask[90:110, 140:160] = 0
    mask[:30, :30] = 1
    original_mask = mask.copy()
    measures = measure_border(mask)
    assert measures == measure_border(MASK)
    assert not measures.touches_frame
    np.testing.assert_array_equal(mask, original_mask)


@pytest.mark.parametrize(
    ("mask", "image", "message"),
    [
        (np.dstack([MASK] * 3), None, "2-D"),
        (np.zeros((0, 5)), None, "2-D"),
        ("mask.png", None, "2-D"),
        (MASK.astype(str), None, "booleans or numbers"),
        (np.where(MASK, np.nan, 0), None, "0 to 255"),
        (MASK * 20.0 - 10, None, "Threshold"),
        (MASK * 3, None, "label image"),
        (MASK, MASK, "RGB uint8"),
        (MASK, np.zeros((20, 20, 3)), "RGB uint8"),
    ],
)
def test_invalid_arguments_raise_value_error(mask, image, message):
    with pytest.raises(ValueError, match=message):
        measure_border(mask, image)


@pytest.mark.parametrize(
    ("mask", "expected_reason", "expected_names"),
    [
        (0 * MASK, "the mask is empty", []),
        (draw_disc(3), "the lesion is only a few pixels", ["area_fraction"]),
        (np.eye(200), "the lesion is only a few pixels", ["area_fraction"]),
    ],
)
def test_degenerate_mask_gives_nulls_and_a_reason(mask, expected_reason, expected_names):
    measures = measure_border(mask)
    assert list(measures) == MEASURE_NAMES
    assert [name for name in MEASURE_NAMES if measures[name] is not None] == expected_names
    assert measures.reason == expected_reason


@settings(max_examples=300)
@given(
    coarse_mask=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.sampled_from([255, 0])),
    size=st.tuples(st.integers(1, 400), st.integers(1, 400)),
    margin=st.sampled_from([0, 1, 20]),
    image=arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6), st.just(3))),
)
def test_random_inputs_give_floats_in_range_or_a_reason(coarse_mask, size, margin, image):
    mask = np.pad(cv2.resize(coarse_mask, size), margin)
    assume(not 2 <= mask.max() < 128)  # such a mask is rejected as a label image
    measures = measure_border(mask, image)
    for measure in MEASURES:
        value = measures[measure.name]
        assert value is None or (type(value) is float and measure.range[0] <= value <= measure.range[1])
    assert (measures.reason is not None) == (None in measures.values())
    is_finite = np.isfinite(build_feature_matrix(measures, MEASURE_NAMES))[0]
    assert is_finite.tolist() == [value is not None for value in measures.values()]


@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_clipped_measures_are_close_to_unclipped_measures(seed, irregular):
    image, mask = generate_lesion(seed, irregular)
    assert measure_border(mask, image) == pytest.approx(compute_unclipped_measures(mask, image), abs=0.01)


@pytest.mark.parametrize("measure", MEASURES, ids=MEASURE_NAMES)
def test_feature_transform_is_strictly_monotonic_and_preserves_nulls(measure):
    values = np.linspace(measure.range[0], min(measure.range[1], 10), 50)
    *features, null_feature = build_feature_matrix({measure.name: [*values, None]}, [measure.name])[:, 0]
    assert np.isfinite(features).all()
    assert np.isnan(null_feature)
    assert set(np.sign(np.diff(features))) in ({1}, {-1})


def test_feature_sets_contain_only_declared_measures():
    assert len(set(MEASURE_NAMES)) == len(MEASURE_NAMES)
    assert set(FEATURE_SETS["paper"]) < set(FEATURE_SETS["full"]) <= set(MEASURE_NAMES)


def test_importing_measures_loads_no_slow_library():
    code = "import sys, fmlp_core.border.measures; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"matplotlib", "pandas", "scipy", "skimage", "sklearn", "torch"} & set(modules)


def test_null_dimensions_are_rare_on_isic_2017(real_data_directory):
    directory = real_data_directory / "isic2017"
    rows = list(csv.DictReader((directory / "index.csv").read_text().splitlines()))[::7]
    fractal_dimensions = []
    for row in rows:
        split_directory = directory / row["split"]
        image = cv2.imread(str(split_directory / "images" / f"{row['isic_id']}.jpg"), cv2.IMREAD_COLOR_RGB)
        mask = cv2.imread(str(split_directory / "masks" / f"{row['isic_id']}_segmentation.png"), cv2.IMREAD_GRAYSCALE)
        size = (512, 512 * int(row["height"]) // int(row["width"]))
        fractal_dimensions.append(measure_border(cv2.resize(mask, size), image)["fractal_dimension"])
    assert fractal_dimensions.count(None) < 0.02 * len(rows)
