"""Rows of a moved, remounted, uploaded or archived SOURCE get the new URIs, but only if the content matches."""

import os
import shutil
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fmlp_jobs
from fmlp_jobs import UsageError
from fmlp_jobs.commands.extract import moves, verification
from fmlp_jobs.commands.extract.path_matching import pair_paths
from fmlp_jobs.inputs.metadata import MATCH_COLUMNS, load_metadata
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.local import LocalLocation
from fmlp_jobs.tables.features import open_features_table, resolve_moved_uris
from tests.support.paths import REPOSITORY_ROOT
from tests.support.simulated_extraction import read_rows, simulate_extraction, simulate_mask, write_files

FILES = {f"p{patient}/IMG_{index}.jpg": b"image %d %d" % (patient, index) for patient in range(3) for index in range(4)}


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A SOURCE with repeated file names, which `tmp_path / "out"` has extracted."""
    monkeypatch.setattr(moves, "SAMPLE_SIZE", 2)
    source = write_files(tmp_path / "images", FILES)
    simulate_extraction(source, tmp_path / "out")
    return source


def copy_with_new_mtimes(source, destination):
    return shutil.copytree(source, destination, copy_function=shutil.copyfile)


def assert_table_matches_files(output_directory, root, files):
    rows = read_rows(output_directory)
    assert {uri: (row["status"], row["mask"]) for uri, row in rows.items()} == {
        f"{root}/{path}": ("ok", simulate_mask(content)) for path, content in files.items()
    }


@pytest.mark.parametrize("kind", ["renamed", "copied", "into a parent", "zip", "zip with a top directory", "s3"])
def test_moved_source_keeps_its_rows_without_processing(source, tmp_path, kind, request):
    match kind:
        case "renamed":
            new_source = root = source.rename(tmp_path / "new")
        case "copied":
            new_source = root = copy_with_new_mtimes(source, tmp_path / "new")
        case "into a parent":
            new_source, root = tmp_path / "all", shutil.move(source, tmp_path / "all/2026")
        case "zip":
            new_source = shutil.make_archive(tmp_path / "new", "zip", source)
            root = f"{new_source}!"
        case "zip with a top directory":
            new_source = shutil.make_archive(tmp_path / "new", "zip", tmp_path, "images")
            root = f"{new_source}!/images"
        case "s3":
            bucket_uri = request.getfixturevalue("bucket_uri")
            new_source = root = request.getfixturevalue("s3_server").upload_directory(source, f"{bucket_uri}/images")
    output_directory = tmp_path / "out"
    assert simulate_extraction(new_source, output_directory, dry_run=True)["moved_row_count"] == len(FILES)
    assert_table_matches_files(output_directory, source, FILES)

    result = simulate_extraction(new_source, output_directory)
    assert (result["moved_row_count"], result["unchanged"], result["processed"]) == (len(FILES), len(FILES), 0)
    assert_table_matches_files(output_directory, root, FILES)
    result = simulate_extraction(new_source, output_directory)
    assert (result["moved_row_count"], result["verified_image_count"], result["processed"]) == (0, 0, 0)


def test_move_updates_uris_in_table_with_format_1_columns(source, tmp_path):
    stored_part = next((REPOSITORY_ROOT / "tests/stored/format-1").glob("**/features/part-00000.parquet"))
    table = open_features_table(resolve_location(str(tmp_path / "out")))
    table.write_part(0, table.read_part(0, pq.read_schema(stored_part).names))
    (tmp_path / "out/features.json").unlink()
    new_source = copy_with_new_mtimes(source, tmp_path / "new")
    assert simulate_extraction(new_source, tmp_path / "out")["processed"] == 0
    assert_table_matches_files(tmp_path / "out", new_source, FILES)


@pytest.mark.slow
def test_many_moved_files_are_verified_by_ray_workers(source, tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "MAX_DRIVER_IMAGE_COUNT", 0)
    new_source = write_files(copy_with_new_mtimes(source, tmp_path / "new"), {"p1/IMG_1.jpg": b"same size"})
    record = simulate_extraction(new_source, tmp_path / "out")
    assert (record["verified_image_count"], record["reasons"]) == (len(FILES) - moves.SAMPLE_SIZE - 1, {"changed": 1})


def test_move_detects_edited_added_and_deleted_files(source, tmp_path):
    new_source = copy_with_new_mtimes(source, tmp_path / "new")
    shutil.rmtree(source)
    edited_files = {"p1/IMG_1.jpg": b"same size", "p1/IMG_2.jpg": b"another size", "p3/new.jpg": b"new"}
    write_files(new_source, edited_files)
    (new_source / "p1/IMG_3.jpg").unlink()
    result = simulate_extraction(new_source, tmp_path / "out")
    assert (result["reasons"], result["missing"]) == ({"new": 1, "changed": 2}, 1)
    simulate_extraction(new_source, tmp_path / "out", prune=True)
    assert_table_matches_files(
        tmp_path / "out",
        new_source,
        {path: content for path, content in (FILES | edited_files).items() if path != "p1/IMG_3.jpg"},
    )


def test_unmatched_rows_are_retained_while_the_old_source_exists(source, tmp_path, caplog):
    new_source = copy_with_new_mtimes(source, tmp_path / "new")
    (new_source / "p1/IMG_3.jpg").unlink()
    simulate_extraction(new_source, tmp_path / "out")
    assert f"1 row(s) of {source} have no counterpart" in caplog.text
    assert read_rows(tmp_path / "out")[f"{source}/p1/IMG_3.jpg"]["status"] == "ok"


def test_move_is_completed_after_a_run_with_a_limit(source, tmp_path):
    new_source = source.rename(tmp_path / "new")
    assert simulate_extraction(new_source, tmp_path / "out", limit=3)["moved_row_count"] == 3
    assert simulate_extraction(new_source, tmp_path / "out")["processed"] == 0
    assert_table_matches_files(tmp_path / "out", new_source, FILES)


def test_move_is_detected_after_a_run_with_only_read_errors(source, tmp_path):
    new_source = tmp_path / "links"
    for path in FILES:
        (new_source / path).parent.mkdir(parents=True, exist_ok=True)
        (new_source / path).symlink_to(tmp_path / "disk" / path)
    assert simulate_extraction(new_source, tmp_path / "out")["statuses"] == {"error": len(FILES)}
    source.rename(tmp_path / "disk")
    assert simulate_extraction(new_source, tmp_path / "out")["processed"] == 0
    assert_table_matches_files(tmp_path / "out", new_source, FILES)


def test_renamed_subdirectory_keeps_its_rows(source, tmp_path):
    (source / "p1").rename(source / "patient 1")
    result = simulate_extraction(source, tmp_path / "out", prune=True)
    assert (result["moved_row_count"], result["pruned"], result["processed"]) == (4, 0, 0)
    assert_table_matches_files(
        tmp_path / "out", source, {path.replace("p1", "patient 1"): content for path, content in FILES.items()}
    )


def test_different_content_with_equal_paths_sizes_and_mtimes_is_not_a_move(source, tmp_path):
    other_source = write_files(tmp_path / "other", {path: content.upper() for path, content in FILES.items()})
    for path in FILES:
        shutil.copystat(source / path, other_source / path)
    shutil.rmtree(source)
    result = simulate_extraction(other_source, tmp_path / "out")
    assert (result["moved_row_count"], result["reasons"]) == (0, {"new": len(FILES)})
    assert len(read_rows(tmp_path / "out")) == 2 * len(FILES)


def test_new_image_does_not_reuse_row_of_deleted_image_with_same_name(source, tmp_path):
    (source / "p0/IMG_0.jpg").unlink()
    write_files(source, {"p9/IMG_0.jpg": b"image 9 0"})
    result = simulate_extraction(source, tmp_path / "out")
    assert (result["moved_row_count"], result["missing"], result["reasons"]) == (0, 1, {"new": 1})


def test_second_source_with_a_few_copies_leaves_the_first_one_intact(source, tmp_path):
    other_files = {"p0/IMG_0.jpg": FILES["p0/IMG_0.jpg"], "a.jpg": b"a", "b.jpg": b"b"}
    assert simulate_extraction(write_files(tmp_path / "other", other_files), tmp_path / "out")["moved_row_count"] == 0
    assert simulate_extraction(source, tmp_path / "out")["unchanged"] == len(FILES)


def test_renamed_source_reads_only_a_sample(source, tmp_path):
    new_source, read_uris = source.rename(tmp_path / "new"), []
    read_file = LocalLocation.read

    def record_read(location):
        read_uris.append(location.uri)
        return read_file(location)

    with mock.patch.object(LocalLocation, "read", record_read):
        simulate_extraction(new_source, tmp_path / "out")
    assert sum(uri.endswith(".jpg") for uri in read_uris) == moves.SAMPLE_SIZE


def test_earlier_uris_resolve_until_the_content_changes(source, tmp_path):
    def resolve_uris(*uris):
        table = open_features_table(resolve_location(str(tmp_path / "out")))
        return resolve_moved_uris(pa.array(list(map(str, uris))), table).to_pylist()

    simulate_extraction(second_source := source.rename(tmp_path / "second"), tmp_path / "out")
    simulate_extraction(third_source := second_source.rename(tmp_path / "third"), tmp_path / "out")
    os.utime(third_source / "p0/IMG_0.jpg", (1, 1))
    write_files(third_source, {"p1/IMG_0.jpg": b"another image"})
    assert simulate_extraction(third_source, tmp_path / "out")["processed"] == 2
    assert resolve_uris(source / "p0/IMG_0.jpg", second_source / "p0/IMG_0.jpg") == [f"{third_source}/p0/IMG_0.jpg"] * 2
    assert resolve_uris(source / "p1/IMG_0.jpg") == [f"{source}/p1/IMG_0.jpg"]


def test_stored_metadata_applies_to_moved_source(source, tmp_path):
    (tmp_path / "metadata.csv").write_text("path,consent\n" + "".join(f"{source}/{path},{path}\n" for path in FILES))
    simulate_extraction(source, tmp_path / "out", metadata=tmp_path / "metadata.csv")
    simulate_extraction(new_source := source.rename(tmp_path / "new"), tmp_path / "out")
    assert read_metadata_column(tmp_path / "out", "consent") == {f"{new_source}/{path}": path for path in FILES}


@given(
    st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join), min_size=1),
    st.sampled_from(["", "/x"]),
)
def test_every_path_is_paired_with_itself_under_another_root(paths, top_directory):
    paths = sorted(paths)
    old_uris = pa.chunked_array([[f"/old/{path}" for path in paths]])
    new_uris = pa.chunked_array([[f"/new{top_directory}/{path}" for path in reversed(paths)]])
    old_indices, new_indices = pair_paths(old_uris, "/old", new_uris, "/new")
    assert (old_indices.tolist(), new_indices.tolist()) == (list(range(len(paths))), list(range(len(paths)))[::-1])


def write_consent_file(path, prefix=""):
    """Write metadata in which only the images under `p1` have `consent=yes`."""
    rows = (f"{prefix}{name},{'yes' if name.startswith('p1') else 'no'}\n" for name in FILES)
    path.write_text("path,consent\n" + "".join(rows))
    return path


def read_metadata_column(output_directory, name):
    location = resolve_location(str(output_directory))
    images = open_features_table(location).scan(MATCH_COLUMNS)
    values = load_metadata(location, images).columns.to_table()[name].to_pylist()
    return dict(zip(images["uri"].to_pylist(), values, strict=True))


@pytest.mark.parametrize("prefix", ["", "images/", "{source}/"])
@pytest.mark.parametrize("is_metadata_repeated", [False, True])
@pytest.mark.parametrize("move", [shutil.move, copy_with_new_mtimes])
def test_where_selects_the_same_images_after_each_move(tmp_path, prefix, is_metadata_repeated, move):
    source, output_directory = write_files(tmp_path / "images", FILES), tmp_path / "out"
    options = {"metadata": write_consent_file(tmp_path / "consent.csv", prefix.format(source=source))}
    simulate_extraction(source, output_directory, where="consent=yes", **options)
    for name in ("second", "third"):
        source = move(source, tmp_path / name)
        for moved_row_count in (4, 0):
            result = simulate_extraction(
                source, output_directory, where="consent=yes", **(options if is_metadata_repeated else {})
            )
            assert (result["listed"], result["moved_row_count"], result["processed"]) == (4, moved_row_count, 0)
        assert_table_matches_files(
            output_directory, source, {path: content for path, content in FILES.items() if path.startswith("p1")}
        )


def test_single_moved_file_does_not_transfer_metadata_to_destination_source(tmp_path):
    output_directory, names = tmp_path / "out", [f"IMG_{index}.jpg" for index in range(4)]
    first_source, second_source = (
        write_files(tmp_path / source_name, {name: f"{source_name} {name}".encode() for name in names})
        for source_name in "ab"
    )
    write_files(first_source, {"moved.jpg": b"moved"})
    (tmp_path / "a.csv").write_text("file,consent\n" + "".join(f"{name},yes\n" for name in [*names, "moved.jpg"]))
    simulate_extraction(first_source, output_directory, metadata=tmp_path / "a.csv")
    (first_source / "moved.jpg").rename(second_source / "moved.jpg")
    assert simulate_extraction(second_source, output_directory)["moved_row_count"] == 1

    with pytest.raises(UsageError, match="OUT has none for this SOURCE"):
        simulate_extraction(second_source, output_directory, where="consent=yes")
    consenting_uris = {uri for uri, value in read_metadata_column(output_directory, "consent").items() if value}
    assert consenting_uris == {*(f"{first_source}/{name}" for name in names), f"{second_source}/moved.jpg"}


@pytest.mark.parametrize("directories", [["p1"], ["p0", "p1", "p2"]])
def test_relative_metadata_paths_match_after_subdirectory_rename(source, tmp_path, directories):
    simulate_extraction(source, tmp_path / "out", metadata=write_consent_file(tmp_path / "consent.csv"))
    for directory in directories:
        (source / directory).rename(source / f"{directory} renamed")
        assert simulate_extraction(source, tmp_path / "out")["processed"] == 0
    consent_by_uri = read_metadata_column(tmp_path / "out", "consent")
    assert consent_by_uri == {uri: "yes" if "/p1 renamed/" in uri else "no" for uri in consent_by_uri}
    assert simulate_extraction(source, tmp_path / "out", where="consent=yes")["listed"] == 4


def test_copied_subset_does_not_modify_rows_of_existing_source(source, tmp_path):
    earlier_rows = read_rows(tmp_path / "out")
    subset_files = {path: content for path, content in FILES.items() if path.startswith("p0")} | {
        "p0/IMG_1.jpg": b"other"
    }
    assert simulate_extraction(write_files(tmp_path / "subset", subset_files), tmp_path / "out")["moved_row_count"] == 0
    assert earlier_rows.items() <= read_rows(tmp_path / "out").items()


def test_incremental_upload_reports_duplicate_rows(source, tmp_path, caplog):
    for directory in ("p0", "p1", "p2"):
        copy_with_new_mtimes(source / directory, tmp_path / "new" / directory)
        simulate_extraction(tmp_path / "new", tmp_path / "out")
    assert f"4 row(s) of {source} have no counterpart" in caplog.text
    fmlp_jobs.remove_source(tmp_path / "out", source)
    assert_table_matches_files(tmp_path / "out", tmp_path / "new", FILES)


def test_rows_that_where_no_longer_selects_are_reported(source, tmp_path, caplog):
    metadata = write_consent_file(tmp_path / "consent.csv")
    simulate_extraction(source, tmp_path / "out", metadata=metadata, where="consent=yes")
    assert f"8 image(s) that --where does not select, such as {source}/p0/IMG_0.jpg" in caplog.text


@pytest.mark.parametrize("prefix", ["", "{source}/"])
def test_run_accepts_labels_that_name_the_paths_before_a_move(tmp_path, prefix):
    files = {
        f"{label}/{index}.jpg": f"{label} {index}".encode() for label in ("regular", "irregular") for index in range(5)
    }
    source, output_directory = write_files(tmp_path / "images", files), tmp_path / "out"
    rows = (f"{prefix.format(source=source)}{path},{path.partition('/')[0]}\n" for path in files)
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows))
    simulate_extraction(source, output_directory)
    (source / "irregular").rename(source / "renamed")
    for moved_row_count in (5, 0):
        record = fmlp_jobs.run(source, output_directory, labels=tmp_path / "labels.csv", dry_run=True)
        assert record["extract"]["moved_row_count"] == moved_row_count
        simulate_extraction(source, output_directory)
