"""Metadata: filtering with --where, storage in OUT, and joining with the images of a later command."""

import logging
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pytest

from fmlp_jobs import UsageError
from fmlp_jobs.config import ExportConfig, ExtractConfig
from fmlp_jobs.inputs.metadata import load_metadata, scan_images
from fmlp_jobs.inputs.selection import select_images
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.metadata import add_metadata_source, remove_metadata_source, store_metadata
from tests.support.feature_tables import generate_feature_rows, write_features

DUPLICATE_NAMES = ["p1/IMG_1.jpg", "p2/IMG_1.jpg", "p3/IMG_1.jpg"]


class Workspace:
    """An output directory, and the metadata steps of the commands that use it."""

    def __init__(self, directory):
        self.directory = directory
        self.output_directory = resolve_location(str(directory / "out"))

    def write_file(self, name, text):
        (self.directory / name).write_text(text)
        return str(self.directory / name)

    def select_paths(self, paths, source="/s", **options):
        """Select among `paths` in `source`, store the metadata, and return the selected paths."""
        config = ExtractConfig(source=source, out=self.output_directory.uri, **options)
        images = build_images([f"{source}/{path}" for path in paths])
        selection = select_images(config, images, source, self.output_directory)
        store_metadata(self.output_directory, selection.metadata_files)
        return [uri.removeprefix(f"{source}/") for uri in selection.images["uri"].to_pylist()]

    def load_image_metadata(self, uris, image_columns=None, **options):
        config = ExportConfig(out=self.output_directory.uri, file="x.csv", **options)
        return load_metadata(self.output_directory, build_images(uris, image_columns), config)

    def get_cells(self, column, uris, **options):
        return self.load_image_metadata(uris, **options).columns.cells[column].to_pylist()

    def list_stored_files(self):
        return sorted((self.output_directory / "metadata").walk())


def build_images(uris, columns=None):
    return pa.table({"uri": uris, "image_id": [PurePath(uri).stem for uri in uris]} | (columns or {}))


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def test_where_matches_by_path_and_reports_images_without_a_row(workspace, caplog):
    path = workspace.write_file("m.csv", "file,consent\np1/IMG_1.jpg,Yes\np2/IMG_1.jpg,no\n")
    assert workspace.select_paths(DUPLICATE_NAMES, metadata=path, where="consent=yes") == ["p1/IMG_1.jpg"]
    assert "1 image(s), such as /s/p3/IMG_1.jpg, have no metadata row" in caplog.text


@pytest.mark.parametrize(
    ("rows", "paths"),
    [
        pytest.param("IMG_1,yes", DUPLICATE_NAMES, id="one-row-for-several-images"),
        pytest.param("IMG_1,yes\nIMG_1,no", ["p2/IMG_1.jpg"], id="several-rows-for-one-image"),
        pytest.param("IMG_1,no\nIMG_1.jpg,yes", ["p2/IMG_1.jpg"], id="several-spellings-for-one-image"),
        pytest.param("p1/IMG_1.jpg,yes", ["p2/IMG_1.jpg"], id="row-of-an-absent-image"),
    ],
)
def test_where_ignores_ambiguous_or_unmatched_rows(workspace, rows, paths):
    path = workspace.write_file("m.csv", f"file,consent\n{rows}\nother,yes\n")
    assert workspace.select_paths([*paths, "other.jpg"], metadata=path, where="consent=yes") == ["other.jpg"]


def test_conditions_combine_columns_of_several_files(workspace):
    workspace.write_file("m1.csv", "image,Gender\na,F\nb,male\nc,female\n")
    workspace.write_file("m2.csv", "isic_id;age\na;50.0\nb;50\nc;70\nd;50\n")
    options = {"metadata": str(workspace.directory / "m?.csv"), "where": {"sex": "female", "Age": [50, 60]}}
    assert workspace.select_paths(["a.jpg", "b.jpg", "c.jpg", "d.jpg"], **options) == ["a.jpg"]


