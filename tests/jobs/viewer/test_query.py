"""Search, filters, sorting and export, compared with pandas."""

import csv
import io

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fmlp_jobs
from fmlp_core.model.ensemble import load_shipped_model
from fmlp_jobs.viewer import mask_analysis
from fmlp_jobs.viewer.query import sort_partially
from tests.support.archive import read_table
from tests.support.viewer import FORMULA_NAME, HTML_NAME


@given(
    cells=st.one_of(
        st.lists(st.none() | values, min_size=1)
        for values in (st.integers(0, 9), st.booleans(), st.text("ab", max_size=3))
    ),
    repeat_count=st.integers(1, 100),
    is_descending=st.booleans(),
    count=st.integers(0, 30),
)
def test_partial_sort_equals_the_start_of_a_stable_sort(cells, repeat_count, is_descending, count):
    cells = [*cells * repeat_count, next((cell for cell in cells if cell is not None), 0)]
    indices = [index for index, cell in enumerate(cells) if cell is not None]
    expected = sorted(indices, key=cells.__getitem__, reverse=is_descending)
    expected += [index for index, cell in enumerate(cells) if cell is None]
    values = pa.chunked_array([pa.array(cells)[:3], pa.array(cells)[3:]])
    assert sort_partially(values, is_descending, count).tolist() == expected[:count]


def test_filters_and_search_select_the_expected_rows(client, rows, output_directory):
    table = read_table(output_directory)
    median = table["convexity"].median()
    for query, is_expected in (
        ({}, table["uri"].notna()),
        ({"where": f"convexity<{median}"}, table["convexity"] < median),
        ({"where": ["convexity>=0.5", "width>100.5", "tiny!=true"]}, table["convexity"].notna() & table["tiny"].isna()),
        ({"where": ["status=error", "status=no_lesion"]}, table["status"] != "ok"),
        ({"where": "convexity="}, table["status"] != "ok"),
        ({"where": "mask_quality>=0.7"}, table.index <= 4),
        ({"where": "error~DAMAGED"}, table["status"] == "error"),
        ({"search": " LESION_01 "}, table["image_id"].str.startswith("lesion_01")),
        ({"search": "lesion_003.jpg"}, table["image_id"] == "lesion_003"),
        ({"search": "#&%É"}, table["image_id"] == FORMULA_NAME),
    ):
        assert client.list_names(**query) == table["image_id"][is_expected].tolist(), query
    assert client.get("rows", search="absent", sort="convexity") == {
        "rows": [],
        "match_count": 0,
        "row_count": len(rows),
    }


def test_pages_are_sorted_with_nulls_last(client, output_directory):
    expected = read_table(output_directory).sort_values("solidity", ascending=False, kind="stable")["image_id"].tolist()
    pages = [client.list_names(sort="-solidity", offset=offset, limit=7) for offset in (0, 7, 14, 21)]
    assert [name for page in pages for name in page] == expected


def test_invalid_query_names_the_cause(client):
    for query, message in (
        ({"where": "age>1"}, "no column age"),
        ({"sort": "mask"}, "no column mask"),
        ({"where": "convexity"}, "a column, an operator and a value"),
        ({"where": "convexity<high"}, "must have a number"),
        ({"where": "convexity~1"}, "operators"),
        ({"where": "tiny=maybe"}, "true or false"),
        ({"limit": 10**6}, "Invalid limit"),
    ):
        assert message in client.get("rows", 400, **query)["error"]


def test_scores_are_joined_by_uri_and_prediction_counts_do_not_overlap(client, output_directory, monkeypatch):
    fmlp_jobs.predict(output_directory, model="shipped")
    client.get("version")
    predictions = read_table(output_directory, "predictions").sort_values("p_irregular", kind="stable")
    assert client.list_names(sort="p_irregular", where="p_irregular!=") == predictions["image_id"].tolist()
    expected_counts = predictions["label"].mask(predictions["uncertain"], "uncertain").value_counts().to_dict()
    assert {entry["value"]: entry["count"] for entry in client.get("facets")["prediction"]} == expected_counts

    first_prediction = predictions.iloc[0]
    [score] = client.get("lesion", uri=first_prediction["uri"])["scores"]
    assert (score["probability"], score["lower"], score["upper"]) == tuple(
        first_prediction[["p_irregular", "p_lower", "p_upper"]]
    )

    # A mask is scored live only if the model was trained on the current version of the measures.
    trained_version = max(load_shipped_model().card.measure_versions)
    monkeypatch.setattr(mask_analysis, "MEASURE_VERSION", trained_version)
    assert client.get("mask", uri=first_prediction["uri"])["score"]["probability"] == pytest.approx(
        first_prediction["p_irregular"]
    )
    monkeypatch.setattr(mask_analysis, "MEASURE_VERSION", trained_version + 1)
    assert client.get("mask", uri=first_prediction["uri"])["score"] is None


def test_export_has_the_selection_in_order_without_formulas(client, output_directory):
    content = client.get("export", sort="-convexity")
    exported_rows = pd.read_csv(io.BytesIO(content))
    expected = read_table(output_directory).sort_values("convexity", ascending=False, kind="stable")
    columns = ["uri", "convexity", "error"]
    pd.testing.assert_frame_equal(exported_rows[columns], expected[columns].reset_index(drop=True), check_dtype=False)
    assert {HTML_NAME, f"'{FORMULA_NAME}"} < set(exported_rows["image_id"])
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(content.decode())) for cell in row)
    assert client.get("export", search="absent").splitlines() == content.splitlines()[:1]
