from pathlib import PurePath

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmlp_jobs.inputs.matching import match_rows_to_images
from fmlp_jobs.inputs.table_reader import InputTable

AMBIGUOUS = "ambiguous"


def match_references(references, uris, *, row_columns=None, image_columns=None, **options):
    """Return the indices of the images that each of `references` matches, or AMBIGUOUS."""
    input_table = InputTable("table", pa.table({"image_id": references} | (row_columns or {})))
    images = pa.table({"uri": uris, "image_id": [PurePath(uri).stem for uri in uris]} | (image_columns or {}))
    matches = match_rows_to_images(input_table, "image_id", images, **options)
    return [
        AMBIGUOUS if is_ambiguous else matches.image_indices[matches.row_indices == row].tolist()
        for row, is_ambiguous in enumerate(matches.is_ambiguous)
    ]


def test_duplicate_ids_are_resolved_by_path_suffix_or_extension():
    uris = ["/a/x.jpg", "/b/x.jpg", "/a/y.jpg", "/a/y.png"]
    assert match_references(["x", "b/x", ".\\A\\x.jpg", "y.png", "z", ""], uris) == [AMBIGUOUS, [1], [0], [3], [], []]


def test_path_never_matches_an_image_in_another_directory():
    assert match_references(["p1/a.jpg", "p2/b.jpg"], ["/s/p2/a.jpg", "/s/p2/b.jpg"]) == [[], [1]]
    assert match_references(["/old/p1/a.jpg", "/old/p2/b.jpg"], ["/new/p2/a.jpg", "/new/p2/b.jpg"]) == [[], [1]]
    assert match_references(["p1/a.jpg"], ["/s/p2/a.jpg"], allow_relocation=False) == [[]]


def test_isic_id_matches_from_another_directory_without_relocation():
    assert match_references(["/data/train/ISIC_0000001.jpg"], ["/s/ISIC_0000001.jpg"], allow_relocation=False) == [[0]]


def test_path_in_the_id_column_is_not_replaced_by_another_column():
    assert match_references(
        ["derm/1.jpg"], ["/s/clinic/1.jpg", "/s/derm/1.jpg"], row_columns={"file": ["clinic/1.jpg"]}
    ) == [[1]]


def test_path_in_another_column_refines_the_id():
    row_columns = {"file_path": ["p2/a.jpg", "p1/a.jpg"]}
    assert match_references(["a", "a"], ["/s/p1/a.jpg", "/s/p2/a.jpg"], row_columns=row_columns) == [[1], [0]]


def test_bare_name_among_paths_matches_file_in_parent_directory():
    assert match_references(["a.jpg", "sub/a.jpg"], ["/s/a.jpg", "/s/sub/a.jpg"]) == [[0], [1]]


def test_directories_are_dropped_if_no_path_matches_and_names_are_unique():
    references = ["train/a.jpg", "C:\\test\\b.jpg", "train/c.jpg", "test/c.jpg"]
    assert match_references(references, ["/s/a.jpg", "/s/b.jpg", "/s/c.jpg"]) == [[0], [1], AMBIGUOUS, AMBIGUOUS]


def test_archive_members_match_by_their_path():
    assert match_references(["p2/a.jpg"], ["/s.zip!/p1/a.jpg", "/s.zip!/p2/a.jpg"]) == [[1]]


@pytest.mark.parametrize(("hashes", "expected_match"), [(["1", "1"], [0, 1]), (["1", "2"], AMBIGUOUS)])
def test_only_copies_share_a_row(hashes, expected_match):
    assert match_references(["x"], ["/a/x.jpg", "/b/x.jpg"], image_columns={"content_hash": hashes}) == [expected_match]


@pytest.mark.parametrize(
    ("name", "sizes", "expected_match"),
    [("ISIC_0000001", [9, 9, 4], [0, 1, 2]), ("ISIC_0000001", [9, 8, 4], AMBIGUOUS), ("IMG_1", [9, 9, 4], AMBIGUOUS)],
)
def test_unhashed_files_are_copies_only_with_one_isic_id_and_size(name, sizes, expected_match):
    uris = [f"/2017/{name}.jpg", f"/2018/{name}.jpg", f"/2019/{name}_downsampled.jpg"]
    assert match_references([name], uris, image_columns={"size": sizes}) == [expected_match]


@pytest.mark.parametrize(("current_hash", "expected_match"), [("original", [0]), ("modified", [])])
def test_row_of_missing_file_matches_only_identical_content(current_hash, expected_match):
    missing_images = pa.table({"uri": ["/b/x.jpg"], "content_hash": ["original"]})
    options = {"row_columns": {"uri": ["/b/x.jpg"]}, "image_columns": {"content_hash": [current_hash]}}
    assert match_references(["x"], ["/a/x.jpg"], missing_images=missing_images, **options) == [expected_match]


def test_content_hash_overrides_the_path():
    uris = ["/a/x.jpg", "/b/x.jpg", "/a/y.jpg"]
    options = {"row_columns": {"content_hash": ["2", "4"]}, "image_columns": {"content_hash": ["1", "2", "3"]}}
    assert match_references(["/a/x.jpg", "/a/y.jpg"], uris, **options) == [[1], []]


def test_exact_uri_match_prevents_fallback_match_by_id():
    assert match_references(["y", "y"], ["/a/y.jpg"], row_columns={"uri": ["/a/y.jpg", "/b/y.jpg"]}) == [[0], []]


def test_previous_uri_matches_when_only_one_source_has_moved():
    image_columns = {"previous_uris": [["/a/x.jpg"], None]}
    assert match_references(["/b/x.jpg", "/a/x.jpg"], ["/c/x.jpg", "/b/x.jpg"], image_columns=image_columns) == [
        [1],
        [0],
    ]


RELATIVE_PATHS = st.builds(
    lambda directories, name: "/".join([*directories, name]),
    st.lists(st.sampled_from(["p1", "p2", "p3"]), min_size=2, max_size=2),
    st.sampled_from(["a.jpg", "b.jpg"]),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(RELATIVE_PATHS, unique=True), st.lists(RELATIVE_PATHS, unique=True), st.sampled_from(["", "/old/"]))
def test_rows_match_exactly_the_images_with_their_relative_path(row_paths, image_paths, prefix):
    row_paths, image_paths = ["p0/p0/c.jpg", *row_paths], ["p0/p0/c.jpg", *image_paths]
    expected_matches = [[image_paths.index(path)] if path in image_paths else [] for path in row_paths]
    assert (
        match_references([prefix + path for path in row_paths], [f"/new/{path}" for path in image_paths])
        == expected_matches
    )
