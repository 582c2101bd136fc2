"""End-to-end tests of `fmlp demo` and `fmlp run`."""

import re
import shutil
from pathlib import Path

import psutil
import pytest

import fmlp_jobs
from fmlp_core.model.ensemble import load_shipped_model
from fmlp_core.segmentation.weights import compute_segmenter_hash, read_shipped_weights
from fmlp_jobs.commands.demo import DEMO_LESION_COUNT
from tests.support.archive import read_table
from tests.support.command import run_fmlp
from tests.support.paths import REPOSITORY_ROOT


def test_demo_scores_every_lesion_and_prints_report_path(demo_run):
    output_directory = demo_run.output_directory
    assert str(output_directory / "reports/index.html") in demo_run.stdout
    assert len(read_table(output_directory, "predictions")) == len(read_table(output_directory)) == DEMO_LESION_COUNT
    metrics = read_table(output_directory, "reports/metrics.parquet").query("kind != 'control'")
    assert (metrics["model"].nunique(), metrics["train_fraction"].nunique()) == (10, 4)


def test_embedded_ray_makes_no_remote_connection(demo_run):
    process_log = (demo_run.home_directory / "processes.log").read_text()
    assert "default_worker.py" in process_log, "the audit hook must be installed in Ray's workers"
    assert "dashboard.py" not in process_log, "by default, that process requests cloud metadata addresses"
    assert not (demo_run.home_directory / "blocked_addresses.log").exists()


def test_demo_leaves_no_orphan_process(demo_run):
    working_directories = [process.info["cwd"] for process in psutil.process_iter(["cwd"])]
    assert str(Path.cwd()) in working_directories
    assert str(demo_run.home_directory) not in working_directories


def test_up_to_date_run_imports_no_ray_torch_or_sklearn(demo_run):
    output = run_fmlp("demo", cwd=demo_run.home_directory, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported_packages = set(re.findall(r"\| +(\w+)$", output, re.MULTILINE))
    assert "pyarrow" in imported_packages
    assert not imported_packages & {"ray", "torch", "sklearn"}


def test_unmatched_labels_fail_before_extraction(demo_run, tmp_path):
    label_file = tmp_path / "labels.csv"
    label_file.write_text("image_id,label\nunknown_1,regular\nunknown_2,irregular\n")
    output = run_fmlp("run", demo_run.image_directory, tmp_path / "out", "--labels", label_file, expected_status=2)
    assert "matches no image" in output
    assert not (tmp_path / "out").exists()


def test_shipped_model_was_trained_on_masks_of_shipped_segmenter():
    assert list(load_shipped_model().card.segmenters) == [compute_segmenter_hash(read_shipped_weights())]


def test_commands_read_format_1_output_directory(tmp_path):
    output_directory = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1", tmp_path / "out")
    stored_features, stored_predictions = read_table(output_directory), read_table(output_directory, "predictions")
    assert fmlp_jobs.status(output_directory)["counts"] == {
        "ok": 30,
        "no_lesion": 1,
        "error": 1,
        "missing": 1,
        "excluded": 0,
    }

    shutil.rmtree(output_directory / "predictions")
    fmlp_jobs.predict(output_directory)
    probabilities = read_table(output_directory, "predictions")["p_irregular"]
    assert probabilities.tolist() == pytest.approx(stored_predictions["p_irregular"].tolist())

    fmlp_jobs.report(output_directory)
    assert stored_predictions["model"][0] in (output_directory / "reports/index.html").read_text()
    assert fmlp_jobs.export_masks(output_directory, tmp_path / "masks")["export"]["masks"] == 31
    assert read_table(output_directory).equals(stored_features)


@pytest.mark.slow
def test_run_with_other_target_also_updates_border_results_after_images_move(demo_run, tmp_path):
    source_directory, output_directory, label_file = tmp_path / "images", tmp_path / "out", tmp_path / "labels.csv"
    shutil.copytree(demo_run.image_directory, source_directory / "old")
    label_rows = "".join(f"generated_{seed:03d},{seed % 2}\n" for seed in range(DEMO_LESION_COUNT))
    label_file.write_text(f"image_id,melanoma\n{label_rows}")
    fmlp_jobs.extract(source_directory, output_directory, limit=60)
    (source_directory / "old").rename(source_directory / "new")

    fmlp_jobs.run(source_directory, output_directory, labels=label_file, seeds=2)

    score_columns = {output_directory: "p_irregular", output_directory / "targets/melanoma": "p_positive"}
    for target_directory, score_column in score_columns.items():
        assert read_table(target_directory, "predictions")[score_column].count() == DEMO_LESION_COUNT
        assert (target_directory / "reports/index.html").exists()
