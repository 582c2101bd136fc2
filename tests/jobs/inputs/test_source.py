"""Listing each form of SOURCE."""

import pandas as pd
import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.inputs.source import list_source
from fmlp_jobs.storage import S3Options, resolve_location
from fmlp_jobs.storage.local import BROKEN_LINK_VERSION
from tests.support.archive import create_files, write_archive_file
from tests.support.s3 import HAS_MINIO


def list_path(path, **options):
    return list_source(str(path), S3Options(), **options)


def list_ids(path, **options):
    return list_path(path, **options).images["image_id"].to_pylist()


def test_skipped_files_are_counted_by_kind_and_extension(tmp_path):
    images = ["a.JPG", "b.heic", "c.dcm"]
    skipped_paths = [
        "a_mask.png",
        ".DS_Store",
        "__MACOSX/a.jpg",
        "out/figure.png",
        "x.CR2",
        "y.cr2",
        "z.gif",
        "LICENSE",
    ]
    listing = list_path(
        create_files(tmp_path, images + skipped_paths), output_directory=resolve_location(f"{tmp_path}/out")
    )
    assert listing.images["image_id"].to_pylist() == ["a", "b", "c"]
    assert listing.skipped_files.kind_counts == {"mask": 1, "hidden": 2, "output": 1, "other": 4}
    assert listing.skipped_files.get_frequent_extensions() == {".cr2": 2, ".gif": 1, "extensionless": 1}
    assert "2 .cr2" in str(listing.skipped_files)


def test_number_of_counted_extensions_is_bounded(tmp_path):
    listing = list_path(create_files(tmp_path, ["a.jpg", *(f"1.2.840.{index}" for index in range(30))]))
    counts = listing.skipped_files.get_frequent_extensions()
    assert (len(counts), sum(counts.values())) == (11, 30)


def test_photographs_with_the_suffix_of_a_mask_are_images(tmp_path):
    paths = ["left.jpg", "left_lesion.jpg", "arm.png", "arm_lesion.png", "back_lesion.bmp", "jaw_contour.png"]
    paths += ["left_contour.jpg", "skin_streaks.png", "mask.jpg"]
    assert len(list_ids(create_files(tmp_path, paths))) == len(paths)


@pytest.mark.parametrize("name", ["photo.jpg", "face_mask.png"])
def test_single_file_has_the_uri_and_version_of_a_directory_listing(tmp_path, name):
    create_files(tmp_path, [name, "other.jpg"])
    (row,) = list_path(tmp_path / name).images.to_pylist()
    entry = next(entry for entry in resolve_location(str(tmp_path)).walk() if entry.path == name)
    assert (row["uri"], row["version"]) == (entry.uri, entry.version)


def test_single_image_and_single_mask_are_a_pair(tmp_path):
    create_files(tmp_path, ["photo.jpg", "outline.png"])
    listing = list_path(tmp_path / "photo.jpg", masks_path=f"{tmp_path}/outline.png")
    assert listing.images["mask_uri"].to_pylist() == [f"{tmp_path}/outline.png"]


@pytest.mark.parametrize("name", ["images.zip", "images.csv", "images.jpg", "images.tar.gz"])
def test_directory_with_the_extension_of_a_file_is_a_directory(output_uri, name):
    resolve_location(f"{output_uri}/{name}/a.jpg").write(b"a")
    assert list_ids(f"{output_uri}/{name}") == ["a"]


def test_images_and_masks_are_paired_across_archives(tmp_path):
    images = write_archive_file(tmp_path / "Data.zip", {"Data/a.jpg": b"image", "Data/a_superpixels.png": b""})
    masks = write_archive_file(tmp_path / "Truth.tar", {"Truth/a_segmentation.png": b"mask"})
    (row,) = list_path(images, masks_path=str(masks)).images.to_pylist()
    assert row["uri"] == f"{images}!/Data/a.jpg"
    assert [resolve_location(row[name]).read() for name in ("fetch_uri", "mask_uri")] == [b"image", b"mask"]


def test_images_and_masks_are_paired_within_one_archive(tmp_path):
    path = write_archive_file(tmp_path / "set.zip", {"images/a.png": b"image", "gt/a.png": b"mask"})
    for source in (path, f"{path}!/images"):
        (row,) = list_path(source, masks_path=f"{path}!/gt").images.to_pylist()
        assert (row["uri"], resolve_location(row["mask_uri"]).read()) == (f"{path}!/images/a.png", b"mask")


