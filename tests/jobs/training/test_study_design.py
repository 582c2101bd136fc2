"""`--features`, `--multiclass`, `--by` and fixed test sets, from training to the predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import fmlp_jobs
from fmlp_core.border.measures import FEATURE_SETS
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from tests.support.feature_tables import generate_embeddings, generate_feature_rows, write_features

LESION_COUNT = 120
INDICES = np.arange(LESION_COUNT)
DIAGNOSES = np.array(["bcc", "mel", "nv"])[INDICES % 3]
CLINICS = np.where(INDICES < 90, "North", "South")


def write_features_and_labels(directory, **label_columns):
    """Store lesions whose only informative feature is the embedding, and return their label file."""
    embeddings = generate_embeddings(INDICES % 3, effect_size=10)
    feature_rows = generate_feature_rows(LESION_COUNT, effect_size=0, embedding=embeddings, encoder="generated")
    write_features(directory, feature_rows, rows_per_part=50)
    columns = {"image_id": [f"lesion_{index}" for index in INDICES], "dx": DIAGNOSES, "clinic": CLINICS}
    pd.DataFrame(columns | {"patient_id": INDICES // 2} | label_columns).to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


def run_training(directory, label_file, **options):
    return fmlp_jobs.train(directory, label_file, label_column="dx", seeds=2, **options)["train"]


def read_predictions(directory):
    fmlp_jobs.predict(directory, target="dx")
    return pd.read_parquet(directory / "targets/dx/predictions")


def test_multiclass_model_is_evaluated_on_held_out_clinic(tmp_path, caplog):
    patient_ids = np.where(INDICES == 0, 59, INDICES // 2)  # this patient visited both clinics
    label_file = write_features_and_labels(tmp_path, patient_id=patient_ids)
    result = run_training(tmp_path, label_file, multiclass=True, hold_out="clinic=south", by="clinic")
    assert "embedding" in result["features"]
    assert f"clinic=south: 30 lesions, AUC {result['auc']['mean']:.2f}" in caplog.text
    assert "Left out 1 training lesion(s)" in result["labels"]["notes"][-1]

    predictions, is_test = read_predictions(tmp_path), CLINICS == "South"
    probabilities = predictions[["p_bcc", "p_mel", "p_nv"]]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert predictions.label.tolist() == probabilities.idxmax(axis=1).str.removeprefix("p_").tolist()
    assert predictions.in_training_set.tolist() == ((INDICES > 0) & ~is_test).tolist()
    expected_accuracy = balanced_accuracy_score(DIAGNOSES[is_test], predictions.label[is_test])
    assert result["balanced_accuracy"]["mean"] == pytest.approx(expected_accuracy)
    assert expected_accuracy > 0.85

    splits = pd.read_parquet(tmp_path / "targets/dx/models" / result["version"] / "splits.parquet")
    assert set(splits.query("side == 'test'").image_id) == set(predictions.image_id[is_test])
    metrics = pd.read_parquet(tmp_path / "targets/dx/reports/metrics.parquet")
    assert (set(metrics.n_train), set(metrics.n_test)) == ({89}, {30})
    summary = Target(resolve_location(str(tmp_path)), "dx").read_training_summary()
    assert [(subgroup.value, subgroup.count) for subgroup in summary.subgroups] == [("south", 30)]
    assert [(item.name, item.count) for item in summary.model.per_class] == [("bcc", 10), ("mel", 10), ("nv", 10)]
    assert all(row.auc.high - row.auc.low > 0.1 for row in summary.comparison)

    evaluation = fmlp_jobs.evaluate(tmp_path, label_file, target="dx")["evaluate"]
    assert (evaluation["row_count"], evaluation["in_training_set"]) == (31, 89)


def test_training_uses_split_column_and_metadata_feature(tmp_path):
    ages = np.where(DIAGNOSES == "mel", 70, 40) + np.random.default_rng(0).integers(-20, 20, LESION_COUNT)
    split_names = np.array(["Train", "val", "train", "TEST"])[INDICES // 30]
    label_file = write_features_and_labels(tmp_path, Age=ages, fold=split_names)
    result = run_training(tmp_path, label_file, positive="mel", features="paper, age", split_column="fold")
    assert result["features"] == [*FEATURE_SETS["paper"], "age"]

    label_file.unlink()
    test_rows = read_predictions(tmp_path)[split_names == "TEST"]
    assert result["auc"]["mean"] == pytest.approx(roc_auc_score(DIAGNOSES[90:] == "mel", test_rows.p_positive))
    assert result["auc"]["mean"] > 0.85
    assert not test_rows.in_training_set.any()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"features": "colour"}, "--features colour is unknown. Use paper"),
        ({"features": "dx"}, "is the label column"),
        ({"features": "clinic"}, "contains 'north', but must be numeric"),
        ({"features": "full,"}, "empty name"),
        ({"by": "country"}, "has a column country"),
        ({"split_column": "clinic"}, "must contain train and test, but contains 'north', 'south'"),
        ({"hold_out": "clinic=east"}, "matches no labelled lesion"),
        ({"hold_out": ["clinic=north", "clinic=south"]}, "outside the test set"),
        ({"hold_out": "dx=bcc"}, "fewer than two classes"),
        ({"hold_out": "clinic=south", "split_column": "clinic"}, "only one of them"),
    ],
)
def test_invalid_option_is_rejected(tmp_path, options, expected_message):
    with pytest.raises(fmlp_jobs.UsageError, match=expected_message):
        run_training(tmp_path, write_features_and_labels(tmp_path), positive="mel", **options)


@pytest.mark.usefixtures("without_comparison")
def test_embedding_of_another_encoder_is_never_used(tmp_path):
    label_file = write_features_and_labels(tmp_path)
    run_training(tmp_path, label_file, positive="mel", features="embedding")
    embeddings, encoders = generate_embeddings(np.arange(122) % 3, effect_size=10), ["generated"] * 121 + ["other"]
    write_features(tmp_path, generate_feature_rows(122, embedding=embeddings, encoder=encoders), rows_per_part=50)
    assert read_predictions(tmp_path).p_positive.isna().tolist() == [False] * 121 + [True]

    write_features(tmp_path, generate_feature_rows(122, embedding=embeddings, encoder=encoders[::-1]), rows_per_part=50)
    with pytest.raises(fmlp_jobs.UsageError, match="come from several segmenters"):
        run_training(tmp_path, label_file, positive="mel", features="embedding")
