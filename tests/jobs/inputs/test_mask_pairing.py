"""Matching images with mask files."""

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmlp_jobs import UsageError
from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.inputs.source import list_source
from fmlp_jobs.storage import S3Options
from tests.support.archive import create_files


def pair_files(directory, paths, source="images", masks="masks", pattern=None):
    """Create the files, and return the mask of each listed image, both relative to `directory`."""
    create_files(directory, paths)
    rows = list_source(f"{directory}/{source}", S3Options(), None, f"{directory}/{masks}", pattern).images.to_pylist()
    prefix = f"{directory}/"
    return {row["uri"].removeprefix(prefix): row["mask_uri"] and row["mask_uri"].removeprefix(prefix) for row in rows}


def assert_pairs(directory, expected_pairs, other_paths=(), **options):
    paths = [*expected_pairs, *filter(None, expected_pairs.values()), *other_paths]
    assert pair_files(directory, paths, **options) == expected_pairs


def test_names_match_regardless_of_letter_case_and_suffix(tmp_path):
    expected_pairs = {
        "images/a.jpg": "masks/A_Segmentation.png",
        "images/b_downsampled.jpg": "masks/b_mask.png",
        "images/c.jpg": "masks/c.png",
        "images/c_lesion.jpg": "masks/c_lesion.png",
        "images/c_orig.jpg": None,
        "images/d.jpg": "masks/d_lesion.png",
        "images/e.jpg": None,
    }
    assert_pairs(tmp_path, expected_pairs, ["masks/f_mask.png"])
    listing = list_source(f"{tmp_path}/images", S3Options(), masks_path=f"{tmp_path}/masks")
    assert [mask.path for mask in listing.unmatched_masks] == ["f_mask.png"]


# The path of an image, of its lesion mask, and of any auxiliary masks.
PUBLISHED_LAYOUTS = {
    "isic2016": ("Data/ISIC_000000#.jpg", "Part1/ISIC_000000#_Segmentation.png", "Part2B/ISIC_000000#_globules.png"),
    "isic2017": ("Data/ISIC_000000#.jpg", "Part1/ISIC_000000#_segmentation.png", "Data/ISIC_000000#_superpixels.png"),
    "isic2018": (
        "Input/ISIC_000000#.jpg",
        "Task1/ISIC_000000#_segmentation.png",
        "Task2/ISIC_000000#_attribute_milia_like_cyst.png",
        "Task2/ISIC_000000#_attribute_pigment_network.png",
    ),
    "ham10000": ("HAM10000_images_part_#/ISIC_002000#.jpg", "segmentations/ISIC_002000#_segmentation.png"),
    "ph2": (
        "IMD00#/IMD00#_Dermoscopic_Image/IMD00#.bmp",
        "IMD00#/IMD00#_lesion/IMD00#_lesion.bmp",
        "IMD00#/IMD00#_roi/IMD00#_R1_Label4.bmp",
    ),
    "ph2 with other names": ("case#/image/case#.bmp", "case#/case#_lesion/case#_lesion.bmp"),
    "waterloo": ("melanoma/NM#_orig.jpg", "melanoma/NM#_contour.png"),
    "nnunet": ("imagesTr/case_#_0000.png", "labelsTr/case_#.png"),
}


@pytest.mark.parametrize("layout", PUBLISHED_LAYOUTS)
def test_published_layout_is_paired_without_options(tmp_path, layout):
    cases = [[template.replace("#", digit) for template in PUBLISHED_LAYOUTS[layout]] for digit in "123"]
    expected_pairs = {image: mask for image, mask, *_ in cases}
    assert_pairs(tmp_path, expected_pairs, [path for case in cases for path in case[2:]], source="", masks="")
    assert len(list_source(str(tmp_path), S3Options()).images) == 3


@pytest.mark.parametrize(("source", "masks"), [("imagesTr", "labelsTr"), ("imagesTr", ""), ("", "labelsTr")])
def test_nnunet_directories_are_paired_from_any_level(tmp_path, source, masks):
    assert_pairs(tmp_path, {"imagesTr/case_0000_0000.png": "labelsTr/case_0000.png"}, source=source, masks=masks)


def test_image_is_not_its_own_mask_in_a_shared_directory(tmp_path):
    expected_pairs = {"a.jpg": "masks/a_mask.png", "b.png": None, "masks/logo.png": None}
    assert_pairs(tmp_path, expected_pairs, source="", masks="")


def test_mask_directory_inside_the_source_has_no_images(tmp_path):
    assert_pairs(tmp_path, {"images/a.png": "masks/a.png"}, ["masks/orphan.png"], source="")


@pytest.mark.parametrize(
    ("pattern", "mask_path"),
    [("{id}_gt.png", "a_GT.png"), ("gt-{id}", "gt-a.tif"), ("{id}/rater1*.png", "a/rater1 (final).png")],
)
def test_pattern_selects_masks_and_removes_them_from_the_images(tmp_path, pattern, mask_path):
    assert_pairs(tmp_path, {"a.jpg": mask_path}, ["a_mask.png"], source="", masks="", pattern=pattern)
    assert len(list_source(str(tmp_path), S3Options(), mask_pattern=pattern).images) == 1


