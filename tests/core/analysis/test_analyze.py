"""`analyze` on files and arrays."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from fmlp_core import analyze, measure_border
from fmlp_core.fuzzy.networks import NetworkStack
from fmlp_core.fuzzy.scaling import Scaler
from fmlp_core.model.ensemble import Ensemble, Model, load_shipped_model
from fmlp_core.model.inputs import count_inputs
from fmlp_core.segmentation.weights import read_shipped_weights
from tests.support.archive import encode_image, get_generated_lesion
from tests.support.margins import MARGINS

IMAGE, REFERENCE_MASK = get_generated_lesion(9)
MIN_JACCARD = 0.85


@pytest.fixture(scope="module")
def analysis():
    return analyze(IMAGE)


def test_file_and_array_inputs_give_equal_results(analysis, tmp_path):
    path = tmp_path / "lesion.png"
    path.write_bytes(encode_image(IMAGE, "PNG"))
    for image in (path, str(path), path.read_bytes(), IMAGE / 255, Image.fromarray(IMAGE)):
        result = analyze(image)
        assert (result.measures, result.p_irregular) == (analysis.measures, analysis.p_irregular)


def test_mask_overlaps_reference_and_flipped_mask_does_not(analysis):
    assert jaccard_score(REFERENCE_MASK.ravel(), analysis.mask.ravel()) > MIN_JACCARD
    for axis in (0, 1):
        assert jaccard_score(REFERENCE_MASK.ravel(), np.flip(analysis.mask, axis).ravel()) < MIN_JACCARD


def test_prediction_equals_shipped_model_prediction(analysis):
    model = load_shipped_model()
    scores = model.predict(analysis.measures)
    actual = (analysis.p_lower, analysis.p_irregular, analysis.p_upper)
    assert actual == (scores.lower[0], scores.probability[0], scores.upper[0])
    assert analysis.model == model.version


def test_labels_match_generated_classes(analysis):
    assert analysis.label == "irregular"
    assert analyze(get_generated_lesion(0)[0]).label == "regular"


@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize("turn_count", range(4))
def test_mask_embedding_and_score_are_invariant_to_flips_and_rotations(analysis, turn_count, is_flipped):
    def transform_array(array):
        return np.rot90(array[::-1] if is_flipped else array, turn_count)

    result = analyze(transform_array(IMAGE))
    assert np.mean(result.mask != transform_array(analysis.mask)) < 0.001
    assert result.p_irregular == pytest.approx(analysis.p_irregular, abs=0.02)
    assert result.embedding == analysis.embedding


@pytest.mark.parametrize("name", MARGINS)
def test_margin_changes_only_size_position_and_area_fraction(analysis, name):
    image, (left, top) = MARGINS[name](IMAGE)
    result = analyze(image)
    assert (result.height, result.width) == result.mask.shape == image.shape[:2]
    assert (result.p_irregular, result.embedding) == (analysis.p_irregular, analysis.embedding)
    expected_fraction = analysis.measures["area_fraction"] * IMAGE.size / image.size
    assert result.measures == pytest.approx({**analysis.measures, "area_fraction": expected_fraction})
    assert np.sum(result.mask[top:, left:][:240, :320] != analysis.mask) < 0.04 * analysis.mask.sum()


def test_given_mask_is_measured_in_pixels_of_the_image(analysis, tmp_path):
    path = tmp_path / "mask.png"
    path.write_bytes(encode_image(REFERENCE_MASK * 255, "PNG"))
    expected = measure_border(REFERENCE_MASK, IMAGE)
    for mask in (path, path.read_bytes(), REFERENCE_MASK > 0, REFERENCE_MASK.repeat(3, 0).repeat(3, 1)):
        result = analyze(IMAGE, mask)
        assert (result.mask_quality, result.embedding) == (None, analysis.embedding)
        for name in ("solidity", "area_fraction", "diameter_px"):
            assert result.measures[name] == pytest.approx(expected[name], rel=0.01), name
    assert analyze(IMAGE, 0 * REFERENCE_MASK).status == "no_lesion"
    with pytest.raises(ValueError, match="sideways"):
        analyze(IMAGE, REFERENCE_MASK.T)


def test_lesion_with_mostly_null_inputs_has_no_score():
    result = analyze(IMAGE, np.ones_like(REFERENCE_MASK))
    assert (result.status, result.p_irregular, result.label, result.uncertain) == ("ok", None, None, None)
    assert Image.open(io.BytesIO(result.to_png())).format == "PNG"


def test_model_directory_and_segmenter_file_are_used(analysis, tmp_path):
    shipped_model = load_shipped_model()
    card = shipped_model.card.model_copy(update={"version": "mine", "target": "malignant", "threshold": 1.0})
    for name, content in replace(shipped_model, card=card).to_files().items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "segmenter.safetensors").write_bytes(read_shipped_weights())
    result = analyze(IMAGE, model=tmp_path, segmenter=tmp_path / "segmenter.safetensors")
    assert (result.model, result.label, result.encoder) == ("mine", "regular", analysis.encoder)
    assert (result.p_positive, result.p_irregular) == (analysis.p_irregular, None)
    with pytest.raises(ValueError, match="Cannot load `segmenter`"):
        analyze(IMAGE, segmenter=tmp_path / "model.json")
    with pytest.raises(ValueError, match=r"directory with a model\.json"):
        analyze(IMAGE, model=tmp_path / "absent")


def test_multiclass_embedding_model_scores_each_class_and_requires_its_encoder(analysis):
    input_count = count_inputs(["embedding"])
    layer = np.zeros((10, 3, input_count + 1))
    layer[:, 1, 0] = 2  # the bias of the second class
    ensemble = Ensemble(Scaler(np.zeros(input_count), np.ones(input_count)), (NetworkStack((layer,), exponent=1),))
    card_fields = {
        "features": ["embedding"],
        "classes": ("a", "b", "c"),
        "threshold": None,
        "encoder": analysis.encoder,
    }
    card = load_shipped_model().card.model_copy(update=card_fields)
    result = analyze(IMAGE, model=Model(ensemble, card))
    assert (result.label, list(result.scores)) == ("b", ["p_a", "p_b", "p_c"])
    assert result.scores["p_b"] > result.scores["p_a"] == result.scores["p_c"]
    for update, message in (({"encoder": "other"}, "segmenter other"), ({"metadata_columns": ["age"]}, "columns age")):
        with pytest.raises(ValueError, match=message):
            analyze(IMAGE, model=Model(ensemble, card.model_copy(update=update)))


def test_uniform_image_has_no_lesion():
    result = analyze(np.full((200, 300, 3), 190, np.uint8))
    assert (result.status, result.p_irregular, set(result.measures.values())) == ("no_lesion", None, {None})
    np.testing.assert_array_equal(result.mask, np.zeros((200, 300)))
    assert Image.open(io.BytesIO(result.to_png())).format == "PNG"


def test_notebook_representation_is_the_figure(analysis):
    assert analysis._repr_png_() == analysis.to_png()
    assert Image.open(io.BytesIO(analysis.to_png())).format == "PNG"


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((64, 64), np.uint8), "height × width × 3"),
        (np.zeros((3, 64, 64), np.uint8), "channels last"),
        (np.full((64, 64, 3), 200.0), "floats from 0 to 1"),
        (np.zeros((4, 64, 3), np.uint8), "16 pixels"),
        (__file__, r"^not an image: .*test_analyze\.py"),
    ],
)
def test_invalid_image_raises_value_error(image, message):
    with pytest.raises(ValueError, match=message):
        analyze(image)
