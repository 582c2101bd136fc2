"""Corrected masks and exclusions, on generated images. The stages run in the test's process."""

import shutil
from unittest import mock

import numpy as np
import pytest

import fmlp_jobs
from fmlp_core.imaging.masks import pack_mask, unpack_mask
from fmlp_jobs import UsageError
from fmlp_jobs.commands.extract.child_process import process_rows
from fmlp_jobs.storage import S3Options, resolve_location
from fmlp_jobs.tables.corrections import CorrectionStore, list_corrected_images
from tests.support.archive import encode_image, get_generated_lesion, write_lesion_images
from tests.support.simulated_extraction import read_rows, simulate_extraction, write_files

RECTANGLE_FRACTION = 0.25


@pytest.fixture(autouse=True)
def run_stages_in_this_process():
    executor = mock.Mock(operator_names=[], gpu_count=0)
    executor.process_chunk = lambda chunk: [process_rows(chunk.create_pipeline_input(), chunk.weights, S3Options())]
    with mock.patch("fmlp_jobs.commands.extract.command.start_executor", return_value=executor):
        yield


@pytest.fixture
def source(tmp_path):
    return write_lesion_images(tmp_path / "images", range(2))


@pytest.fixture
def store(tmp_path):
    return CorrectionStore(resolve_location(str(tmp_path / "out")))


def draw_rectangle(width, height):
    mask = np.zeros((height, width), np.uint8)
    mask[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4] = 1
    return mask


def write_correction(directory, size=(320, 240)):
    return write_files(directory, {"lesion_000_segmentation.png": encode_image(draw_rectangle(*size) * 255, "PNG")})


def run_extraction(source, **options):
    """Return the result, and the rows by `image_id`."""
    result = fmlp_jobs.extract(source, source.parent / "out", **options)["extract"]
    return result, {row["image_id"]: row for row in read_rows(source.parent / "out").values()}


def test_correction_applies_to_moved_and_copied_files_until_reverted(source, store, tmp_path):
    _, original_rows = run_extraction(source)
    result, rows = run_extraction(source, corrections=write_correction(tmp_path / "corrections"))
    assert result["reasons"] == {"correction": 1}
    corrected_row = rows["lesion_000"]
    assert corrected_row["area_fraction"] == pytest.approx(RECTANGLE_FRACTION, abs=0.01)
    assert corrected_row["embedding"] == original_rows["lesion_000"]["embedding"]

    source = source.rename(tmp_path / "moved")
    shutil.copyfile(source / "lesion_000.jpg", source / "copy.jpg")
    result, rows = run_extraction(source)
    assert result["processed"] == 1
    assert rows["lesion_000"]["mask"] == rows["copy"]["mask"] == corrected_row["mask"]
    (image,) = list_corrected_images(resolve_location(str(tmp_path / "out")))
    assert (image.uri, image.width, image.height) == (f"{source}/lesion_000.jpg", 320, 240)
    assert unpack_mask(image.mask).mean() == pytest.approx(RECTANGLE_FRACTION, abs=0.01)

    store.revert_mask(corrected_row["content_hash"])
    _, rows = run_extraction(source)
    assert (rows["lesion_000"]["mask"], rows["lesion_000"]["correction"]) == (original_rows["lesion_000"]["mask"], None)


def test_content_change_invalidates_correction_despite_repeated_option(source, tmp_path, caplog):
    correction_directory = write_correction(tmp_path / "corrections")
    assert run_extraction(source, corrections=correction_directory)[1]["lesion_000"]["correction"]
    (source / "lesion_000.jpg").write_bytes(encode_image(get_generated_lesion(1, (240, 320))[0]))
    row = run_extraction(source, corrections=correction_directory)[1]["lesion_000"]
    assert (row["status"], row["correction"], row["width"]) == ("ok", None, 240)
    assert "no longer apply" in caplog.text


def test_repeated_option_does_not_overwrite_a_later_correction(source, store, tmp_path):
    correction_directory = write_correction(tmp_path / "corrections")
    row = run_extraction(source, corrections=correction_directory)[1]["lesion_000"]
    store.save_mask(row["content_hash"], row["uri"], pack_mask(np.zeros((384, 512), np.uint8)))
    assert run_extraction(source, corrections=correction_directory)[1]["lesion_000"]["status"] == "no_lesion"


def test_invalid_correction_is_rejected_before_any_row_is_written(source, tmp_path):
    with pytest.raises(UsageError, match=r"Cannot correct .*lesion_000\.jpg.*sideways"):
        run_extraction(source, corrections=write_correction(tmp_path / "corrections", (240, 320)))
    assert not read_rows(tmp_path / "out")


def test_dry_run_plans_a_correction_and_stores_nothing(source, store, tmp_path):
    run_extraction(source)
    result, _ = run_extraction(source, corrections=write_correction(tmp_path / "corrections"), dry_run=True)
    assert (result["reasons"], store.read_masks()) == ({"correction": 1}, {})


def test_excluded_image_has_no_prediction_until_the_exclusion_is_reverted(source, tmp_path):
    exclusion_file = tmp_path / "exclude.csv"
    exclusion_file.write_text("lesion_001\n")
    assert run_extraction(source, exclude=exclusion_file)[1]["lesion_001"]["status"] == "excluded"
    assert run_extraction(source)[1]["lesion_001"]["status"] == "excluded"
    assert fmlp_jobs.predict(tmp_path / "out", model="shipped")["predict"]["lesions"] == 1

    exclusion_file.write_text("Image;Exclude\nlesion_000.jpg;\nlesion_001.jpg;No\n")
    result, rows = run_extraction(source, exclude=exclusion_file)
    assert (result["processed"], [row["status"] for row in rows.values()]) == (0, ["ok", "ok"])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("image\nIMG_1\n", "IMG_1 could mean several images"),
        ("image\nIMG_2\n", "name no listed image"),
        ("image,exclude\np1/IMG_1,maybe\n", "'maybe'. Use yes or no"),
    ],
)
def test_ambiguous_or_invalid_exclusion_list_is_rejected(tmp_path, content, expected_message):
    source = write_files(tmp_path / "images", {"p1/IMG_1.jpg": b"1", "p2/IMG_1.jpg": b"22"})
    (tmp_path / "exclude.csv").write_text(content)
    with pytest.raises(UsageError, match=expected_message):
        simulate_extraction(source, tmp_path / "out", exclude=tmp_path / "exclude.csv")
    assert not (tmp_path / "out").exists()


def test_store_saves_and_reverts_masks_and_exclusions_on_each_backend(output_uri):
    store, mask = CorrectionStore(resolve_location(output_uri)), bytes(range(256))
    versions = [store.get_version()]
    store.save_mask("aa", "/a.jpg", mask)
    versions.append(store.get_version())
    store.import_exclusions({"bb", "cc"}, set())
    store.set_excluded("bb", "/b.jpg", is_excluded=False)
    store.set_excluded("dd", "/d.jpg", is_excluded=True)
    assert (store.read_masks(), store.read_exclusions()) == ({"aa": mask}, {"cc", "dd"})
    assert len({*versions, store.get_version()}) == 3
    store.import_exclusions({"bb"}, {"dd"})
    store.revert_mask("aa")
    assert (store.read_mask("aa"), store.read_exclusions()) == (None, {"bb", "cc"})
    with pytest.raises(ValueError, match="not a content_hash"):
        store.read_mask("../features")
