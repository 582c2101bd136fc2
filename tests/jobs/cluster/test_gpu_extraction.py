"""`fmlp extract` on a real GPU, against the CPU's results for the same files."""

import pytest
import torch

from fmlp_core import analyze
from fmlp_core.imaging.masks import unpack_mask
from fmlp_jobs.runtime.record import iterate_run_records
from fmlp_jobs.storage import resolve_location
from tests.support.archive import read_table, write_lesion_images
from tests.support.command import run_fmlp

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")]

LESION_COUNT = 10
COPY_COUNT = 7  # 70 images make one full batch and one partial batch


def write_images(source):
    for copy_index in range(COPY_COUNT):
        write_lesion_images(source / f"copy_{copy_index}", range(LESION_COUNT))
    (source / "broken.jpg").write_bytes(b"broken")
    return source


def assert_rows_match_cpu_results(output_directory):
    rows_by_lesion = read_table(output_directory).query("status == 'ok'").groupby("content_hash")
    assert rows_by_lesion.size().tolist() == [COPY_COUNT] * LESION_COUNT
    for _, rows in rows_by_lesion:
        assert len(set(rows["mask"])) == 1, "copies of an image have different masks in different batches"
        row = rows.iloc[0]
        expected = analyze(row["uri"])
        assert unpack_mask(row["mask"]).mean() == pytest.approx(expected.mask.mean(), rel=0.02)
        assert row["convexity"] == pytest.approx(expected.measures["convexity"], abs=0.01)


def test_extract_segments_on_the_gpu_and_matches_the_cpu(tmp_path):
    output_directory = tmp_path / "out"
    run_fmlp("extract", write_images(tmp_path / "images"), output_directory, "--gpus", 1)

    result = next(iterate_run_records(resolve_location(str(output_directory)))).extract
    assert result.gpus == 1
    assert result.operators == ["fetch_and_decode", "SegmentOnGpu", "measure"]
    assert result.statuses == {"ok": LESION_COUNT * COPY_COUNT, "error": 1}
    assert {worker.device for worker in result.workers if worker.stage == "segment"} == {"cuda"}
    assert_rows_match_cpu_results(output_directory)
