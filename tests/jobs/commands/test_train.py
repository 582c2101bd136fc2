import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fmlp_jobs
from fmlp_core.border.measures import measure_border
from fmlp_core.evaluation.comparison import compare_models
from fmlp_core.imaging.masks import pack_mask
from fmlp_core.synthetic import generate_lesion
from fmlp_jobs.config import TrainConfig
from fmlp_jobs.inputs.lesions import LesionReader
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.models import Target
from fmlp_jobs.training import distributed
from fmlp_jobs.training.training_set import build_training_set
from tests.support.command import run_fmlp
from tests.support.feature_tables import generate_feature_rows, write_features

LESION_COUNT = 160
FEMALE_COUNT = 60
LESIONS_PER_PATIENT = 3
SEED_COUNT = 2
SPLIT_COUNT = 4 * SEED_COUNT  # four train fractions


class TrainingRun(NamedTuple):
    output_directory: Path
    result: dict


def write_labels(path, is_irregular):
    indices = np.arange(len(is_irregular))
    columns = {
        "isic_id": [f"lesion_{index}" for index in indices],
        "label": np.where(is_irregular, "irregular", "regular"),
        "patient_id": indices // LESIONS_PER_PATIENT,
        "sex": np.where(indices < FEMALE_COUNT, "Female", "male"),
    }
    pd.DataFrame(columns).to_csv(path)
    return path


def open_border_target(output_directory):
    return Target(resolve_location(str(output_directory)))


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("training")
    feature_rows = generate_feature_rows(LESION_COUNT, fractal_dimension=[None, 1.1, 1.2] * 53 + [1.0])
    write_features(output_directory, feature_rows, rows_per_part=50)
    label_file = write_labels(output_directory / "labels.csv", np.arange(LESION_COUNT) % 2)
    record = fmlp_jobs.train(output_directory, label_file, seeds=SEED_COUNT, study=True)
    return TrainingRun(output_directory, record["train"])


def test_all_classifiers_are_evaluated_on_the_saved_grouped_splits(training_run):
    output_directory, result = training_run
    metrics = pd.read_parquet(output_directory / "reports/metrics.parquet")
    assert metrics.groupby("kind").model.nunique().to_dict() == {"baseline": 7, "control": 3, "fuzzy": 2, "plain": 1}
    assert len(metrics.drop_duplicates(["model", "train_fraction", "seed"])) == len(metrics) == 13 * SPLIT_COUNT

    splits = pd.read_parquet(output_directory / "models" / result["version"] / "splits.parquet")
    splits["patient"] = splits.image_id.str.removeprefix("lesion_").astype(int) // LESIONS_PER_PATIENT
    assert splits.groupby(["train_fraction", "seed", "patient"]).side.nunique().max() == 1
    test_sizes = splits[splits.side == "test"].groupby(["train_fraction", "seed"]).size()
    assert metrics.groupby(["train_fraction", "seed"]).n_test.max().to_dict() == test_sizes.to_dict()


def test_each_task_runs_on_exactly_one_worker(training_run):
    ensemble_count, ablation_count = 2, 4 * SEED_COUNT  # four label noise rates
    task_count = sum(worker["tasks"] for worker in training_run.result["workers"])
    assert task_count == ensemble_count + SPLIT_COUNT + ablation_count


def test_distributed_metrics_equal_single_process_metrics(training_run):
    output_directory = training_run.output_directory
    config = TrainConfig(out=output_directory, labels=output_directory / "labels.csv")
    reader = LesionReader(resolve_location(str(output_directory)))
    dataset = build_training_set(config, reader, reader.read_labels(config)).dataset
    expected = pd.DataFrame(fit.to_row() for fit in compare_models(dataset, train_fraction=0.7, seed=1))
    stored_metrics = pd.read_parquet(output_directory / "reports/metrics.parquet").query(
        "train_fraction == 0.7 and seed == 1"
    )
    deterministic_columns = [name for name in expected if not name.endswith("seconds")]
    assert stored_metrics[deterministic_columns].to_dict("records") == expected[deterministic_columns].to_dict(
        "records"
    )


def test_large_workload_runs_on_ray_train_with_the_same_results(training_run, tmp_path, monkeypatch):
    output_directory = shutil.copytree(training_run.output_directory, tmp_path / "out")
    (output_directory / "reports/summary.json").unlink()
    monkeypatch.setattr(distributed, "_MAX_LOCAL_LESIONS_TIMES_TASKS", 0)
    result = fmlp_jobs.train(output_directory, output_directory / "labels.csv", seeds=SEED_COUNT)["train"]
    assert (training_run.result["trainer"], result["trainer"]) == (distributed.LOCAL_TRAINER, distributed.RAY_TRAINER)
    assert (result["version"], result["auc"]) == (training_run.result["version"], training_run.result["auc"])
    assert os.getpid() not in {worker["pid"] for worker in result["workers"]}