def test_where_value_that_matches_nothing_is_reported(workspace, caplog):
    path = workspace.write_file("m.csv", "image,type\na,dermoscopic\nb,clinical\n")
    assert workspace.select_paths(["a.jpg", "b.jpg"], metadata=path, where=["type=dermoscopic", "type=clincal"]) == [
        "a.jpg"
    ]
    [warning] = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert warning.message == "No metadata row has type=clincal. That column contains: 'dermoscopic', 'clinical'."


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"where": "type=x"}, "No metadata row has type=x"),
        ({"where": "kind=x"}, "no column kind. Its columns are: image, type"),
        ({"where": "type=clinical"}, "None of the 1 images satisfies"),
        ({"where": "type=clinical", "metadata": None}, "requires metadata"),
        ({"metadata": "absent*.csv"}, "matches no file"),
        ({"id_column": "photo"}, "no column photo"),
        ({"id_column": "type"}, "matches no image: its column type"),
    ],
)
def test_invalid_options_raise_usage_error(workspace, options, expected_message):
    path = workspace.write_file("m.csv", "image,type\na,dermoscopic\nb,clinical\n")
    with pytest.raises(UsageError, match=expected_message):
        workspace.select_paths(["a.jpg"], **{"metadata": path} | options)


def test_stored_metadata_applies_to_images_added_later(workspace):
    workspace.select_paths(["a.jpg"], metadata=workspace.write_file("m.csv", "image,consent\na,no\nb,yes\n"))
    (workspace.directory / "m.csv").unlink()
    assert workspace.select_paths(["a.jpg", "b.jpg"], where="consent=yes") == ["b.jpg"]
    assert workspace.get_cells("consent", ["/s/a.jpg", "/s/b.jpg", "/s/c.jpg"]) == ["no", "yes", None]


def test_where_ignores_older_files_with_the_same_column(workspace):
    paths = ["a.jpg", "b.jpg"]
    workspace.select_paths(paths, metadata=workspace.write_file("v1.csv", "image,consent,age\na,yes,30\nb,yes,40\n"))
    workspace.select_paths(paths, metadata=workspace.write_file("v2.csv", "image,consent\nb,yes\n"))
    assert workspace.select_paths(paths, where=["consent=yes", "age=30", "age=40"]) == ["b.jpg"]


def test_unchanged_file_writes_nothing_and_superseded_file_is_deleted(workspace):
    path = workspace.write_file("monday.csv", "image,age\na,30\n")
    workspace.select_paths(["a.jpg"], metadata=path)
    stored_files = workspace.list_stored_files()
    workspace.select_paths(["a.jpg"], metadata=path)
    store_metadata(workspace.output_directory, workspace.load_image_metadata(["/s/a.jpg"], metadata=path).new_files)
    assert workspace.list_stored_files() == stored_files

    workspace.select_paths(["a.jpg"], metadata=workspace.write_file("tuesday.csv", "image,age\na,31\nb,40\n"))
    assert len(workspace.list_stored_files()) == len(stored_files)
    assert workspace.get_cells("age", ["/s/a.jpg"]) == ["31"]


def test_error_names_deleted_stored_file(workspace):
    workspace.select_paths(["a.jpg"], metadata=workspace.write_file("m.csv", "image,age\na,30\n"))
    [stored_file] = (workspace.directory / "out/metadata").glob("*.parquet")
    stored_file.unlink()
    with pytest.raises(UsageError, match=r"the stored copy of .*m\.csv, is missing"):
        workspace.load_image_metadata(["/s/a.jpg"])


def test_newer_file_takes_precedence_only_for_its_images_and_columns(workspace):
    workspace.select_paths(
        ["a.jpg", "b.jpg"], metadata=workspace.write_file("v1.csv", "image,age,sex\na,30,m\nb,40,f\n")
    )
    columns = workspace.load_image_metadata(
        ["/s/a.jpg", "/s/b.jpg"], metadata=workspace.write_file("v2.csv", "image,age\nb,41\n")
    ).columns
    assert columns.get_numbers("age").tolist() == [30, 41]
    assert columns.get_text("sex").to_pylist() == ["male", "female"]


