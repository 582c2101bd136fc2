"""Updates of stored rows by a rerun. An error replaces an `ok` row only if its inputs changed or were invalid."""

import os
import shutil
from unittest import mock

import pytest

from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs import JobError, UsageError
from fmlp_jobs.commands.extract import command, moves, plan
from fmlp_jobs.commands.extract.prune_guard import find_prune_refusal
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import open_features_table
from tests.support.simulated_extraction import read_rows, simulate_extraction, simulate_mask, write_files

FILES = {f"batch{index // 6}/{index}.jpg": b"image %d" % index for index in range(12)}
FIRST_PATH = "batch0/0.jpg"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def source(tmp_path, output_directory):
    source = write_files(tmp_path / "images", FILES)
    simulate_extraction(source, output_directory)
    return source


def list_changed_uris(output_directory, earlier_rows):
    return [uri for uri, row in read_rows(output_directory).items() if row != earlier_rows.get(uri)]


def test_partial_masks_change_only_the_rows_that_have_one(source, output_directory, tmp_path, caplog):
    earlier_rows, mask_directory = (
        read_rows(output_directory),
        write_files(tmp_path / "masks", {"0_mask.png": b"drawn"}),
    )
    result = simulate_extraction(source, output_directory, masks=mask_directory)
    assert (result["retained_mask_count"], result["statuses"]) == (11, {"ok": 1})
    assert "11 image(s) have no mask" in caplog.text
    assert list_changed_uris(output_directory, earlier_rows) == [f"{source}/{FIRST_PATH}"]
    assert simulate_extraction(source, output_directory, masks=mask_directory)["reasons"] == {}


def test_image_without_a_mask_keeps_its_row_unless_its_content_changes(source, output_directory, tmp_path):
    mask_directory = write_files(tmp_path / "masks", {"0_mask.png": b"drawn"})
    os.utime(source / "batch0/1.jpg", (1, 1))
    write_files(source, {"batch0/2.jpg": b"edited", "new.jpg": b"new"})
    assert simulate_extraction(source, output_directory, masks=mask_directory)["verified_image_count"] == 1
    errors_by_image = {
        row["image_id"]: row["error"] for row in read_rows(output_directory).values() if row["status"] != "ok"
    }
    assert errors_by_image == dict.fromkeys(["2", "new"], "no mask: simulated")


def test_invalid_mask_does_not_replace_an_ok_row(source, output_directory, tmp_path, caplog):
    mask_directory = write_files(tmp_path / "masks", {"0_mask.png": b"damaged"})
    result = simulate_extraction(source, output_directory, masks=mask_directory)
    assert result["reprocessing_errors"] == {f"{source}/{FIRST_PATH}": "bad mask: simulated"}
    assert "bad mask: simulated" in caplog.text
    assert read_rows(output_directory)[f"{source}/{FIRST_PATH}"]["mask"] == simulate_mask(FILES[FIRST_PATH])


@pytest.mark.parametrize("kind", [ErrorKind.UNREADABLE, ErrorKind.ARCHIVED, ErrorKind.CRASHED, ErrorKind.UNEXPECTED])
def test_failed_reprocessing_retains_the_row_and_sets_retry(source, output_directory, kind):
    uri = f"{source}/{FIRST_PATH}"
    earlier_row = read_rows(output_directory)[uri]
    assert (
        simulate_extraction(source, output_directory, weights=b"new", failures={uri: kind}.get)[
            "failed_reprocessing_count"
        ]
        == 1
    )
    assert read_rows(output_directory)[uri] == earlier_row | {"retry": True}
    assert simulate_extraction(source, output_directory, weights=b"new")["reasons"] == {"segmenter": 1}
    assert read_rows(output_directory)[uri]["mask"] == simulate_mask(FILES[FIRST_PATH], b"new")


def test_file_that_became_damaged_replaces_its_row(source, output_directory):
    write_files(source, {FIRST_PATH: b"damaged"})
    assert simulate_extraction(source, output_directory)["failed_reprocessing_count"] == 0
    row = read_rows(output_directory)[f"{source}/{FIRST_PATH}"]
    assert (row["status"], row["mask"]) == ("error", None)