def test_archive_may_be_a_link_to_a_file_without_an_extension(tmp_path):
    write_archive_file(tmp_path / "data.zip", {"a.jpg": b"image"}).rename(tmp_path / "blob")
    (tmp_path / "data.zip").symlink_to("blob")
    assert resolve_location(list_path(tmp_path / "data.zip").images["uri"][0].as_py()).read() == b"image"


@pytest.mark.parametrize(
    ("name", "source", "expected_message"),
    [
        ("data.tar.gz", "data.tar.gz", "cannot be read in place. Unpack it"),
        ("data.zip", "data.zip", "incomplete, damaged, or not a zip"),
        ("data.zip", "", r"only 1 \.zip file\(s\)\. To read an archive, pass its own path"),
        ("notes.pdf", "notes.pdf", "a file of an unknown type"),
        ("data.zip", "typo.zip", "does not exist"),
    ],
)
def test_unusable_source_raises_usage_error_with_suggested_fix(tmp_path, name, source, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        list_path(create_files(tmp_path, [name]) / source)


@pytest.mark.parametrize("file_count", [3, 25], ids=["one request for each file", "one listing"])
def test_manifest_gives_the_rows_of_a_directory_listing(output_uri, file_count):
    directory = resolve_location(output_uri)
    for index in range(file_count + 1):
        (directory / f"images/{index:02}.jpg").write(bytes(index))
    path_templates = ("../images/{:02}.jpg", f"{output_uri}/images/{{:02}}.jpg", "..\\images\\{:02}.jpg")
    rows = [f"x,{path_templates[index % 3 if file_count == 3 else 0].format(index)}" for index in range(file_count)]
    (directory / "lists/manifest.csv").write("\n".join(["note,Path", *rows, rows[0], "blank,"]).encode())
    assert list_path(directory / "lists/manifest.csv").images == list_path(directory / "images").images[:file_count]


def test_parquet_manifest_lists_members_extensionless_and_absent_files(tmp_path, caplog):
    archive = write_archive_file(create_files(tmp_path, ["IM0001"]) / "data.zip", {"a.jpg": b"a", "b.jpg": b"b"})
    pd.DataFrame({"uri": ["IM0001", "absent.jpg", f"{archive}!/b.jpg"]}).to_parquet(tmp_path / "manifest.parquet")
    extensionless_row, absent_row, member_row = list_path(tmp_path / "manifest.parquet").images.to_pylist()
    assert (extensionless_row["image_id"], absent_row["version"]) == ("IM0001", BROKEN_LINK_VERSION)
    assert resolve_location(member_row["fetch_uri"]).read() == b"b"
    assert "1 file(s) in the manifest do not exist" in caplog.text


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("image_id,label\na,1\n", "has no uri or path column"), ("path\nelsewhere/a.jpg\n", "None of the files")],
)
def test_invalid_manifest_is_rejected(tmp_path, content, expected_message):
    (tmp_path / "manifest.csv").write_text(content)
    with pytest.raises(UsageError, match=expected_message):
        list_path(tmp_path / "manifest.csv")


@pytest.mark.skipif(not HAS_MINIO, reason="moto refuses HEAD requests to a public bucket")
def test_source_options_apply_only_to_the_bucket_of_the_images(s3_server, bucket_uri):
    public_uri = s3_server.create_bucket(is_public=True)
    resolve_location(f"{public_uri}/images/a.jpg").write(b"image")
    resolve_location(f"{bucket_uri}/masks/a_mask.png").write(b"mask")
    resolve_location(f"{bucket_uri}/manifest.csv").write(f"uri\n{public_uri}/images/a.jpg\n".encode())
    for source in (f"{public_uri}/images", f"{bucket_uri}/manifest.csv"):
        listing = list_source(source, S3Options(anonymous=True), masks_path=f"{bucket_uri}/masks")
        (row,) = listing.images.to_pylist()
        assert resolve_location(row["uri"], listing.s3_options).s3_options.anonymous
        assert resolve_location(row["mask_uri"], listing.s3_options).read() == b"mask"
