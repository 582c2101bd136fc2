"""`fmlp remove-source`."""

import pytest

import fmlp_jobs
from tests.support.archive import read_table
from tests.support.feature_tables import generate_feature_rows, write_features

SOURCES = ["/archive", "/archive/2026", "https://a.example s3://images", "https://b.example s3://images"]


@pytest.fixture
def output_directory(tmp_path):
    write_features(tmp_path, generate_feature_rows(20, source=SOURCES * 5), rows_per_part=8)
    return tmp_path


@pytest.mark.parametrize(("argument", "source"), [("/archive/", "/archive"), (SOURCES[2], SOURCES[2])])
def test_only_the_rows_and_predictions_of_the_source_are_deleted(output_directory, argument, source):
    fmlp_jobs.predict(output_directory, model="shipped")
    expected_uris = read_table(output_directory).query("source != @source")["uri"].tolist()
    result = fmlp_jobs.remove_source(output_directory, argument)["remove_source"]
    assert result == {"source": source, "removed_row_count": 5, "remaining_row_count": 15}
    assert read_table(output_directory)["uri"].tolist() == expected_uris
    assert read_table(output_directory, "predictions")["uri"].tolist() == expected_uris
    assert fmlp_jobs.predict(output_directory, model="shipped")["predict"]["lesions"] == 15


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [("/archiv", r"No row has the SOURCE /archiv.*'/archive' \(5 rows\)"), ("s3://images", "several endpoints")],
)
def test_unknown_or_ambiguous_source_raises_usage_error_listing_sources(output_directory, argument, expected_message):
    with pytest.raises(fmlp_jobs.UsageError, match=expected_message):
        fmlp_jobs.remove_source(output_directory, argument)
    assert len(read_table(output_directory)) == 20