def test_rows_of_broken_file_symlinks_are_retained(tmp_path, output_directory):
    link_target_directory, source = write_files(tmp_path / "disk", FILES), tmp_path / "links"
    shutil.copytree(link_target_directory, source, copy_function=os.symlink)
    simulate_extraction(source, output_directory)
    earlier_rows = read_rows(output_directory)
    link_target_directory.rename(tmp_path / "away")
    assert simulate_extraction(source, output_directory, prune=True)["failed_reprocessing_count"] == len(FILES)
    assert read_rows(output_directory) == {uri: row | {"retry": True} for uri, row in earlier_rows.items()}
    (tmp_path / "away").rename(link_target_directory)
    assert simulate_extraction(source, output_directory)["processed"] == 0
    assert read_rows(output_directory) == earlier_rows


def test_rows_under_broken_directory_symlink_are_not_pruned(source, tmp_path, output_directory, caplog):
    link_target_directory = write_files(tmp_path / "disk", {"2026/a.jpg": b"a"})
    (source / "linked").symlink_to(link_target_directory)
    simulate_extraction(source, output_directory)
    earlier_rows = read_rows(output_directory)
    link_target_directory.rename(tmp_path / "away")
    (source / FIRST_PATH).unlink()
    assert simulate_extraction(source, output_directory, prune=True)["pruned"] == 1
    assert read_rows(output_directory) == {uri: row for uri, row in earlier_rows.items() if FIRST_PATH not in uri}
    assert f"1 row(s) are under a symbolic link without a target, such as {source}/linked" in caplog.text


@pytest.mark.parametrize("source_path", ["images/p2", "images/p2/IMG_1.jpg"])
def test_mask_of_a_sibling_directory_is_not_used(tmp_path, output_directory, source_path):
    files = {"images/p1/IMG_1.jpg": b"1", "images/p2/IMG_1.jpg": b"2", "masks/p1/IMG_1_mask.png": b"mask of 1"}
    write_files(tmp_path, files)
    with pytest.raises(UsageError, match="images in several directories have that name"):
        simulate_extraction(tmp_path / source_path, output_directory, masks=tmp_path / "masks")
    simulate_extraction(tmp_path / source_path.replace("p2", "p1"), output_directory, masks=tmp_path / "masks")
    assert [row["mask"] for row in read_rows(output_directory).values()] == [b"mask of 1"]


def test_mismatched_or_invalid_masks_of_release_0_1_0_are_not_retained(tmp_path, output_directory):
    names = ("p1/a", "p2/a", "p1/invalid", "p1/edited", "p1/deleted")
    source = write_files(tmp_path / "images", {f"{name}.jpg": name.encode() for name in names})
    mask_directory = write_files(tmp_path / "masks", {f"{name}_mask.png": b"regular" for name in names})
    for path in mask_directory.rglob("*.png"):
        os.utime(path, (1, 1))
    simulate_extraction(source, output_directory, masks=mask_directory)
    table = open_features_table(resolve_location(str(output_directory)))
    table.write_part(0, table.read_part(0).drop_columns("encoder"))
    # Simulate release 0.1.0, which paired p1/a and p2/a with one mask file and did not validate p1/invalid's mask.
    (mask_directory / "p2/a_mask.png").unlink()
    (mask_directory / "p1/deleted_mask.png").unlink()
    write_files(mask_directory, {"p1/invalid_mask.png": b"damaged", "p1/edited_mask.png": b"damaged"})
    os.utime(mask_directory / "p1/invalid_mask.png", (1, 1))

    simulate_extraction(
        source, output_directory, masks=mask_directory, failures=lambda uri: "p2" in uri and ErrorKind.UNREADABLE
    )
    assert read_rows(output_directory)[f"{source}/p2/a.jpg"]["status"] == "ok"
    simulate_extraction(source, output_directory, masks=mask_directory)
    errors_by_image = {uri: row["error"] for uri, row in read_rows(output_directory).items() if row["status"] != "ok"}
    assert errors_by_image == {
        f"{source}/p2/a.jpg": "no mask: simulated",
        f"{source}/p1/invalid.jpg": "bad mask: simulated",
    }


