import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fmlp_jobs
from fmlp_core.model.ensemble import load_shipped_model
from fmlp_jobs.commands import demo
from fmlp_jobs.errors import UsageError
from fmlp_jobs.reporting.measure_samples import MAX_SAMPLED_PARTS
from fmlp_jobs.reporting.report_charts import CACHE_FILE_NAME
from fmlp_jobs.tables.features import FeaturesTable
from tests.support.report_page import (
    find_gallery_names,
    get_element_text,
    get_outcome_counts,
    read_page,
    skip_charts,
    write_generated_features,
)


@pytest.fixture
def without_charts():
    with skip_charts():
        yield


def run_report(output_directory):
    """Return the report's result and its HTML."""
    result = fmlp_jobs.report(output_directory, no_images=True)["report"]
    return result, read_page(output_directory)


def find_charts(html):
    return re.findall(r'<svg class="chart".*?</svg>', html, re.DOTALL)


@pytest.mark.usefixtures("without_charts")
@pytest.mark.parametrize("shifted_measures", [[], ["convexity"]])
def test_drift_is_reported_only_for_shifted_measures(tmp_path, shifted_measures):
    quantile_levels = np.linspace(0, 1, 400)
    # Reproduce the training distribution, or for a shifted measure only its lowest third.
    measures = {
        name: np.interp(
            quantile_levels / (3 if name in shifted_measures else 1), np.linspace(0, 1, len(quantiles)), quantiles
        )
        for name, quantiles in load_shipped_model().card.quantiles.items()
    }
    write_generated_features(tmp_path, 400, **measures)
    fmlp_jobs.predict(tmp_path, model="shipped")

    result, html = run_report(tmp_path)

    assert result["drifted"] == shifted_measures
    assert ('id="drift-notice"' in html) == bool(shifted_measures)


def test_table_with_only_errors_has_report(tmp_path):
    write_generated_features(tmp_path, 3, status="error", error="damaged: truncated file")
    fmlp_jobs.predict(tmp_path, model="shipped")
    _, html = run_report(tmp_path)
    assert "No lesion was measured in 3 files" in html
    assert "truncated file" in html


@pytest.mark.usefixtures("without_charts")
def test_outcome_counts_are_disjoint_and_sum_to_file_count(tmp_path):
    statuses = ["error"] * 2 + ["no_lesion"] * 3 + ["excluded"] * 4 + ["missing"] * 5 + ["ok"] * 186
    rng = np.random.default_rng(0)
    measures = {name: rng.choice(values, 200) for name, values in load_shipped_model().card.quantiles.items()}
    for values in measures.values():
        values[20:26] = np.nan
    write_generated_features(tmp_path, 200, status=statuses, error="damaged: truncated file", **measures)
    fmlp_jobs.predict(tmp_path, model="shipped")
    _, html = run_report(tmp_path)

    predictions = pd.read_parquet(tmp_path / "predictions").dropna(subset="label").astype({"uncertain": bool})
    expected_counts = predictions["label"].mask(predictions["uncertain"], "uncertain").value_counts().to_dict()
    assert len(expected_counts) == 3
    expected_counts |= {"unscored": 6, "failed": 2, "no lesion": 3, "excluded": 4, "missing": 5}
    assert get_outcome_counts(html) == expected_counts
    assert sum(expected_counts.values()) == 200
    assert "cannot score 6 lesions" in html
    assert "No score yet" not in html


@pytest.mark.usefixtures("without_charts")
def test_gallery_distinguishes_equal_names_and_shows_flags_and_worst_masks(tmp_path):
    uris = ["/a/north/x.jpg", "/a/south/x.jpg", "/a/south/x.png", "/a/south/y.jpg"]
    columns = {"image_id": ["x", "x", "x", "y"], "uri": uris, "mask_quality": [0.2, 0.1, 0.3, 0.4]}
    write_generated_features(tmp_path, 4, tiny=[True, False, False, False], **columns)
    _, html = run_report(tmp_path)
    assert find_gallery_names(html, "worst-masks") == ["south/x.jpg", "north/x.jpg", "x.png", "y"]
    assert get_element_text(html, "gallery-most-convex").count("tiny") == 1


