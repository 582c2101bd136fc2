"""A model whose features have changed is refitted from its stored labels."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fmlp_jobs
from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from tests.support.feature_tables import generate_feature_rows, write_border_labels, write_features
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.usefixtures("without_comparison")

FORMAT_1_VERSION = "de2880e816e5"


@pytest.fixture
def format_1_directory(tmp_path):
    return shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")


def train_on_first_lesions(output_directory, **options):
    write_features(output_directory, generate_feature_rows(80))
    label_file = write_border_labels(output_directory / "labels.csv", 60)
    version = fmlp_jobs.train(output_directory, label_file, seeds=2, **options)["train"]["version"]
    label_file.unlink()
    return version


def test_format_1_model_reproduces_its_predictions_and_marks_its_training_set(format_1_directory):
    expected = pd.read_parquet(format_1_directory / "predictions")
    record = fmlp_jobs.predict(format_1_directory)
    actual = pd.read_parquet(format_1_directory / "predictions")
    assert "train" not in record
    pd.testing.assert_frame_equal(actual[expected.columns], expected, atol=1e-6)
    training_uris = pd.read_parquet(format_1_directory / "reports/heldout.parquet").uri
    assert actual.in_training_set.tolist() == actual.uri.isin(training_uris).tolist()


def test_format_1_model_is_refitted_after_an_upgrade(format_1_directory):
    rows = pq.read_table(format_1_directory / "features")
    for name, value in {"segmenter": "new", "measure_version": MEASURE_VERSION}.items():
        column = pa.repeat(pa.scalar(value, rows[name].type), len(rows))
        rows = rows.set_column(rows.column_names.index(name), name, column)
    write_features(format_1_directory, rows)
    earlier_labels = pd.read_parquet(format_1_directory / "reports/labels.parquet")

    record = fmlp_jobs.predict(format_1_directory)
    assert record["predict"]["model"] == record["train"]["version"] != FORMAT_1_VERSION
    assert (record["predict"]["origin"], record["predict"]["notices"]) == ("current", [])
    stored_labels = pd.read_parquet(format_1_directory / "models" / FORMAT_1_VERSION / "labels.parquet")
    pd.testing.assert_frame_equal(stored_labels, earlier_labels)
    assert "train" not in fmlp_jobs.predict(format_1_directory)


def test_refit_keeps_the_options_the_classes_and_a_manual_promotion(tmp_path):
    version = train_on_first_lesions(tmp_path, target="rater", features="paper")
    fmlp_jobs.promote(tmp_path, version)
    write_features(tmp_path, generate_feature_rows(80, seed=1, segmenter="new"))
    training_result = fmlp_jobs.predict(tmp_path, target="rater")["train"]
    assert training_result["features"] == ["fractal_dimension", "convexity"]
    assert training_result["labels"]["class_counts"] == {"regular": 30, "irregular": 30}
    current_model = Target(resolve_location(str(tmp_path)), "rater").read_current_model()
    assert (current_model.version, current_model.manual) == (training_result["version"], True)
    assert training_result["version"] != version


def test_change_of_an_unused_measure_keeps_the_model_version(tmp_path):
    version = train_on_first_lesions(tmp_path)
    write_features(tmp_path, generate_feature_rows(80, b_score=1.0, measure_version=MEASURE_VERSION + 1))
    result = fmlp_jobs.predict(tmp_path)["predict"]
    assert (result["model"], result["notices"], result["unscored"]) == (version, [], 0)


def test_unlabeled_rows_of_another_measure_version_get_no_score_and_cause_no_refit(tmp_path):
    train_on_first_lesions(tmp_path)
    write_features(tmp_path, generate_feature_rows(80, measure_version=[MEASURE_VERSION] * 77 + [1] * 3))
    record = fmlp_jobs.predict(tmp_path)
    assert "train" not in record
    assert record["predict"]["unscored"] == 3
    assert "3 have no score" in record["predict"]["notices"][0]


def test_model_is_refitted_after_partial_and_complete_segmenter_upgrade(tmp_path):
    train_on_first_lesions(tmp_path)
    for updated_count, expected_segmenters in ((30, ["generated", "new"]), (80, ["new"])):
        segmenters = ["new"] * updated_count + ["generated"] * (80 - updated_count)
        write_features(tmp_path, generate_feature_rows(80, seed=updated_count, segmenter=segmenters))
        version = fmlp_jobs.predict(tmp_path)["predict"]["model"]
        assert (
            json.loads((tmp_path / "models" / version / "model.json").read_text())["segmenters"] == expected_segmenters
        )
        assert "train" not in fmlp_jobs.predict(tmp_path)


def test_refit_after_a_rollback_keeps_the_newest_labels(tmp_path):
    first_version = train_on_first_lesions(tmp_path)
    label_file = write_border_labels(tmp_path / "labels.csv", 60)
    label_file.write_text(label_file.read_text().replace("lesion_0,regular", "lesion_0,irregular"))
    fmlp_jobs.train(tmp_path, label_file, seeds=2)
    fmlp_jobs.promote(tmp_path, first_version)
    write_features(tmp_path, generate_feature_rows(80, seed=1, segmenter="new"))
    assert fmlp_jobs.predict(tmp_path)["train"]["labels"]["class_counts"] == {"regular": 30, "irregular": 30}
    labels = pd.read_parquet(tmp_path / "reports/labels.parquet")
    assert labels.set_index("image_id").label["lesion_0"] == "irregular"


@pytest.mark.parametrize(("updated_count", "is_refit_expected"), [(1, False), (80, True)])
def test_refit_on_label_subset_replaces_only_an_incompatible_model(tmp_path, updated_count, is_refit_expected):
    version = train_on_first_lesions(tmp_path)
    segmenters = ["new"] * updated_count + ["generated"] * (80 - updated_count)
    statuses = ["ok"] * 20 + ["missing"] * 40 + ["ok"] * 20
    write_features(tmp_path, generate_feature_rows(80, segmenter=segmenters, status=statuses))
    assert (fmlp_jobs.predict(tmp_path)["predict"]["model"] != version) == is_refit_expected
