import pandas as pd
import pytest

import fmlp_jobs
from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_core.model.ensemble import Model, load_shipped_model
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.models import Target, save_model
from fmlp_jobs.tables.predictions import open_predictions_table, read_scoring_summary
from tests.support.feature_tables import generate_feature_rows, write_features


def open_target(output_directory, name=None):
    return Target(resolve_location(str(output_directory)), name)


def run_predict(output_directory, **options):
    return fmlp_jobs.predict(output_directory, **options)["predict"]


def read_predictions_column(output_directory, column):
    return open_predictions_table(open_target(output_directory)).scan(["uri", "label", "model"])[column].to_pylist()


def save_current_model(output_directory, version, target_name=None, **card_fields):
    """Save and promote the shipped weights with a card that matches `generate_feature_rows`."""
    shipped_model, target = load_shipped_model(), open_target(output_directory, target_name)
    card_fields |= {
        "version": version,
        "segmenters": ["generated"],
        "measure_versions": [MEASURE_VERSION],
        "target": target_name or "border",
    }
    model = Model(shipped_model.ensemble, shipped_model.card.model_copy(update=card_fields))
    save_model(model, target.models_directory / version)
    target.promote_model(version)


def test_predictions_cover_ok_rows_and_only_changed_parts_are_rewritten(output_uri):
    write_features(output_uri, generate_feature_rows(30, status=["error"] + ["ok"] * 29), rows_per_part=10)
    result = run_predict(output_uri)
    assert (result["origin"], result["parts_rewritten"], result["lesions"]) == ("shipped", 3, 29)
    assert "another segmenter" in result["notices"][0]
    assert read_predictions_column(output_uri, "part_index") == [0] * 9 + [1] * 10 + [2] * 10

    target = open_target(output_uri)
    initial_summary = read_scoring_summary(target)
    assert run_predict(output_uri) == result | {"parts_rewritten": 0}
    assert read_scoring_summary(target) == initial_summary

    features = open_features_table(target.output_directory)
    features.write_part(1, generate_feature_rows(30, status="missing").slice(10, 10))
    (features.directory / "part-00002.parquet").delete()
    assert run_predict(output_uri)["parts_rewritten"] == 2
    assert read_predictions_column(output_uri, "uri") == [f"/archive/lesion_{index}.jpg" for index in range(1, 10)]
    assert read_scoring_summary(target).lesions == 9


def test_stored_predictions_equal_the_model_scores(tmp_path):
    write_features(tmp_path, generate_feature_rows(30, convexity=[None, 0.99, 0.8] * 10), rows_per_part=10)
    result = run_predict(tmp_path)
    table = pd.read_parquet(tmp_path / "predictions")
    scores = load_shipped_model().predict(pd.read_parquet(tmp_path / "features"))
    stored_scores = (table.p_irregular, table.p_lower, table.p_upper, table.label == "irregular", table.uncertain)
    expected = (scores.probability, scores.lower, scores.upper, scores.is_positive, scores.is_uncertain)
    assert [column.tolist() for column in stored_scores] == [column.tolist() for column in expected]
    assert table.in_training_set.isna().all()
    assert (result["positive"], result["uncertain"]) == (scores.is_positive.sum(), scores.is_uncertain.sum())


def test_lesion_with_mostly_null_inputs_has_no_label_and_excluded_lesion_has_no_row(tmp_path):
    null_measures = {name: [None, 0.5, 0.5] for name in load_shipped_model().features[:5]}
    write_features(tmp_path, generate_feature_rows(3, status=["ok", "ok", "excluded"], **null_measures))
    result = run_predict(tmp_path)
    table = pd.read_parquet(tmp_path / "predictions")[["p_irregular", "p_lower", "p_upper", "label", "uncertain"]]
    assert table.isna().to_numpy().tolist() == [[True] * 5, [False] * 5]
    assert (result["lesions"], result["unscored"], sum(result["class_counts"].values())) == (2, 1, 1)


def test_new_model_rewrites_predictions_and_earlier_model_can_be_pinned(tmp_path):
    write_features(tmp_path, generate_feature_rows(5))
    for version, threshold, expected_label in (("old", 0.0, "irregular"), ("new", 1.0, "regular")):
        save_current_model(tmp_path, version, threshold=threshold)
        assert run_predict(tmp_path)["notices"] == []
        assert set(read_predictions_column(tmp_path, "label")) == {expected_label}
    for requested_model in ("old", tmp_path / "models" / "old"):
        assert run_predict(tmp_path, model=requested_model)["origin"] == "pinned"
        assert set(read_predictions_column(tmp_path, "model")) == {"old"}
    with pytest.raises(fmlp_jobs.UsageError, match=r"no model older.*new, old"):
        run_predict(tmp_path, model="older")


@pytest.mark.parametrize("provenance", [{"segmenter": "other"}, {"measure_version": MEASURE_VERSION + 1}])
def test_incompatible_model_predicts_only_when_pinned(tmp_path, provenance):
    write_features(tmp_path, generate_feature_rows(5, **provenance))
    save_current_model(tmp_path, "custom")
    with pytest.raises(
        fmlp_jobs.UsageError, match="Train again with --labels, or accept the mismatch with --model custom"
    ):
        run_predict(tmp_path)
    assert not (tmp_path / "predictions").exists()
    assert "not trained on features like these" in run_predict(tmp_path, model="custom")["notices"][0]


def test_named_target_has_its_own_table_and_rejects_border_models(tmp_path):
    write_features(tmp_path, generate_feature_rows(5))
    with pytest.raises(fmlp_jobs.UsageError, match="melanoma has no current model"):
        run_predict(tmp_path, target="melanoma")
    with pytest.raises(fmlp_jobs.UsageError, match="predicts border, not melanoma"):
        run_predict(tmp_path, target="melanoma", model="shipped")
    save_current_model(tmp_path, "custom", target_name="melanoma")
    run_predict(tmp_path, target="melanoma")
    assert pd.read_parquet(tmp_path / "targets/melanoma/predictions").p_positive.between(0, 1).sum() == 5
    assert not (tmp_path / "predictions").exists()
