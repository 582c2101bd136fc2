"""`fmlp export-masks`, on a table that is written directly."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import fmlp_jobs
from fmlp_core.imaging.masks import extract_lesion_from_mask, pack_mask
from fmlp_jobs.inputs.source import list_source
from fmlp_jobs.storage import S3Options, resolve_location
from fmlp_jobs.tables.corrections import CorrectionStore
from fmlp_jobs.tables.features import FEATURES_SCHEMA, compute_content_hash, open_features_table
from tests.support.archive import encode_image, get_generated_lesion

WIDTH, HEIGHT = 800, 600
_Y, _X = np.mgrid[:HEIGHT, :WIDTH]
OFF_CENTER_MASK = (np.hypot(_X - 250, 1.5 * (_Y - 200)) < 150).astype(np.uint8)


@pytest.fixture
def output_directory(tmp_path):
    stored_mask = pack_mask(extract_lesion_from_mask(OFF_CENTER_MASK, WIDTH, HEIGHT).mask)
    rows = [
        {"uri": "/images/lesion.jpg", "image_id": "lesion", "status": "ok", "mask": stored_mask},
        {"uri": "/images/blank.jpg", "image_id": "blank", "status": "no_lesion"},
        {"uri": "/images/a/duplicate.jpg", "image_id": "duplicate", "status": "ok", "mask": stored_mask},
        {"uri": "/images/../Duplicate.jpg", "image_id": "Duplicate", "status": "ok", "mask": stored_mask},
        {"uri": "/images/removed.jpg", "image_id": "removed", "status": "missing", "mask": stored_mask},
        {"uri": "/images/damaged.jpg", "image_id": "damaged", "status": "error"},
    ]
    table = pa.Table.from_pylist([row | {"width": WIDTH, "height": HEIGHT} for row in rows], FEATURES_SCHEMA)
    open_features_table(resolve_location(str(tmp_path / "out"))).write_part(0, table)
    return tmp_path / "out"


def test_exported_masks_are_full_size_binary_pngs(output_directory, tmp_path):
    fmlp_jobs.export_masks(output_directory, tmp_path / "masks")
    image = Image.open(tmp_path / "masks/lesion_segmentation.png")
    assert (image.mode, image.size, set(np.unique(image))) == ("L", (WIDTH, HEIGHT), {0, 255})
    exported_mask = np.asarray(image) // 255
    jaccard = (exported_mask & OFF_CENTER_MASK).sum() / (exported_mask | OFF_CENTER_MASK).sum()
    assert jaccard > 0.98
    assert not np.asarray(Image.open(tmp_path / "masks/blank_segmentation.png")).any()


def test_images_with_the_same_name_get_subdirectories(output_directory, tmp_path):
    result = fmlp_jobs.export_masks(output_directory, tmp_path / "masks")["export"]
    assert result == {"masks": 4, "in_subfolders": 2, "without_mask": 2}
    assert {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png")} == {
        "masks/lesion_segmentation.png",
        "masks/blank_segmentation.png",
        "masks/a/duplicate.jpg/duplicate_segmentation.png",
        "masks/Duplicate.jpg/Duplicate_segmentation.png",
    }


def test_export_overwrites_its_own_files_but_not_edited_ones(output_directory, tmp_path):
    mask_path = tmp_path / "masks/lesion_segmentation.png"
    fmlp_jobs.export_masks(output_directory, mask_path.parent)
    assert fmlp_jobs.export_masks(output_directory, mask_path.parent)["export"]["masks"] == 4
    Image.open(mask_path).rotate(180).save(mask_path)
    edited_bytes = mask_path.read_bytes()
    with pytest.raises(fmlp_jobs.UsageError, match="edited"):
        fmlp_jobs.export_masks(output_directory, mask_path.parent)
    assert mask_path.read_bytes() == edited_bytes


def write_table_of_files(directory, contents_by_path, columns_by_path):
    """Write `contents_by_path` under `directory`, and return an output directory with one row for each file."""
    rows = []
    for path, content in contents_by_path.items():
        resolve_location(f"{directory}/{path}").write(content)
        row = {"uri": f"{directory}/{path}", "image_id": (directory / path).stem, "source": str(directory), "run": "1"}
        row |= {"content_hash": compute_content_hash(content), "status": "no_lesion", "width": WIDTH, "height": HEIGHT}
        rows.append(row | columns_by_path.get(path, {}))
    table = pa.Table.from_pylist(rows, FEATURES_SCHEMA)
    open_features_table(resolve_location(f"{directory}/out")).write_part(0, table)
    return directory / "out"


def test_failed_rows_get_empty_masks_of_their_images_sizes(tmp_path, caplog):
    decode_error_columns = {"status": "error", "width": None, "height": None}
    truncated_jpeg = encode_image(get_generated_lesion(0, (320, 240))[0])[:1500]
    contents = {"blank.jpg": b"1", "truncated.jpg": truncated_jpeg, "text.jpg": b"2", "excluded.jpg": b"3"}
    columns = {
        "truncated.jpg": decode_error_columns,
        "text.jpg": decode_error_columns,
        "excluded.jpg": {"status": "excluded", "mask": pack_mask(OFF_CENTER_MASK)},
        "removed.jpg": {"status": "missing"},
    }
    output_directory = write_table_of_files(tmp_path, contents | {"removed.jpg": b"4"}, columns)
    result = fmlp_jobs.export_masks(output_directory, tmp_path / "masks", include_failed=True)["export"]
    assert result == {"masks": 4, "in_subfolders": 0, "without_mask": 1, "failed": 3}
    masks = {path.name.split("_")[0]: np.asarray(Image.open(path)) for path in (tmp_path / "masks").iterdir()}
    expected_shapes = dict.fromkeys(["blank", "text", "excluded"], (HEIGHT, WIDTH)) | {"truncated": (240, 320)}
    assert {name: mask.shape for name, mask in masks.items()} == expected_shapes
    assert not any(mask.any() for mask in masks.values())
    assert "text.jpg, is unknown" in caplog.text


def test_exported_corrections_are_paired_by_list_source(tmp_path):
    contents = {"p1/IMG.jpg": b"1", "p2/IMG.jpg": b"2", "changed.jpg": b"3", "uncorrected.jpg": b"4"}
    output_directory = write_table_of_files(tmp_path, contents, {})
    with pytest.raises(fmlp_jobs.UsageError, match="has no corrected mask"):
        fmlp_jobs.export_masks(output_directory, tmp_path / "pairs", corrected=True)
    masks = {b"1": OFF_CENTER_MASK, b"2": OFF_CENTER_MASK[::-1], b"3": OFF_CENTER_MASK}
    store = CorrectionStore(resolve_location(str(output_directory)))
    for content, mask in masks.items():
        compact_mask = extract_lesion_from_mask(mask, WIDTH, HEIGHT).mask
        store.save_mask(compute_content_hash(content), "uri", pack_mask(compact_mask))
    (tmp_path / "changed.jpg").write_bytes(b"another image")

    for _ in range(2):  # the second export replaces the first
        result = fmlp_jobs.export_masks(output_directory, tmp_path / "pairs", corrected=True)["export"]
    assert (result["masks"], result["unavailable"]) == (2, 1)
    pairs = list_source(f"{tmp_path}/pairs/images", S3Options(), masks_path=f"{tmp_path}/pairs/masks").images
    assert len(pairs) == 2
    for pair in pairs.to_pylist():
        expected_mask = masks[resolve_location(pair["uri"]).read()]
        assert np.mean(np.asarray(Image.open(pair["mask_uri"])) // 255 == expected_mask) > 0.99

    resolve_location(pair["uri"]).write(b"a file of the user")
    with pytest.raises(fmlp_jobs.UsageError, match="exists and differs"):
        fmlp_jobs.export_masks(output_directory, tmp_path / "pairs", corrected=True)