def test_each_source_keeps_its_own_metadata_when_it_moves(workspace):
    for source in ("/a", "/b"):
        path = workspace.write_file("m.csv", f"image,clinic\nIMG_1,{source}\nIMG_2,{source}\nIMG_3,{source}\n")
        workspace.select_paths(["IMG_1.jpg", "IMG_2.jpg"], source, metadata=path)
    add_metadata_source(workspace.output_directory, "/a", "/moved")
    uris = ["/moved/IMG_1.jpg", "/b/IMG_1.jpg", "/b/IMG_3.jpg", "/unrelated/IMG_2.jpg"]
    assert workspace.get_cells("clinic", uris) == ["/a", "/b", "/b", None]

    remove_metadata_source(workspace.output_directory, "/b")
    assert workspace.get_cells("clinic", uris[:2]) == ["/a", None]


def test_rows_unmatched_in_their_source_match_images_of_another_source(workspace):
    workspace.select_paths(["a.jpg"], "/train", metadata=workspace.write_file("m.csv", "image,lesion_id\na,L1\nb,L2\n"))
    assert workspace.get_cells("lesion_id", ["/train/a.jpg", "/test/b.jpg"]) == ["L1", "L2"]


def test_stored_file_is_accepted_again_for_images_without_a_source_column(workspace):
    path = workspace.write_file("m.csv", "image,age\na,30\n")
    workspace.select_paths(["a.jpg"], "/manifest.csv", metadata=path)
    assert workspace.load_image_metadata(["/elsewhere/a.jpg"], metadata=path).columns.names == ["image", "age"]


def test_absolute_paths_join_after_a_move(workspace):
    path = workspace.write_file("m.csv", "path,age\n/s/p1/IMG_1.jpg,30\n/s/p2/IMG_1.jpg,40\n")
    workspace.select_paths(DUPLICATE_NAMES, metadata=path)
    add_metadata_source(workspace.output_directory, "/s", "s3://bucket/new")
    assert workspace.get_cells("age", [f"s3://bucket/new/{name}" for name in DUPLICATE_NAMES]) == ["30", "40", None]


def test_diameter_is_converted_with_either_scale(workspace):
    path = workspace.write_file("m.csv", "image,mm_per_pixel,Pixels per mm\na,0.02,\nb,,40\nc,0,\n")
    columns = workspace.load_image_metadata(
        ["/a.jpg", "/b.jpg", "/c.jpg"], {"diameter_px": [300.0] * 3}, metadata=path
    ).columns
    np.testing.assert_array_equal(columns.get_numbers("diameter_mm"), [6, 7.5, np.nan])


def test_invalid_scale_is_reported_and_keeps_the_other_columns(workspace):
    path = workspace.write_file("m.csv", "image,mm_per_pixel,age\na,about 0.02,30\n")
    metadata = workspace.load_image_metadata(["/a.jpg"], {"diameter_px": [300.0]}, metadata=path)
    assert metadata.columns.names == ["image", "mm_per_pixel", "age"]
    assert "no diameter_mm" in metadata.notes[0]


@pytest.mark.parametrize(("pattern", "expected_ages"), [("*.csv", ["30", None]), ("**/*.csv", ["30", "40"])])
def test_glob_is_recursive_only_with_double_asterisk(workspace, output_uri, pattern, expected_ages):
    for path, row in {"a.csv": "a,30", "2024/b.csv": "b,40", "~$a.csv": "a,1", "a.txt": "a,2"}.items():
        resolve_location(f"{output_uri}/{path}").write(f"image,age\n{row}\n".encode())
    assert workspace.get_cells("age", ["/a.jpg", "/b.jpg"], metadata=f"{output_uri}/{pattern}") == expected_ages


def test_scan_reads_the_perceptual_hashes_of_duplicate_names_only(workspace):
    rows = generate_feature_rows(3, image_id=["a", "b", "A_downsampled"], perceptual_hash=[b"0", b"1", b"2"])
    write_features(workspace.output_directory, rows, rows_per_part=2)
    images = scan_images(open_features_table(workspace.output_directory))
    assert images["perceptual_hash"].to_pylist() == [b"0", None, b"2"]
