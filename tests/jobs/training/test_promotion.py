"""Which trained model becomes current, and `fmlp promote`."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fmlp_jobs
from fmlp_jobs.commands.predict import predict
from fmlp_jobs.commands.train import train
from fmlp_jobs.config import PredictConfig, TrainConfig
from fmlp_jobs.runtime.context import open_run
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from tests.support.fast_training import skip_comparison
from tests.support.feature_tables import generate_feature_rows, write_border_labels, write_features

pytestmark = pytest.mark.usefixtures("without_comparison")

LESION_COUNT = 240
FIRST_LABEL_COUNT = 160


def run_training(output_directory, label_count, **options):
    label_file = write_border_labels(output_directory / "labels.csv", label_count)
    return fmlp_jobs.train(output_directory, label_file, seeds=2, **options)["train"]


def get_current_version(output_directory):
    return Target(resolve_location(str(output_directory))).read_current_version()


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("trained")
    write_features(output_directory, generate_feature_rows(LESION_COUNT))
    with skip_comparison():
        assert run_training(output_directory, FIRST_LABEL_COUNT)["promoted"]
    return output_directory


@pytest.fixture
def output_directory(trained_directory, tmp_path):
    """A directory whose current model was trained on the first `FIRST_LABEL_COUNT` lesions."""
    return shutil.copytree(trained_directory, tmp_path / "out")


def test_model_from_fewer_labels_is_not_promoted_and_earlier_labels_are_retained(output_directory):
    first_version = get_current_version(output_directory)
    result = run_training(output_directory, 40)
    assert result["auc"]["low"] > 0.5
    assert not result["promoted"]
    assert "40 labels against the current model's 160" in result["reason"]
    assert "on 160 lesions" in result["reason"]
    assert get_current_version(output_directory) == first_version
    for directory, expected_count in (
        ("reports", 160),
        (f"models/{first_version}", 160),
        (f"models/{result['version']}", 40),
    ):
        assert pd.read_parquet(output_directory / directory / "labels.parquet").uri.nunique() == expected_count


def test_model_with_lower_auc_is_not_promoted(output_directory):
    result = run_training(output_directory, LESION_COUNT, features="convexity")
    assert result["promoted"]
    noisy_convexity = generate_feature_rows(LESION_COUNT)["convexity"].to_numpy()
    noisy_convexity = noisy_convexity + np.random.default_rng(1).normal(0, 0.15, LESION_COUNT)
    metadata = pd.DataFrame({"image_id": [f"lesion_{index}" for index in range(LESION_COUNT)], "x": noisy_convexity})
    metadata.to_csv(output_directory / "metadata.csv", index=False)
    worse_result = run_training(
        output_directory, LESION_COUNT - 2, features="x", metadata=output_directory / "metadata.csv"
    )
    assert worse_result["reason"].startswith("It is worse than the current model")
    assert get_current_version(output_directory) == result["version"]


def test_same_labels_on_new_features_are_promoted_despite_lower_auc(output_directory):
    write_features(output_directory, generate_feature_rows(LESION_COUNT, effect_size=1.2, segmenter="new"))
    result = run_training(output_directory, FIRST_LABEL_COUNT)
    assert result["auc"]["mean"] < 0.85
    assert result["promoted"]


def test_rollback_persists_until_a_better_model_is_trained(output_directory):
    first_version = get_current_version(output_directory)
    second_version = run_training(output_directory, 200)["version"]
    assert get_current_version(output_directory) == second_version
    result = fmlp_jobs.promote(output_directory, first_version)["promote"]
    assert result == {"target": None, "version": first_version, "previous": second_version}

    repeated_result = run_training(output_directory, 200)
    assert (repeated_result["skipped"], repeated_result["promoted"]) == (True, False)
    for label_count, options in ((200, {"by": "label"}), (202, {})):
        retrained_result = run_training(output_directory, label_count, **options)
        assert (retrained_result["skipped"], retrained_result["promoted"]) == (False, False)
        assert "fmlp promote" in retrained_result["reason"]
    assert fmlp_jobs.predict(output_directory)["predict"]["model"] == first_version

    write_features(output_directory, generate_feature_rows(LESION_COUNT, effect_size=8))
    assert run_training(output_directory, LESION_COUNT)["promoted"]


def test_promote_accepts_the_shipped_model_and_rejects_an_unknown_version(output_directory):
    version = get_current_version(output_directory)
    with pytest.raises(fmlp_jobs.UsageError, match=f"no model absent. Its versions are: {version}, shipped"):
        fmlp_jobs.promote(output_directory, "absent")
    fmlp_jobs.promote(output_directory, "shipped")
    assert not run_training(output_directory, FIRST_LABEL_COUNT)["promoted"]
    assert get_current_version(output_directory) is None


def test_model_with_chance_level_auc_is_not_promoted(output_directory, caplog):
    first_version = get_current_version(output_directory)
    write_features(output_directory, generate_feature_rows(LESION_COUNT, effect_size=0))
    unpromoted_result = run_training(output_directory, 40)
    assert unpromoted_result["auc"]["low"] <= 0.5
    assert "no better than chance" in unpromoted_result["reason"]
    assert f"Model {unpromoted_result['version']} is saved but not promoted" in caplog.text
    assert fmlp_jobs.predict(output_directory)["predict"]["model"] == first_version
    repeated_result = run_training(output_directory, 40)
    assert (repeated_result["skipped"], repeated_result["promoted"]) == (True, False)


def test_prediction_is_skipped_when_the_first_model_of_a_target_is_not_promoted(tmp_path):
    label_file = write_border_labels(tmp_path / "labels.csv", 40)
    write_features(tmp_path, generate_feature_rows(40, effect_size=0))
    config = TrainConfig(out=tmp_path, labels=label_file, target="rater", seeds=2)
    with open_run(config) as run:
        training_result = train(config, run)
        assert predict(PredictConfig(out=tmp_path), run, training_result) is None
    assert not list(tmp_path.rglob("predictions"))
    with pytest.raises(fmlp_jobs.UsageError, match="rater has no current model"):
        fmlp_jobs.predict(tmp_path, target="rater")


def train_diagnosis(output_directory, label_count, diagnoses, **options):
    """Train on the first `label_count` lesions, whose labels cycle through `diagnoses`."""
    image_ids = [f"lesion_{index}" for index in range(label_count)]
    label_file = output_directory / "diagnoses.csv"
    pd.DataFrame({"image_id": image_ids, "dx": np.resize(diagnoses, label_count)}).to_csv(label_file, index=False)
    options = {"label_column": "dx", "features": "paper", "seeds": 2} | options
    return fmlp_jobs.train(output_directory, label_file, **options)["train"]


@pytest.mark.parametrize(
    ("first_options", "second_options", "expected_evidence"),
    [
        ({"positive": "mel"}, {"positive": "mel"}, "on 160 lesions"),
        ({"multiclass": True}, {"positive": "mel"}, "no labels on which"),
    ],
)
def test_few_labels_that_lack_a_class_do_not_replace_the_model(
    output_directory, first_options, second_options, expected_evidence
):
    assert train_diagnosis(output_directory, 160, ["nv", "mel", "bkl", "mel"], **first_options)["promoted"]
    result = train_diagnosis(output_directory, 40, ["nv", "mel"], **second_options)
    assert result["auc"]["low"] > 0.5
    assert "40 labels against the current model's 160" in result["reason"]
    assert expected_evidence in result["reason"]


def test_model_of_other_classes_is_promoted_unless_current_model_was_promoted_manually(output_directory):
    diagnoses = ["nv", "mel", "bkl", "mel"]
    first_version = train_diagnosis(output_directory, 160, diagnoses, positive="mel")["version"]
    assert train_diagnosis(output_directory, 160, diagnoses, multiclass=True)["promoted"]
    fmlp_jobs.promote(output_directory, first_version)
    assert "fmlp promote" in train_diagnosis(output_directory, 162, diagnoses, multiclass=True)["reason"]


def test_same_labels_on_new_features_are_promoted_at_chance_level_with_a_warning(output_directory, caplog):
    write_features(output_directory, generate_feature_rows(LESION_COUNT, effect_size=0, segmenter="new"))
    result = run_training(output_directory, FIRST_LABEL_COUNT)
    assert result["auc"]["low"] <= 0.5
    assert result["promoted"]
    assert "no better than chance" in caplog.text
