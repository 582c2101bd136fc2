"""Which submitted labels the output directory keeps."""

import pyarrow as pa

from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from fmlp_jobs.tables.saved_labels import read_submitted_labels, store_submitted_labels
from tests.support.feature_tables import generate_feature_rows, write_features


def test_submission_replaces_only_submissions_with_overlapping_images(tmp_path):
    write_features(tmp_path, generate_feature_rows(1))
    output_directory = resolve_location(str(tmp_path))

    def submit_labels(names, **other_cells):
        rows = [
            {"image_id": name, "uri": name, "label": "regular", "content_hash": name, **other_cells} for name in names
        ]
        store_submitted_labels(Target(output_directory), pa.Table.from_pylist(rows))
        return read_submitted_labels(output_directory).to_pydict()

    submit_labels("abc", notes="x")
    for _ in range(2):
        labels = submit_labels("de")
        assert (labels["uri"], labels["notes"]) == (list("abcde"), ["x", "x", "x", "", ""])
    labels = submit_labels("ab")
    assert labels["uri"] == list("deab")
    assert "notes" not in labels