def test_duplicate_rows_from_release_0_1_0_are_reported(source, tmp_path, output_directory, caplog):
    new_source = source.rename(tmp_path / "new")
    with mock.patch.object(command, "find_moves", moves.match_uris):
        simulate_extraction(new_source, output_directory)
    simulate_extraction(new_source, output_directory)
    assert f"fmlp remove-source {output_directory} {source}" in caplog.text


def test_archived_objects_never_stop_a_run(tmp_path, output_directory):
    source = write_files(tmp_path / "images", FILES)
    result = simulate_extraction(source, output_directory, failures=lambda uri: ErrorKind.ARCHIVED)
    assert result["statuses"] == {"error": len(FILES)}
    assert simulate_extraction(source, output_directory)["reasons"] == {"retry": len(FILES)}


def test_outage_stops_only_the_first_run_and_deletes_no_row(source, output_directory):
    earlier_rows, options = (
        read_rows(output_directory),
        {"weights": b"new", "failures": lambda uri: ErrorKind.UNREADABLE},
    )
    with pytest.raises(JobError, match="12 of the last 12 images failed"):
        simulate_extraction(source, output_directory, **options)
    assert simulate_extraction(source, output_directory, **options)["failed_reprocessing_count"] == len(FILES)
    assert read_rows(output_directory) == {uri: row | {"retry": True} for uri, row in earlier_rows.items()}


def test_remounted_subdirectory_is_restored_without_processing(source, output_directory, tmp_path):
    earlier_rows = read_rows(output_directory)
    (source / "batch1").rename(tmp_path / "away")
    assert simulate_extraction(source, output_directory)["missing"] == 6
    (tmp_path / "away").rename(source / "batch1")
    result = simulate_extraction(source, output_directory)
    assert (result["restored_row_count"], result["processed"]) == (6, 0)
    assert read_rows(output_directory) == earlier_rows


@pytest.mark.parametrize("is_marked_missing", [False, True])
def test_large_prune_requires_matching_confirm_prune(source, output_directory, is_marked_missing):
    shutil.rmtree(source / "batch1")
    if is_marked_missing:
        simulate_extraction(source, output_directory)
    earlier_rows = read_rows(output_directory)
    for confirmed_count in (None, 5):
        with pytest.raises(UsageError, match=r"delete 6 of the 12 rows.*--confirm-prune 6"):
            simulate_extraction(source, output_directory, prune=True, confirm_prune=confirmed_count)
    assert simulate_extraction(source, output_directory, prune=True, dry_run=True)["pruned"] == 6
    assert read_rows(output_directory) == earlier_rows
    simulate_extraction(source, output_directory, prune=True, confirm_prune=6)
    assert len(read_rows(output_directory)) == 6


@pytest.mark.parametrize(
    ("pruned_count", "row_count", "is_refused"),
    [
        (1, 2, False),
        (2, 4, True),
        (5, 24, False),
        (6, 24, True),
        (100, 1000, False),
        (101, 1000, True),
        (1001, 10**6, True),
    ],
)
def test_prune_is_refused_above_count_and_fraction_limits(pruned_count, row_count, is_refused):
    assert bool(find_prune_refusal(pruned_count, row_count, None)) is is_refused


def test_new_measure_version_measures_the_stored_masks(source, output_directory):
    with mock.patch.object(plan, "MEASURE_VERSION", plan.MEASURE_VERSION + 1):
        assert simulate_extraction(source, output_directory)["reasons"] == {"measures": len(FILES)}


def test_rows_are_assigned_to_the_outermost_source_that_listed_them(tmp_path, output_directory):
    source = write_files(tmp_path / "images", {"sub/1.jpg": b"1", "sub/2.jpg": b"2"})
    simulate_extraction(source / "sub", output_directory)
    assert simulate_extraction(source, output_directory)["reasons"] == {}
    (source / "sub/2.jpg").unlink()
    assert simulate_extraction(source / "sub", output_directory)["missing"] == 0
    assert simulate_extraction(source, output_directory)["missing"] == 1