def test_pattern_does_not_apply_to_images_outside_the_masks(tmp_path):
    assert_pairs(tmp_path, {"images/a.png": "masks/a.png"}, pattern="{id}.png")


@pytest.mark.parametrize("pattern", ["_gt.png", "{name}_gt.png", "{id}_{rater}.png"])
def test_invalid_pattern_is_rejected(pattern):
    with pytest.raises(pydantic.ValidationError, match=r"must contain \{id\}"):
        ExtractConfig(source="images", out="out", mask_pattern=pattern)


@given(
    directories=st.sets(st.sampled_from(["p1", "p2", "p1/p2", "p2/p1", "p2/left", "p3/left"]), min_size=2),
    roots=st.sampled_from([("images", "masks"), ("", ""), ("", "masks")]),
    data=st.data(),
)
def test_each_image_gets_only_the_mask_at_its_own_path(tmp_path_factory, directories, roots, data):
    directories = sorted(directories)
    masked_directories = data.draw(st.sets(st.sampled_from(directories), min_size=1))
    image_root, mask_root = (f"{root}/" if root else "" for root in roots)
    expected_pairs = {
        f"{image_root}{name}/IMG_1.jpg": f"{mask_root}{name}/IMG_1_mask.png" if name in masked_directories else None
        for name in directories
    }
    assert_pairs(tmp_path_factory.mktemp("pairs"), expected_pairs, source=roots[0], masks=roots[1])


@pytest.mark.parametrize(
    ("image_template", "mask_template", "source", "masks"),
    [
        ("p#/images/v1/IMG.jpg", "p#/masks/v1/IMG_mask.png", "", ""),
        ("images/p#/IMG.jpg", "masks/p#/IMG_mask.png", "", ""),
        ("images/p#/IMG.jpg", "masks/rater/p#/IMG_mask.png", "images", "masks"),
    ],
)
def test_directories_need_not_be_mirrored_exactly(tmp_path, image_template, mask_template, source, masks):
    expected_pairs = {image_template.replace("#", digit): mask_template.replace("#", digit) for digit in "12"}
    expected_pairs[image_template.replace("#", "3")] = None
    assert_pairs(tmp_path, expected_pairs, [mask_template.replace("#", "4")], source=source, masks=masks)


def test_mask_of_deleted_image_is_not_paired_with_image_of_same_name(tmp_path):
    expected_pairs = {"images/p1/IMG_2.jpg": "masks/p1/IMG_2_mask.png", "images/p2/IMG_1.jpg": None}
    assert_pairs(tmp_path, expected_pairs, ["masks/p1/IMG_1_mask.png"])


def test_subdirectory_as_source_gets_only_its_own_masks(tmp_path):
    expected_pairs = {"images/p2/IMG_1.jpg": None, "images/p2/IMG_2.jpg": "masks/p2/IMG_2_mask.png"}
    assert_pairs(tmp_path, expected_pairs, ["masks/p1/IMG_1_mask.png", "masks/p1/IMG_2_mask.png"], source="images/p2")


def test_subdirectory_as_masks_covers_only_its_own_images(tmp_path):
    expected_pairs = {"images/p1/IMG_1.jpg": "masks/p1/IMG_1_mask.png", "images/IMG_1.jpg": None}
    assert_pairs(
        tmp_path, expected_pairs | {"images/p2/IMG_2.jpg": None}, ["masks/p1/IMG_2_mask.png"], masks="masks/p1"
    )


def test_top_level_mask_is_not_paired_if_image_name_is_ambiguous(tmp_path, caplog):
    paths = ["images/p1/IMG_1.jpg", "images/p2/IMG_1.jpg", "masks/IMG_1_mask.png"]
    with pytest.raises(UsageError, match=r"2 image\(s\), such as .*p1/IMG_1.jpg, get no mask"):
        pair_files(tmp_path, paths)
    assert_pairs(tmp_path, {paths[0]: None, paths[1]: None, "images/p2/b.jpg": "masks/b_mask.png"})
    assert "get no mask" in caplog.text


def test_copies_of_an_isic_image_share_its_mask(tmp_path):
    paths = ["images/2017/ISIC_0000001.jpg", "images/2019/ISIC_0000001_downsampled.jpg"]
    assert_pairs(tmp_path, dict.fromkeys(paths, "masks/ISIC_0000001_segmentation.png"))


@pytest.mark.parametrize(
    ("mask_paths", "expected_message"),
    [
        (["masks/a_mask.png", "masks/a_segmentation.png"], "could be the mask"),
        (["masks/a_gt.png"], "such as a_gt.png, matches an image.* --mask-pattern"),
        (["masks/a.nii"], r"There are no masks .* only 1 \.nii"),
    ],
)
def test_ambiguous_or_unrelated_masks_are_a_usage_error(tmp_path, mask_paths, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        pair_files(tmp_path, ["images/a.jpg", *mask_paths])
