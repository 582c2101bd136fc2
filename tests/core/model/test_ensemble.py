"""Prediction with a stored model, and its serialization."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from fmlp_core.border.measures import FEATURE_SETS, MEASURE_VERSION, build_feature_matrix, measure_border
from fmlp_core.fuzzy.networks import NetworkStack
from fmlp_core.fuzzy.scaling import Scaler
from fmlp_core.model.ensemble import CARD_FILE, WEIGHTS_FILE, Ensemble, Model, load_shipped_model
from fmlp_core.segmentation.embedding import decode_embeddings
from fmlp_core.synthetic import generate_lesion
from tests.support.feature_tables import generate_embeddings
from tests.support.paths import REPOSITORY_ROOT

SHIPPED_MODEL_DIRECTORY = REPOSITORY_ROOT / "fmlp_core/shipped/border"
FORMAT_1_MODEL_DIRECTORY = REPOSITORY_ROOT / "tests/stored/format-1/models/de2880e816e5"


@pytest.fixture(scope="module")
def columns():
    """Measures of 3,000 lesions within the shipped model's training range, of which a tenth are null."""
    rng = np.random.default_rng(0)
    return {
        name: np.where(rng.random(3000) < 0.1, np.nan, rng.choice(quantiles, 3000))
        for name, quantiles in load_shipped_model().card.quantiles.items()
    }


def create_constant_model(member_probabilities, threshold):
    """Return a model of `convexity` whose members output `member_probabilities` for any input."""
    layer = np.zeros((len(member_probabilities), 1, 2))
    layer[:, 0, 0] = logit(member_probabilities)
    ensemble = Ensemble(Scaler(np.zeros(1), np.ones(1)), (NetworkStack((layer,), exponent=1),))
    card = load_shipped_model().card.model_copy(
        update={"features": ["convexity"], "threshold": threshold, "interval_tail_count": 2}
    )
    return Model(ensemble, card)


@pytest.mark.parametrize(
    ("threshold", "is_positive", "is_uncertain"),
    [(0.025, True, False), (0.035, True, True), (0.21, False, True), (0.375, False, True), (0.385, False, False)],
)
def test_interval_excludes_two_members_at_each_end(threshold, is_positive, is_uncertain):
    member_probabilities = np.random.default_rng(0).permutation(np.arange(1, 41) / 100)
    scores = create_constant_model(member_probabilities, threshold).predict({"convexity": 0.9})
    assert (scores.lower[0], scores.probability[0], scores.upper[0]) == pytest.approx((0.03, 0.205, 0.38))
    assert (scores.is_positive[0], scores.is_uncertain[0]) == (is_positive, is_uncertain)


def test_interval_extends_to_mean_of_skewed_members():
    scores = create_constant_model([0.1] * 38 + [0.9] * 2, threshold=0.5).predict({"convexity": 0.9})
    assert (scores.lower[0], scores.upper[0]) == pytest.approx((0.1, 0.14))


def test_scores_match_forward_pass_of_stored_tensors(columns):
    model, tensors = load_shipped_model(), safetensors.numpy.load_file(SHIPPED_MODEL_DIRECTORY / WEIGHTS_FILE)
    inputs = build_feature_matrix(columns, model.features)
    z_scores = np.nan_to_num(np.clip((inputs - tensors["mean"]) / tensors["scale"], -5, 5))
    member_outputs = []
    for bound, exponent in (("lower", 2), ("upper", 0.5)):
        activations = z_scores.T
        for layer in (tensors[f"{bound}.{index}"] for index in range(3)):
            activations = expit(layer[:, :, 1:] @ activations + layer[:, :, :1]) ** exponent
        member_outputs.extend(activations[:, 0])
    sorted_outputs = np.sort(member_outputs, axis=0)

    scores = model.predict(columns)
    has_score = np.isnan(inputs).sum(axis=1) <= 4
    tail_count = model.card.interval_tail_count
    np.testing.assert_allclose(scores.probability[has_score], sorted_outputs.mean(axis=0)[has_score], atol=1e-5)
    np.testing.assert_allclose(scores.lower[has_score], sorted_outputs[tail_count, has_score], atol=1e-5)
    np.testing.assert_allclose(scores.upper[has_score], sorted_outputs[-1 - tail_count, has_score], atol=1e-5)


@given(st.integers(0, 2000), st.sampled_from([1, 2, 7, 17, 999]))
def test_scores_are_bitwise_independent_of_batch(columns, start, batch_size):
    model, rows = load_shipped_model(), slice(start, start + batch_size)
    batch_scores = model.predict({name: values[rows] for name, values in columns.items()})
    for batch_values, all_values in zip(batch_scores, model.predict(columns), strict=True):
        assert batch_values.tobytes() == all_values[rows].tobytes()


