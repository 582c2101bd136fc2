"""The metrics at the top of the report, and the commands that refresh it."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import fmlp_jobs
from tests.support.fast_training import skip_comparison
from tests.support.feature_tables import write_border_labels
from tests.support.paths import REPOSITORY_ROOT
from tests.support.report_page import (
    find_gallery_names,
    get_element_text,
    get_outcome_counts,
    read_page,
    skip_charts,
    write_generated_features,
)

LESION_COUNT, TRAINING_COUNT = 200, 100
INDICES = np.arange(LESION_COUNT)
IMAGE_IDS = [f"lesion_{index}" for index in INDICES]


@pytest.fixture(scope="module", autouse=True)
def skip_slow_steps():
    with skip_comparison(), skip_charts():
        yield


def train_model(directory, label_file, **options):
    return fmlp_jobs.train(directory, label_file, **{"features": "paper", "seeds": 2, **options})["train"]


def write_labels(directory, **columns):
    pd.DataFrame({"image_id": IMAGE_IDS, **columns}).to_csv(directory / "other.csv", index=False)
    return directory / "other.csv"


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """An OUT whose report was written after scoring with the shipped model, and before training."""
    directory = tmp_path_factory.mktemp("trained")
    write_generated_features(directory, LESION_COUNT, effect_size=2)
    fmlp_jobs.predict(directory, model="shipped")
    fmlp_jobs.report(directory, no_images=True)
    train_model(directory, write_border_labels(directory / "labels.csv", TRAINING_COUNT))
    fmlp_jobs.predict(directory)
    return directory


@pytest.fixture
def output_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "out")


def read_predictions(directory):
    return pd.read_parquet(directory / "predictions")


def test_train_and_predict_refresh_the_report_and_keep_images_omitted(trained_directory):
    page, version = read_page(trained_directory), read_predictions(trained_directory)["model"][0]
    heldout_scores = pd.read_parquet(trained_directory / "reports/heldout.parquet")
    expected_auc = roc_auc_score(heldout_scores["positive"], heldout_scores["p"])
    overview_text = get_element_text(page, "overview")
    assert f"Scored by model {version}" in overview_text
    assert f"Model {version} on {TRAINING_COUNT} labelled lesions, out of bag AUC {expected_auc:.2f}" in overview_text
    assert "The labels have no patient or lesion id" in overview_text
    assert "The images are omitted" in page


def test_refresh_fetches_images_if_the_report_has_any_and_creates_no_report(output_directory):
    report_file = output_directory / "reports/index.html"
    report_file.write_text('<image href="data:image/jpeg;base64,"/>')
    fmlp_jobs.promote(output_directory, "shipped")
    assert "Each image with the border" in report_file.read_text()
    report_file.unlink()
    fmlp_jobs.predict(output_directory, model="shipped")
    assert not report_file.exists()


def test_overview_omits_metrics_of_unpromoted_model(output_directory):
    current_version = read_predictions(output_directory)["model"][0]
    label_file = write_labels(output_directory, label=np.where(INDICES % 2, "irregular", "regular"))
    result = train_model(output_directory, label_file, features="solidity,compactness")  # both are noise
    assert not result["promoted"]

    page = read_page(output_directory)
    overview_text = get_element_text(page, "overview")
    assert f"Model {current_version} had AUC" in overview_text
    assert f"Model {result['version']} , which was trained last, is not in use" in overview_text
    assert f"model {result['version']} has AUC {result['auc']['mean']:.2f}" in get_element_text(page, "training")
    assert "the model has AUC" not in page

    fmlp_jobs.promote(output_directory, result["version"])
    page = read_page(output_directory)
    assert f"Model {result['version']} is now current" in get_element_text(page, "outdated-notice")
    assert get_element_text(page, "promotion-notice") is None


def test_overview_shows_evaluation_until_another_model_predicts(output_directory):
    predictions = read_predictions(output_directory)[TRAINING_COUNT:]
    expected_auc = roc_auc_score(INDICES[TRAINING_COUNT:] % 2, predictions["p_irregular"])
    expected_text = f"Frozen model {predictions['model'].iloc[0]} on 100 labelled lesions AUC {expected_auc:.2f}"
    label_file = write_border_labels(output_directory / "all.csv", LESION_COUNT)

    fmlp_jobs.evaluate(output_directory, label_file)
    assert expected_text in get_element_text(read_page(output_directory), "overview")
    fmlp_jobs.predict(output_directory)
    fmlp_jobs.report(output_directory, no_images=True)
    assert expected_text in get_element_text(read_page(output_directory), "overview")

    fmlp_jobs.evaluate(output_directory, label_file, model="shipped")
    fmlp_jobs.report(output_directory, no_images=True)
    assert "labelled lesions This is not the model that" in get_element_text(read_page(output_directory), "overview")
    fmlp_jobs.predict(output_directory)
    fmlp_jobs.report(output_directory, no_images=True)
    assert "Frozen model" not in get_element_text(read_page(output_directory), "overview")


def test_multiclass_report_on_a_test_set_matches_the_stored_scores_and_warns_of_framing(tmp_path):
    class_indices, class_names = INDICES % 3, ["a", "b", "c"]
    noise = np.random.default_rng(1).normal(size=LESION_COUNT)  # seed 0 generates the other measures
    write_generated_features(
        tmp_path,
        LESION_COUNT,
        convexity=0.8 + (class_indices + noise / 2) / 30,
        touches_frame=class_indices == 0,
        tiny=class_indices == 1,
    )
    clinics = np.where(INDICES < TRAINING_COUNT, "north", "south")
    label_file = write_labels(tmp_path, dx=np.take(class_names, class_indices), clinic=clinics, age=INDICES % 7)
    options = {"label_column": "dx", "multiclass": True, "hold_out": "clinic=south", "by": "clinic"}
    train_model(tmp_path, label_file, target="dx", features="paper,age", **options)
    fmlp_jobs.predict(tmp_path, target="dx")
    fmlp_jobs.report(tmp_path, target="dx", no_images=True)

    page, predictions = read_page(tmp_path / "targets/dx"), read_predictions(tmp_path / "targets/dx")
    expected_counts = predictions["label"].mask(predictions["uncertain"], "uncertain").value_counts().to_dict()
    assert {name: count for name, count in get_outcome_counts(page).items() if count} == expected_counts
    overview_text = get_element_text(page, "overview")
    assert overview_text.index("A control that sees only framing") < overview_text.index("on a test set of 100 lesions")
    expected_matrix = confusion_matrix(
        np.take(class_names, class_indices[TRAINING_COUNT:]), predictions["label"][TRAINING_COUNT:]
    )
    assert list(map(int, re.findall(r'--fraction:[\d.]+">(\d+)', page))) == expected_matrix.ravel().tolist()
    assert "clinic: south 0." in get_element_text(page, "training")
    assert "80:20" not in page
    assert "not tested for drift: age." in get_element_text(page, "drift-note")
    heldout_scores = pd.read_parquet(tmp_path / "targets/dx/reports/heldout.parquet")
    misclassified_rows = heldout_scores[heldout_scores["label"] != heldout_scores["predicted_label"]]
    assert find_gallery_names(page, "misclassified") == misclassified_rows.nlargest(6, "p")["image_id"].tolist()


def test_format_1_verdict_row_uses_bound_with_higher_validation_auc(tmp_path):
    directory = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")
    fmlp_jobs.report(directory, no_images=True)
    fits = pd.read_parquet(directory / "reports/metrics.parquet").query("train_fraction == 0.8")
    fuzzy_fits = fits[fits["kind"] == "fuzzy"].sort_values("validation_auc", kind="stable")
    fuzzy_auc, plain_auc = fuzzy_fits.groupby("seed")["auc"].last().mean(), fits.query("model == 'MLP'")["auc"].mean()
    assert f"{fuzzy_auc:.3f} {plain_auc:.3f}" in get_element_text(read_page(directory), "verdicts")
