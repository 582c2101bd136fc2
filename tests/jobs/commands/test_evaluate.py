"""`fmlp evaluate`, and the `in_training_set` column, which must exclude the same lesions."""

import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import fmlp_jobs
from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.synthetic import generate_lesion
from tests.support.fast_training import skip_comparison
from tests.support.feature_tables import generate_feature_rows, write_border_labels, write_features

LESION_COUNT, TRAINING_COUNT = 200, 80
INDICES = np.arange(LESION_COUNT)
IS_MALIGNANT = INDICES % 2 == 1
SAME_PATIENT_INDEX, SAME_FILE_INDEX, FLIPPED_COPY_INDEX = 100, 102, 104
IS_IN_TRAINING_SET = (INDICES < TRAINING_COUNT) | np.isin(
    INDICES, (SAME_PATIENT_INDEX, SAME_FILE_INDEX, FLIPPED_COPY_INDEX)
)
LABELS = pd.DataFrame(
    {
        "image_id": [f"lesion_{index}" for index in INDICES],
        "dx": np.array(["nv", "mel", "bkl", "bcc"])[INDICES % 4],
        "patient_id": np.where(INDICES == SAME_PATIENT_INDEX, 0, INDICES),
        "clinic": np.where(INDICES < 140, "north", "south"),
    }
)


def generate_rows():
    image, _ = generate_lesion(0, irregular=True, size=(256, 256))
    perceptual_hashes, content_hashes = [None] * LESION_COUNT, [str(index) for index in INDICES]
    perceptual_hashes[4] = compute_perceptual_hash(image, 1)
    perceptual_hashes[FLIPPED_COPY_INDEX] = compute_perceptual_hash(np.ascontiguousarray(image[::-1]), 1)
    content_hashes[SAME_FILE_INDEX] = "2"
    return generate_feature_rows(LESION_COUNT, content_hash=content_hashes, perceptual_hash=perceptual_hashes)


def write_labels(directory, labels):
    labels.to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    write_features(directory, generate_rows(), rows_per_part=50)
    label_file = write_labels(directory, LABELS.assign(dx=LABELS.dx.where(INDICES < TRAINING_COUNT)))
    with skip_comparison():
        fmlp_jobs.train(directory, label_file, label_column="dx", positive=["mel", "bcc"], features="paper", seeds=2)
    return directory


@pytest.fixture
def output_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "out")


def test_metrics_equal_those_of_the_predictions_outside_the_training_set(output_directory):
    fmlp_jobs.predict(output_directory, target="dx")
    predictions = pd.read_parquet(output_directory / "targets/dx/predictions")
    assert predictions.in_training_set.tolist() == IS_IN_TRAINING_SET.tolist()

    model_files = sorted((output_directory / "targets/dx/models").rglob("*"))
    result = fmlp_jobs.evaluate(output_directory, write_labels(output_directory, LABELS), target="dx", by="clinic")
    result, test_predictions, is_positive = (
        result["evaluate"],
        predictions[~IS_IN_TRAINING_SET],
        IS_MALIGNANT[~IS_IN_TRAINING_SET],
    )
    assert (result["row_count"], result["in_training_set"]) == (len(test_predictions), IS_IN_TRAINING_SET.sum())
    assert result["auc"]["mean"] == pytest.approx(roc_auc_score(is_positive, test_predictions.p_positive))
    is_predicted_positive = test_predictions.label == test_predictions.label[test_predictions.p_positive.idxmax()]
    assert result["balanced_accuracy"]["mean"] == pytest.approx(
        balanced_accuracy_score(is_positive, is_predicted_positive)
    )
    south_subgroup = result["subgroups"][1]
    assert south_subgroup["auc"]["mean"] == pytest.approx(
        roc_auc_score(IS_MALIGNANT[140:], predictions.p_positive[140:])
    )
    assert sorted((output_directory / "targets/dx/models").rglob("*")) == model_files


def test_model_of_another_directory_recognizes_renamed_training_images(trained_directory, tmp_path):
    rows = generate_rows()
    renamed_uris = [f"/elsewhere/{image_id}.jpg" for image_id in rows["image_id"].to_pylist()]
    write_features(tmp_path, rows.set_column(rows.column_names.index("uri"), "uri", [renamed_uris]))
    (model_directory,) = (path.parent for path in trained_directory.rglob("model.json"))
    label_file = write_labels(tmp_path, LABELS.drop(columns="patient_id"))
    result = fmlp_jobs.evaluate(tmp_path, label_file, model=model_directory)["evaluate"]
    assert (result["target"], result["in_training_set"]) == ("dx", IS_IN_TRAINING_SET.sum() - 1)


