"""`fmlp extract` end to end, on real Ray."""

import json
import os
import shutil
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fmlp_jobs
from fmlp_core import analyze
from fmlp_core.imaging.decode import MAX_FILE_BYTES
from fmlp_jobs.commands.extract import chunks
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import open_features_table
from tests.support.archive import (
    encode_image,
    get_generated_lesion,
    read_table,
    select_reproducible_columns,
    write_lesion_images,
)
from tests.support.command import run_fmlp
from tests.support.proxy import serve_fault_proxy
from tests.support.s3 import HAS_MINIO, SECRET_ACCESS_KEY, serve_s3

VALID_JPEG = encode_image(get_generated_lesion(1)[0], quality=92)
# Relative path: (file contents, expected status or error kind)
EDGE_CASE_FILES = {
    "nested/é #1 [a] 100%.JPG": (VALID_JPEG, "ok"),
    "nested/lesion_000.jpg": (VALID_JPEG, "ok"),
    "png with wrong extension.jpg": (encode_image(get_generated_lesion(1)[0], "PNG"), "ok"),
    "blank.png": (encode_image(np.full((300, 400, 3), 200, np.uint8), "PNG"), "no_lesion"),
    "truncated.jpg": (VALID_JPEG[: len(VALID_JPEG) // 2], "damaged"),
    "empty.jpg": (b"", "empty"),
    "html.jpg": (b"<html>", "not an image"),
}
SKIPPED_FILES = ["x_segmentation.png", "x_Segmentation.png", "x_superpixels.png", "LICENSE.txt", ".x.jpg", ".git/x.jpg"]
TYPICAL_IMAGE_COUNT = 6
IMAGE_COUNT = TYPICAL_IMAGE_COUNT + len(EDGE_CASE_FILES)


class CompletedRun(NamedTuple):
    source: os.PathLike
    output_directory: os.PathLike
    console_output: str


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    source = write_lesion_images(tmp_path_factory.mktemp("archive"), range(TYPICAL_IMAGE_COUNT))
    files = {path: contents for path, (contents, _) in EDGE_CASE_FILES.items()} | dict.fromkeys(
        SKIPPED_FILES, VALID_JPEG
    )
    for path, contents in files.items():
        (source / path).parent.mkdir(exist_ok=True)
        (source / path).write_bytes(contents)
    output_directory = tmp_path_factory.mktemp("first_run") / "out"
    return CompletedRun(source, output_directory, run_fmlp("extract", source, output_directory))


@pytest.fixture
def output_copy(first_run, tmp_path):
    """A copy of the first run's output directory, which a test may modify."""
    return shutil.copytree(first_run.output_directory, tmp_path / "out")


@pytest.fixture
def forbid_ray():
    with mock.patch("fmlp_jobs.cluster.connection.get_cluster", side_effect=AssertionError("Ray was started")):
        yield


def test_each_image_file_has_a_row_with_its_status_or_error_kind(first_run):
    table = read_table(first_run.output_directory).set_index("uri")
    assert len(table) == IMAGE_COUNT
    for path, (_, expected_outcome) in EDGE_CASE_FILES.items():
        row = table.loc[str(first_run.source / path)]
        assert (row["error"].split(":")[0] if row["status"] == "error" else row["status"]) == expected_outcome


def test_console_output_is_a_summary_that_counts_skipped_files(first_run):
    assert all(count in first_run.console_output for count in ("2 mask", "1 superpixel", "2 hidden", "1 .txt"))
    assert len(first_run.console_output.splitlines()) == 3, first_run.console_output


def test_stored_measures_equal_those_of_analyze(first_run):
    rows = read_table(first_run.output_directory).query("status == 'ok'").to_dict("records")
    assert len(rows) == 9
    for row in rows:
        assert (row["width"], row["height"]) == (320, 240)
        for name, expected_value in analyze(row["uri"]).measures.items():
            assert row[name] == pytest.approx(expected_value)


def test_rerun_without_changes_starts_no_ray_and_rewrites_no_part(first_run, output_copy, forbid_ray):
    versions_before = open_features_table(resolve_location(str(output_copy))).versions
    result = fmlp_jobs.extract(first_run.source, output_copy)["extract"]
    assert result["unchanged"] == IMAGE_COUNT
    assert "workers" not in result
    assert open_features_table(resolve_location(str(output_copy))).versions == versions_before


def test_status_reports_row_counts_and_runs(first_run):
    status = json.loads(run_fmlp("status", first_run.output_directory, "--json"))
    assert status["counts"] == {"ok": 9, "no_lesion": 1, "error": 3, "excluded": 0, "missing": 0}
    assert status["errors"] == {"damaged": 1, "empty": 1, "not an image": 1}
    assert status["lock"] is None
    assert [(run["outcome"], run["processed"]) for run in status["runs"]] == [("done", IMAGE_COUNT)]
    assert "9 ok" in run_fmlp("status", first_run.output_directory)


def test_multiple_chunks_of_changed_and_remeasured_images_reproduce_the_table(first_run, output_copy, monkeypatch):
    features_table = open_features_table(resolve_location(str(output_copy)))
    rows = features_table.read_part(0)
    changed_ids = ("lesion_002", "blank")
    fingerprints = zip(rows["image_id"].to_pylist(), rows["fingerprint"].to_pylist(), strict=True)
    outdated_columns = {
        "measure_version": pa.repeat(pa.scalar(0, pa.int32()), len(rows)),
        "fingerprint": ["outdated" if image_id in changed_ids else value for image_id, value in fingerprints],
    }
    old_column_names = [name for name in rows.column_names if name != "convexity"]
    features_table.write_part(0, pa.table({name: outdated_columns.get(name, rows[name]) for name in old_column_names}))
    monkeypatch.setattr(chunks, "MAX_STORED_MASK_CHUNK_ROWS", 5)

    result = fmlp_jobs.extract(first_run.source, output_copy)["extract"]

    assert (result["reasons"], result["processed"]) == ({"changed": 2, "measures": 8}, 10)
    assert result["operators"] == ["SegmentAndMeasure", "MeasureMasks"]
    assert sum(worker["images"] for worker in result["workers"] if worker["stage"] == "segment") == 2
    actual, expected = (
        select_reproducible_columns(table.query("status != 'error'"))
        for table in (read_table(output_copy), rows.to_pandas())
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_rerun_with_user_masks_handles_edits_deletions_and_pruning(tmp_path):
    source, mask_directory, output_directory = tmp_path / "images", tmp_path / "masks", tmp_path / "images/results"
    write_lesion_images(source, range(5), mask_directory)
    (mask_directory / "lesion_004_segmentation.png").unlink()
    (mask_directory / "lesion_002_segmentation.png").write_bytes(
        encode_image(get_generated_lesion(2)[1].T * 255, "PNG")
    )
    (source / "broken_link.jpg").symlink_to("nonexistent")
    with (source / "oversized.tif").open("wb") as sparse_file:
        sparse_file.truncate(MAX_FILE_BYTES + 1)
    fmlp_jobs.extract(source, output_directory, masks=mask_directory)
    table = read_table(output_directory).set_index("image_id")
    assert table["error"].dropna().str.split(":").str[0].to_dict() == {
        "lesion_002": "bad mask",
        "lesion_004": "no mask",
        "broken_link": "unreadable",
        "oversized": "too large",
    }
    assert table.loc["lesion_002", ["width", "height"]].tolist() == [320, 240]
    assert table.loc["lesion_001", "area_fraction"] == pytest.approx(get_generated_lesion(1)[1].mean(), rel=0.02)

    (output_directory / "figure.png").write_bytes(VALID_JPEG)
    write_lesion_images(source, [4, 5], mask_directory)
    os.utime(mask_directory / "lesion_000_segmentation.png", (1, 1))
    (source / "lesion_003.jpg").unlink()
    (source / "broken_link.jpg").unlink()
    files_before = sorted(output_directory.rglob("*"))
    dry_run_output = run_fmlp("extract", source, output_directory, "--masks", mask_directory, "--dry-run")
    assert "Would process 3: 1 new, 2 changed" in dry_run_output
    assert sorted(output_directory.rglob("*")) == files_before

    assert fmlp_jobs.extract(source, output_directory, masks=mask_directory)["extract"]["processed"] == 3
    assert fmlp_jobs.status(output_directory)["counts"] == {
        "ok": 4,
        "no_lesion": 0,
        "error": 2,
        "excluded": 0,
        "missing": 2,
    }
    assert (
        fmlp_jobs.extract(source, output_directory, masks=mask_directory, prune=True, limit=1)["extract"]["pruned"] == 0
    )
    assert fmlp_jobs.extract(source, output_directory, masks=mask_directory, prune=True)["extract"]["pruned"] == 2
    assert len(read_table(output_directory)) == 6


def test_where_filters_the_listing_and_marks_no_row_missing(first_run, output_copy, tmp_path, forbid_ray):
    metadata_file = tmp_path / "metadata.csv"
    metadata_file.write_text(
        "isic_id;Image_Type\nlesion_001;Dermoscopic\nlesion_002;clinical\nlesion_003;dermoscopic\n"
    )
    record = fmlp_jobs.extract(first_run.source, output_copy, metadata=metadata_file, where="image_type=dermoscopic")
    assert (record["extract"]["listed"], record["extract"]["missing"]) == (2, 0)
    assert record["extract"]["skipped"]["unselected"] == IMAGE_COUNT - 2
    with pytest.raises(fmlp_jobs.UsageError, match="'clinical'"):
        fmlp_jobs.extract(first_run.source, output_copy, metadata=metadata_file, where={"image_type": "dermatoscopic"})


def test_anonymous_source_on_a_second_s3_server_gives_the_same_table(first_run, bucket_uri, tmp_path):
    output_uri = f"{bucket_uri}/out"
    with serve_s3(tmp_path) as source_server:
        source = source_server.upload_directory(
            first_run.source, f"{source_server.create_bucket(is_public=True)}/images"
        )
        output = run_fmlp("extract", source, output_uri, "--source-anonymous", "--source-endpoint", source_server.url)
    actual, expected = (
        select_reproducible_columns(read_table(location).sort_values("uri"))
        for location in (output_uri, first_run.output_directory)
    )
    pd.testing.assert_frame_equal(actual, expected)
    (record_file,) = (resolve_location(output_uri) / "runs").walk()
    assert SECRET_ACCESS_KEY not in output + resolve_location(record_file.uri).read().decode()


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (["nonexistent", "out"], "does not exist"),
        (["documents", "out"], "only 1 .txt file"),
        (["documents/notes.txt", "out"], "is a file"),
        (["images", "documents/notes.txt"], "Cannot write"),
        (["gs://bucket/images", "out"], "not supported"),
        (["s3://key:hunter2@bucket", "out"], "must not contain credentials"),
        (["images"], "requires 'out'"),
        (["images", "out", "--limit", "0"], "'limit' is not valid"),
        (["images", "out", "--where", "a=b"], "--metadata"),
        (["images", "out", "--segmenter", "documents/notes.txt"], "not a segmenter"),
        (["images", "out", "--masks", "documents"], "no masks"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(tmp_path, arguments, expected_cause):
    write_lesion_images(tmp_path / "images", [0])
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/notes.txt").write_text("notes")
    (line,) = run_fmlp("extract", *arguments, expected_status=2, cwd=tmp_path).splitlines()
    assert expected_cause in line and "hunter2" not in line
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not HAS_MINIO, reason="moto does not check permissions")
def test_inaccessible_bucket_is_a_usage_error(bucket_uri, s3_server, tmp_path, monkeypatch, forbid_ray):
    source = s3_server.upload_directory(write_lesion_images(tmp_path / "images", [0]), bucket_uri)
    output_directory = tmp_path / "out"
    with pytest.raises(fmlp_jobs.UsageError, match="access denied"):
        fmlp_jobs.extract(source, output_directory, source_anonymous=True)
    with pytest.raises(fmlp_jobs.UsageError, match="NoSuchBucket"):
        fmlp_jobs.extract("s3://no-such-bucket", output_directory)
    with pytest.raises(fmlp_jobs.UsageError, match="unknown-profile"):
        fmlp_jobs.extract(source, output_directory, source_profile="unknown-profile")
    with serve_fault_proxy(s3_server, lambda method, path: "AccessDenied" if path.endswith(".jpg") else None) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with pytest.raises(fmlp_jobs.UsageError, match="listed but not read"):
            fmlp_jobs.extract(source, output_directory)
