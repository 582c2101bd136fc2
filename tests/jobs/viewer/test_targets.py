"""The viewer on an output directory with a multiclass target and metadata."""

import pandas as pd
import pytest

import fmlp_jobs
from tests.support.fast_training import skip_comparison
from tests.support.feature_tables import generate_feature_rows, write_features

LESION_COUNT = 60
CLASS_NAMES = ["negative", "positive", "upper"]  # `p_positive` and `p_upper` have other meanings with two classes


@pytest.fixture
def class_names():
    return CLASS_NAMES


@pytest.fixture
def output_directory(tmp_path, class_names):
    output_directory, label_file = tmp_path / "out", tmp_path / "labels.csv"
    rows = generate_feature_rows(LESION_COUNT, convexity=[0.5, 0.7, 0.9] * (LESION_COUNT // 3))
    write_features(output_directory, rows)
    labels = {"image_id": rows["image_id"].to_pylist(), "margin": class_names * (LESION_COUNT // 3)}
    metadata = {"age": range(LESION_COUNT), "nevi<5mm": range(LESION_COUNT), "nevi>5mm": range(LESION_COUNT, 0, -1)}
    pd.DataFrame(labels | metadata).to_csv(label_file, index=False)
    with skip_comparison():
        options = {"label_column": "margin", "multiclass": True, "features": "convexity", "seeds": 2}
        fmlp_jobs.train(output_directory, label_file, metadata=label_file, **options)
    fmlp_jobs.predict(output_directory, target="margin")
    return output_directory


def test_lesion_shows_the_probability_of_its_predicted_class(client, output_directory):
    predictions = pd.read_parquet(output_directory / "targets/margin/predictions")
    for index, column in enumerate(["p_negative", "p_positive", "p_class_upper"]):
        lesion = client.get("lesion", uri=predictions.uri[index])
        [score] = lesion["scores"]
        assert (score["predicted_label"], score["probability"]) == (CLASS_NAMES[index], predictions[column][index])
        assert lesion["cells"]["margin.label"] == CLASS_NAMES[index]
    names = client.list_names(where=["margin.predicted_label=upper", "metadata.age<9"], sort="-metadata.age")
    assert names == ["lesion_8", "lesion_5", "lesion_2"]


@pytest.mark.parametrize("class_names", [["<1mm", "=1mm", ">1mm"]])
def test_class_and_metadata_names_with_operators_can_be_filtered(client):
    first_lesions = "metadata.nevi_lt_5mm<6"
    assert client.list_names(where=["margin.p__lt_1mm>0.5", first_lesions]) == ["lesion_0", "lesion_3"]
    assert client.list_names(where=["margin.p__gt_1mm>0.5", first_lesions]) == ["lesion_2", "lesion_5"]
    assert client.list_names(where=["margin.predicted_label=<1mm", first_lesions]) == ["lesion_0", "lesion_3"]
    assert client.list_names(where=["metadata.nevi_gt_5mm<2"]) == ["lesion_59"]