def test_training_labels_cannot_be_evaluated(output_directory):
    with pytest.raises(fmlp_jobs.UsageError, match=r"Left out 80 lesion\(s\) that the model was trained on"):
        fmlp_jobs.evaluate(output_directory, write_labels(output_directory, LABELS[:TRAINING_COUNT]), target="dx")


def test_labels_of_other_classes_require_an_explicit_positive_class(output_directory):
    label_file = write_border_labels(output_directory / "border.csv", LESION_COUNT)
    with pytest.raises(fmlp_jobs.UsageError, match="classes regular, irregular, but model"):
        fmlp_jobs.evaluate(output_directory, label_file, target="dx")
    assert fmlp_jobs.evaluate(output_directory, label_file, target="dx", positive="irregular")["evaluate"]["row_count"]


def test_shipped_model_has_no_known_training_set(output_directory):
    label_file = write_border_labels(output_directory / "border.csv", LESION_COUNT)
    result = fmlp_jobs.evaluate(output_directory, label_file, model="shipped")["evaluate"]
    assert (result["row_count"], result["in_training_set"]) == (LESION_COUNT, None)
    assert "cannot be left out" in result["labels"]["notes"][-1]


def test_changed_metadata_rewrites_only_the_affected_part(output_directory):
    fmlp_jobs.predict(output_directory, target="dx")
    labels = LABELS.assign(dx=LABELS.dx.where(INDICES < TRAINING_COUNT))
    labels.loc[LESION_COUNT - 1, "patient_id"] = 0
    with skip_comparison():
        options = {"label_column": "dx", "positive": ["mel", "bcc"], "features": "paper", "seeds": 2}
        assert fmlp_jobs.train(output_directory, write_labels(output_directory, labels), **options)["train"]["skipped"]
    assert fmlp_jobs.predict(output_directory, target="dx")["predict"]["parts_rewritten"] == 1
    assert pd.read_parquet(output_directory / "targets/dx/predictions").in_training_set.iloc[-1]


@pytest.fixture
def run_frozen_model(output_directory, monkeypatch):
    """A function that runs `fmlp run --model` on a label table, with the stored features in place of extraction."""
    images = generate_rows().select(["uri", "image_id"]).append_column("size", [[1] * LESION_COUNT])
    extract_mock = mock.Mock(side_effect=lambda config, run, validate_listing: validate_listing(images))
    monkeypatch.setattr("fmlp_jobs.commands.run.extract", extract_mock)
    monkeypatch.setattr("fmlp_jobs.commands.run.report", mock.Mock())
    (model_directory,) = (path.parent for path in output_directory.rglob("model.json"))
    return lambda labels: fmlp_jobs.run(
        output_directory / "images",
        output_directory,
        labels=write_labels(output_directory, labels),
        model=model_directory.name,
    )


def test_run_with_a_model_evaluates_it_and_trains_nothing(run_frozen_model, output_directory):
    record = run_frozen_model(LABELS)
    assert "train" not in record
    assert (
        record["evaluate"]
        == fmlp_jobs.evaluate(output_directory, output_directory / "labels.csv", target="dx")["evaluate"]
    )


def test_run_with_a_model_and_its_training_labels_still_predicts(run_frozen_model, caplog):
    record = run_frozen_model(LABELS[:TRAINING_COUNT])
    assert not record.keys() & {"train", "evaluate"}
    assert (record["predict"]["origin"], record["predict"]["lesions"]) == ("pinned", LESION_COUNT)
    assert "Left out 80 lesion(s) that the model was trained on" in caplog.text


def test_run_with_a_model_rejects_other_classes_before_extraction(run_frozen_model, monkeypatch):
    monkeypatch.setattr("fmlp_jobs.commands.evaluate.evaluate", mock.Mock(side_effect=AssertionError))
    with pytest.raises(fmlp_jobs.UsageError, match="classes regular, irregular, but model"):
        run_frozen_model(LABELS[["image_id"]].assign(label=np.where(IS_MALIGNANT, "irregular", "regular")))