@pytest.mark.usefixtures("without_charts")
def test_report_on_demo_images_has_generated_data_notice(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "DEMO_LESION_COUNT", 2)
    monkeypatch.setattr(demo, "run_pipeline", lambda config, run: None)
    fmlp_jobs.demo(tmp_path)
    write_generated_features(tmp_path, 2, uri=[str(path) for path in tmp_path.rglob("*.jpg")])
    assert "These lesions are generated" in run_report(tmp_path)[1]
    write_generated_features(tmp_path, 2)
    assert "are generated" not in run_report(tmp_path)[1]


@pytest.mark.usefixtures("without_charts")
def test_large_columns_are_read_only_from_parts_that_are_shown(tmp_path, monkeypatch):
    write_generated_features(tmp_path, 200, rows_per_part=10, convexity=np.linspace(0.8, 1, 200))
    read_columns, read_part = [], FeaturesTable.read_part
    monkeypatch.setattr(
        FeaturesTable,
        "read_part",
        lambda self, index, columns: read_columns.extend(columns) or read_part(self, index, columns),
    )
    _, html = run_report(tmp_path)
    read_counts = [read_columns.count(name) for name in ("convexity", "color_red", "mask", "embedding")]
    assert read_counts == [20, MAX_SAMPLED_PARTS, 2, 0]
    assert "These show 50 of the 200 lesions" in html


@pytest.mark.usefixtures("without_charts")
def test_unscored_gallery_ranks_by_convexity_across_parts_and_alternates_flags(tmp_path):
    indices = np.arange(200)
    write_generated_features(
        tmp_path, 200, convexity=0.8 + indices / 1000, touches_frame=indices < 20, tiny=indices == 160
    )
    _, html = run_report(tmp_path)
    assert "200 lesions measured, and none scored yet" in html
    assert find_gallery_names(html, "least-convex") == [f"lesion_{index}" for index in range(6)]
    assert find_gallery_names(html, "most-convex") == [f"lesion_{index}" for index in range(199, 193, -1)]
    assert find_gallery_names(html, "flagged") == [f"lesion_{index}" for index in (0, 160, 1, 2, 3, 4)]


def test_unknown_target_raises_usage_error(tmp_path):
    write_generated_features(tmp_path, 3)
    with pytest.raises(UsageError, match="no target named diagnosis"):
        fmlp_jobs.report(tmp_path, target="diagnosis")


def test_unchanged_data_reuses_charts_without_importing_matplotlib(tmp_path):
    write_generated_features(tmp_path, 20)
    fmlp_jobs.predict(tmp_path, model="shipped")
    expected_charts = find_charts(run_report(tmp_path)[1])
    (tmp_path / "reports/index.html").unlink()

    script = "import sys, fmlp_jobs; fmlp_jobs.report(sys.argv[1], no_images=True); print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "False"
    assert find_charts((tmp_path / "reports/index.html").read_text()) == expected_charts != []


def test_charts_are_redrawn_after_data_changes_or_cache_is_corrupted(tmp_path):
    def get_histogram_tick_labels():
        (chart,) = (chart for chart in find_charts(run_report(tmp_path)[1]) if "Histogram of convexity<" in chart)
        return [float(label) for label in re.findall(r">([\d.]+)</text>", chart)]

    write_generated_features(tmp_path, 20, convexity=np.linspace(0.1, 0.3, 20))
    assert max(get_histogram_tick_labels()) <= 0.3
    write_generated_features(tmp_path, 20, convexity=np.linspace(0.7, 0.9, 20))
    assert min(get_histogram_tick_labels()) >= 0.7
    (tmp_path / "reports" / CACHE_FILE_NAME).write_text('{"key": ')
    assert min(get_histogram_tick_labels()) >= 0.7
