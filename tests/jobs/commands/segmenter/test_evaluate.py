import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from fmlp_core import analyze
from tests.support.archive import encode_image, get_generated_lesion
from tests.support.command import run_fmlp


def test_evaluate_scores_the_masks_of_analyze_and_skips_invalid_pairs(pair_directories, tmp_path):
    images, masks = pair_directories
    (images / "lesion_002.jpg").write_bytes(b"corrupt")
    shifted_mask, transposed_mask = np.roll(get_generated_lesion(3)[1], 60, axis=1), get_generated_lesion(4)[1].T
    (masks / "lesion_003_segmentation.png").write_bytes(encode_image(shifted_mask * 255, "PNG"))
    (masks / "lesion_004_segmentation.png").write_bytes(encode_image(transposed_mask * 255, "PNG"))
    output = run_fmlp("segmenter", "evaluate", images, masks, "--out", tmp_path / "out")
    assert "2 unreadable pair(s): lesion_002, lesion_004" in output
    scores = pd.read_parquet(tmp_path / "out/scores.parquet")
    assert scores["image_id"][0] == "lesion_003"
    for row in scores[:3].itertuples():
        reference = np.asarray(Image.open(row.mask_uri)) > 0
        assert row.jaccard == pytest.approx(jaccard_score(reference.ravel(), analyze(row.uri).mask.ravel() > 0))
    summary = json.loads((tmp_path / "out/summary.json").read_text())["jaccard"]
    assert summary["low"] < summary["mean"] == pytest.approx(scores["jaccard"].mean())
    assert Image.open(tmp_path / "out/worst.jpg").size == (1024, 768)


def test_evaluate_compares_predicted_masks_with_a_baseline_segmenter(pair_directories, tmp_path):
    images, masks = pair_directories
    predicted_directory = tmp_path / "predicted"
    predicted_directory.mkdir()
    for seed in range(1, 20):  # image 0 has no mask, image 1 a shifted one, and all are at twice the resolution
        mask = np.roll(get_generated_lesion(seed)[1], 60 * (seed == 1), axis=1).repeat(2, 0).repeat(2, 1)
        (predicted_directory / f"lesion_{seed:03}_segmentation.png").write_bytes(encode_image(mask * 255, "PNG"))
    options = ["--predicted-masks", predicted_directory, "--baseline", "shipped", "--out", tmp_path / "out"]
    assert "1 image(s) have no mask" in run_fmlp("segmenter", "evaluate", images, masks, *options)
    scores = pd.read_parquet(tmp_path / "out/scores.parquet")
    reference = get_generated_lesion(1)[1]
    shifted_jaccard = jaccard_score(reference.ravel(), np.roll(reference, 60, axis=1).ravel())
    assert list(scores["jaccard"]) == pytest.approx([0, shifted_jaccard] + [1] * 18)
    assert scores["baseline_jaccard"][1] == pytest.approx(
        jaccard_score(reference.ravel(), analyze(images / "lesion_001.jpg").mask.ravel() > 0)
    )
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["segmenter"], summary["no_lesion_count"], summary["baseline"]["worse_count"]) == ("masks", 1, 2)
    expected_difference = (scores["jaccard"] - scores["baseline_jaccard"]).mean()
    assert summary["baseline"]["jaccard_difference"]["mean"] == pytest.approx(expected_difference)


def test_predicted_masks_and_segmenter_are_mutually_exclusive(tmp_path):
    options = ["--predicted-masks", "predicted", "--segmenter", "shipped"]
    assert "use --baseline" in run_fmlp(
        "segmenter", "evaluate", "images", "masks", *options, expected_status=2, cwd=tmp_path
    )