def test_summary_is_consistent_with_the_stored_tables(training_run):
    output_directory, result = training_run
    summary = open_border_target(output_directory).read_training_summary()
    heldout_scores = pd.read_parquet(output_directory / "reports/heldout.parquet")
    assert result["promoted"]
    assert summary.model.auc.mean == pytest.approx(roc_auc_score(heldout_scores.positive, heldout_scores.p))

    subgroup_sizes = [(subgroup.value, subgroup.count) for subgroup in summary.subgroups]
    assert subgroup_sizes == [("female", FEMALE_COUNT), ("male", LESION_COUNT - FEMALE_COUNT)]
    female_rows = heldout_scores[heldout_scores.sex == "female"]
    assert summary.subgroups[0].auc.mean == pytest.approx(roc_auc_score(female_rows.positive, female_rows.p))

    fits = pd.read_parquet(output_directory / "reports/metrics.parquet").query("train_fraction == 0.8")
    fuzzy_fits = fits[fits.kind == "fuzzy"].iloc[::-1]  # reversed, because a tie selects the last bound
    selected_fits = fuzzy_fits.loc[fuzzy_fits.groupby("seed").validation_auc.idxmax()]
    expected_difference = selected_fits.auc.mean() - fits[fits.model == "MLP"].auc.mean()
    assert summary.paired[0].auc.mean == pytest.approx(expected_difference)
    assert len(summary.study.rows) == 5 * 4  # variants times label noise rates


def test_unchanged_inputs_skip_training_without_importing_ray_torch_or_sklearn(training_run):
    script = f"""
import json, sys
import fmlp_jobs

output_directory = sys.argv[1]
training = fmlp_jobs.train(output_directory, output_directory + "/labels.csv", seeds={SEED_COUNT})["train"]
prediction = fmlp_jobs.predict(output_directory)["predict"]
imported_modules = [name for name in ("ray", "torch", "sklearn") if name in sys.modules]
print(json.dumps([training["skipped"], prediction["model"], imported_modules]))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script, training_run.output_directory], text=True)
    assert json.loads(stdout) == [True, training_run.result["version"], []]


@pytest.mark.slow
def test_shuffled_labels_score_at_chance_and_are_not_promoted(training_run, tmp_path):
    output_directory = shutil.copytree(training_run.output_directory, tmp_path / "out")
    previous_version = training_run.result["version"]
    label_file = write_labels(output_directory / "labels.csv", np.random.default_rng(0).permutation(LESION_COUNT) % 2)
    assert "saved but not promoted" in run_fmlp(
        "train", output_directory, "--labels", label_file, "--seeds", SEED_COUNT
    )

    target = open_border_target(output_directory)
    assert target.list_model_versions() == sorted([previous_version, target.read_training_summary().model.version])
    assert pd.read_parquet(output_directory / "reports/metrics.parquet").auc.mean() == pytest.approx(0.5, abs=0.08)
    assert fmlp_jobs.predict(output_directory)["predict"]["model"] == previous_version


def test_paper_protocol_oversamples_the_minority_class_and_saves_no_model(bucket_uri, tmp_path):
    is_irregular = np.arange(30) % 6 > 0
    masks = [
        generate_lesion(seed, irregular, size=(256, 192))[1] for seed, irregular in enumerate(is_irregular.tolist())
    ]
    measures = pd.DataFrame(map(measure_border, masks)).to_dict("list")
    uris = [f"/{'demo/generated/images/generated_' if index < 4 else 'archive/'}{index}.jpg" for index in range(30)]
    write_features(bucket_uri, generate_feature_rows(30, uri=uris, mask=list(map(pack_mask, masks)), **measures))
    label_file = write_labels(tmp_path / "labels.csv", is_irregular)
    result = fmlp_jobs.train(bucket_uri, label_file, protocol="paper", seeds=SEED_COUNT)["train"]
    assert list(result) == ["target", "protocol", "labels", "skipped", "trainer", "workers"]

    target = open_border_target(bucket_uri)
    assert target.list_model_versions() == []
    assert target.read_training_summary() is None
    paper_page = (target.paper_reports_directory / "index.html").read()
    assert b"Untrained network" in paper_page
    fmlp_jobs.report(bucket_uri, no_images=True)
    for page in (paper_page, (target.reports_directory / "index.html").read()):
        assert b"4 of these lesions are generated, not photographed" in page

    summary = target.read_paper_summary()
    assert summary.rows.model_dump() == {"original": 30, "augmented": 20, "total": 50}
    models = summary.example.models
    assert models["F-MLP"].accuracy == max(models["F-MLP lower"].accuracy, models["F-MLP upper"].accuracy)
    assert models["Untrained network"].auc == pytest.approx(models["F-MLP lower"].auc, abs=0.05)
    expected_median = np.median(np.compress(is_irregular, measures["convexity_plain"]))
    assert summary.boxes["convexity_plain"]["irregular"].med == pytest.approx(expected_median)
    assert fmlp_jobs.train(bucket_uri, label_file, protocol="paper", seeds=SEED_COUNT)["train"]["skipped"]