@pytest.mark.parametrize("batch_size", [1, 7])
def test_multiclass_scores_on_embeddings_are_bitwise_independent_of_batch(batch_size):
    rng = np.random.default_rng(0)
    layers = tuple(rng.normal(size=shape).astype(np.float32) / 4 for shape in ((40, 20, 257), (40, 9, 21)))
    ensemble = Ensemble(Scaler(np.zeros(256), np.ones(256)), (NetworkStack(layers, exponent=2),))
    card_fields = {"features": ["embedding"], "classes": tuple("abcdefghi"), "threshold": None}
    model = Model(ensemble, load_shipped_model().card.model_copy(update=card_fields))
    embeddings = generate_embeddings(np.zeros(300, int), effect_size=0)
    scores = model.predict({"embedding": embeddings})
    for batch_values, all_values in zip(
        model.predict({"embedding": embeddings[5 : 5 + batch_size]}), scores, strict=True
    ):
        assert batch_values.tobytes() == all_values[5 : 5 + batch_size].tobytes()

    activations = decode_embeddings(embeddings).T.astype(float)
    for layer in layers:
        activations = expit(layer[:, :, 1:] @ activations + layer[:, :, :1]) ** 2
    expected = (activations / activations.sum(axis=1, keepdims=True)).mean(axis=0).T
    np.testing.assert_allclose(scores.class_probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(("null_count", "has_score"), [(4, True), (5, False)])
def test_lesion_with_mostly_null_features_has_no_score(null_count, has_score):
    model = load_shipped_model()
    medians = {name: quantiles[10] for name, quantiles in model.card.quantiles.items()}
    scores = model.predict(medians | dict.fromkeys(model.features[:null_count]))
    assert [scores.has_score[0], *np.isfinite([scores.probability[0], scores.lower[0]])] == [has_score] * 3
    assert has_score or not (scores.is_positive[0] or scores.is_uncertain[0])


def test_shipped_model_uses_current_measures():
    card = load_shipped_model().card
    assert (card.features, card.measure_versions) == (list(FEATURE_SETS["full"]), [MEASURE_VERSION])


def test_shipped_model_ranks_synthetic_irregular_borders_higher():
    labels, probabilities = [False, True] * 10, []
    for seed, is_irregular in enumerate(labels):
        image, mask = generate_lesion(seed, is_irregular, size=(256, 192))
        probabilities.append(load_shipped_model().predict(measure_border(mask, image)).probability[0])
    assert roc_auc_score(labels, probabilities) > 0.9


def test_shipped_model_contains_no_image_id():
    contents = {path.name: path.read_bytes() for path in SHIPPED_MODEL_DIRECTORY.iterdir()}
    assert contents.keys() == {CARD_FILE, WEIGHTS_FILE, "README.md"}
    assert not any(b"ISIC_" in content for content in contents.values())


@pytest.mark.parametrize("directory", [SHIPPED_MODEL_DIRECTORY, FORMAT_1_MODEL_DIRECTORY], ids=["shipped", "format-1"])
def test_stored_model_round_trips_byte_for_byte(directory):
    model = Model.from_files(lambda name: (directory / name).read_bytes())
    assert model.to_files() == {name: (directory / name).read_bytes() for name in (WEIGHTS_FILE, CARD_FILE)}
    assert model.card.render_markdown() == (directory / "README.md").read_text()


@pytest.mark.parametrize("name", [WEIGHTS_FILE, CARD_FILE])
def test_from_files_rejects_truncated_file(name):
    contents = load_shipped_model().to_files()
    with pytest.raises(ValueError, match="damaged"):
        Model.from_files((contents | {name: contents[name][:-9]}).get)


@pytest.mark.parametrize(
    ("card_changes", "expected_message"),
    [
        ({"format": 99, "auc": "a later schema"}, "format 99.*upgrade"),
        ({"features": ["unknown_measure"]}, "does not measure unknown_measure"),
        ({"features": ["convexity"]}, "lists 1 features, but weights.safetensors has 8"),
        ({"threshold": None}, "damaged .model.json has no valid threshold"),
    ],
)
def test_from_files_rejects_invalid_card(card_changes, expected_message):
    contents = load_shipped_model().to_files()
    contents[CARD_FILE] = json.dumps(json.loads(contents[CARD_FILE]) | card_changes).encode()
    with pytest.raises(ValueError, match=expected_message):
        Model.from_files(contents.get)


def test_prediction_imports_neither_torch_nor_scikit_learn():
    script = (
        "import sys; from fmlp_core.model.ensemble import load_shipped_model; model = load_shipped_model();"
        "model.predict(dict.fromkeys(model.features)); print({'torch', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
