import pandas as pd
import pytest

from fmlp_core.border.measures import FEATURE_SETS
from fmlp_jobs.config import TrainConfig
from fmlp_jobs.inputs.lesions import LesionReader
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.corrections import CorrectionStore
from fmlp_jobs.tables.features import compute_content_hash
from fmlp_jobs.training.training_set import build_training_set
from tests.support.feature_tables import generate_feature_rows, write_features


def load_training_set(directory, feature_rows, label_count, **label_columns):
    """Store `feature_rows` in several parts, label the first `label_count` image ids, and load the result."""
    write_features(directory, feature_rows, rows_per_part=7)
    label_file = directory / "labels.csv"
    columns = {
        "image_id": [f"lesion_{index}" for index in range(label_count)],
        "label": ["regular", "irregular"] * (label_count // 2),
    }
    pd.DataFrame(columns | label_columns).to_csv(label_file, index=False)
    config, reader = TrainConfig(out=directory, labels=label_file), LesionReader(resolve_location(str(directory)))
    return build_training_set(config, reader, reader.read_labels(config))


def test_groups_link_patients_lesions_and_identical_files(tmp_path):
    patient_ids = ["p", "P", "", "", "q", "", "r", "s", "unknown", "unknown"] + [""] * 14
    lesion_ids = ["", "", "a", "a", "b", "b", "1", "1"] + [""] * 16
    feature_rows = generate_feature_rows(24, content_hash=[str(index) for index in range(23)] + ["0"])
    training_set = load_training_set(tmp_path, feature_rows, 24, PatientID=patient_ids, lesion_id=lesion_ids)

    indices = training_set.table["image_id"].to_pandas().str.removeprefix("lesion_").astype(int)
    groups = [sorted(members) for _, members in indices.groupby(training_set.dataset.group_ids) if len(members) > 1]
    assert sorted(groups) == [[0, 1, 23], [2, 3], [4, 5]]
    assert (training_set.dataset.labels == indices % 2).all()


def test_moved_file_keeps_its_label_and_failed_file_is_excluded(tmp_path):
    image_ids = [f"lesion_{index}" for index in (0, 0, *range(2, 20))]
    feature_rows = generate_feature_rows(20, image_id=image_ids, status=["missing", "ok", "error"] + ["ok"] * 17)
    training_set = load_training_set(tmp_path, feature_rows, 20)

    assert training_set.table["uri"][0].as_py() == "/archive/lesion_1.jpg"
    summary = training_set.label_summary
    assert (summary.ambiguous, summary.unmatched, summary.not_ok, summary.counted) == (0, 1, 1, 18)


@pytest.mark.parametrize(
    ("random_count", "expected_evaluable_count", "expected_note"),
    [(20, 20, "rest on the 20 labels"), (18, 40, "are biased")],
)
def test_informative_labels_are_evaluated_only_if_random_labels_are_too_few(
    tmp_path, random_count, expected_evaluable_count, expected_note
):
    selection = ["random"] * random_count + ["informative"] * (40 - random_count)
    training_set = load_training_set(tmp_path, generate_feature_rows(49), 40, selection=selection)
    assert training_set.dataset.is_evaluable.sum() == expected_evaluable_count
    assert expected_note in training_set.label_summary.notes[-1]


def test_selection_is_ignored_when_every_lesion_is_labeled(tmp_path):
    selection = ["random"] * 20 + ["informative"] * 20
    summary = load_training_set(tmp_path, generate_feature_rows(40), 40, selection=selection).label_summary
    assert (summary.informative, summary.counted) == (0, 40)


def test_excluded_and_mostly_null_lesions_are_omitted(tmp_path):
    null_measures = {name: [None] + [0.5] * 19 for name in FEATURE_SETS["full"][:5]}
    feature_rows = generate_feature_rows(20, status=["ok"] * 19 + ["excluded"], **null_measures)
    image_ids = load_training_set(tmp_path, feature_rows, 20).table["image_id"].to_pylist()
    assert set(image_ids) == {f"lesion_{index}" for index in range(1, 19)}


def test_lesions_with_pending_exclusions_or_corrections_are_omitted(tmp_path):
    content_hashes = [f"hash{index}" for index in range(20)]
    store = CorrectionStore(resolve_location(str(tmp_path)))
    store.set_excluded("hash0", "", is_excluded=True)
    for content_hash in ("hash1", "hash2"):
        store.save_mask(content_hash, "", b"mask")
    corrections = [None, None, compute_content_hash(b"mask")] + [None] * 17
    feature_rows = generate_feature_rows(20, content_hash=content_hashes, correction=corrections)
    training_set = load_training_set(tmp_path, feature_rows, 20)
    assert set(training_set.table["content_hash"].to_pylist()) == set(content_hashes[2:])
    assert training_set.label_summary.not_ok == 2
