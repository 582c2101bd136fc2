"""The stages without Ray. Records are serialized between them, as they are on a GPU cluster."""

import numpy as np
import pytest

from fmlp_core import analyze
from fmlp_core.imaging.errors import ErrorKind
from fmlp_core.imaging.masks import pack_mask, unpack_mask
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.weights import read_shipped_weights
from fmlp_jobs.commands.extract import stages
from fmlp_jobs.commands.extract.image_record import (
    SEGMENTATION_COLUMNS,
    ImageRecord,
    deserialize_records,
    serialize_records,
)
from fmlp_jobs.storage import S3Options
from fmlp_jobs.tables.row_status import RowStatus
from tests.support.archive import encode_image, get_generated_lesion
from tests.support.margins import add_border

SEGMENTER = CpuSegmenter(read_shipped_weights())
PHOTOGRAPH, PHOTOGRAPH_MASK = get_generated_lesion(3)
IMAGE, MASK = add_border(PHOTOGRAPH, (255, 255, 255))[0], add_border(PHOTOGRAPH_MASK, 0)[0]


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "image.png"
    path.write_bytes(encode_image(IMAGE, "PNG"))
    return path


def process_image(path, segmenter=SEGMENTER, **fields):
    records = stages.fetch_and_decode_images([ImageRecord(0, str(path), path.stat().st_size, **fields)], S3Options())
    records = deserialize_records(serialize_records(records))
    if segmenter:
        stages.segment_images(records, segmenter, "0123456789ab")
    records = deserialize_records(serialize_records(records))
    stages.measure_images(records)
    return records[0]


def test_segmented_record_equals_result_of_analyze(image_path):
    record, expected = process_image(image_path), analyze(image_path)
    assert (record.status, record.width, record.height) == (RowStatus.OK, 460, 360)
    assert record.measures == pytest.approx(expected.measures, rel=0.02, abs=0.005)  # logits are sent as float16
    assert (record.embedding, record.encoder) == (expected.embedding, "0123456789ab")
    assert record.perceptual_hash == expected.perceptual_hash
    assert record.mask_quality == pytest.approx(expected.mask_quality)
    assert unpack_mask(record.mask).shape == (401, 512)


def test_results_do_not_depend_on_the_other_records_of_a_microbatch(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(4)]
    for seed, path in enumerate(paths):
        path.write_bytes(encode_image(get_generated_lesion(seed)[0], "PNG"))

    def measure_records(indices, invalid_index=None):
        records = [ImageRecord(index, str(paths[index]), 1) for index in indices]
        for record in stages.fetch_and_decode_images(records, S3Options()):
            if record.work_index == invalid_index:
                record.logits = np.empty((0, 0))  # OpenCV raises an exception
            elif record.work_index != 1:  # record 1 gets no mask, so its status is NO_LESION
                record.mask = pack_mask(get_generated_lesion(record.work_index)[1])
        stages.measure_images(records)
        return [(record.status, record.error_kind, record.measures, record.perceptual_hash) for record in records]

    expected = [measure_records([index])[0] for index in range(4)]
    assert [status for status, *_ in expected] == [RowStatus.OK, RowStatus.NO_LESION, RowStatus.OK, RowStatus.OK]
    assert measure_records(range(4)) == expected
    expected[2] = (RowStatus.ERROR, ErrorKind.UNEXPECTED, {}, None)
    assert measure_records(range(4), invalid_index=2) == expected


def test_given_mask_is_measured_in_the_photograph_and_has_an_embedding(image_path, tmp_path):
    (tmp_path / "mask.png").write_bytes(encode_image(MASK * 255, "PNG"))
    record = process_image(image_path, mask_uri=str(tmp_path / "mask.png"), requires_mask=True)
    expected = analyze(PHOTOGRAPH, PHOTOGRAPH_MASK)
    assert record.measures["area_fraction"] == pytest.approx(MASK.mean(), rel=0.01)
    for name in ("convexity", "pigment_solidity", "diameter_px"):
        assert record.measures[name] == pytest.approx(expected.measures[name], rel=0.01), name
    assert (record.embedding, record.mask_quality, record.confidence) == (expected.embedding, None, None)


def test_empty_corrected_mask_overrides_mask_uri_and_segmenter(image_path):
    record = process_image(image_path, mask_uri="/absent.png", mask_file=encode_image(0 * MASK, "PNG"))
    assert (record.status, record.mask, record.mask_file) == (RowStatus.NO_LESION, None, None)
    assert record.embedding and record.perceptual_hash


def test_remeasuring_preserves_segmentation_columns_and_measures(image_path):
    segmented_record = process_image(image_path)
    stored_fields = {name: getattr(segmented_record, name) for name in SEGMENTATION_COLUMNS}
    remeasured_record = process_image(image_path, segmenter=None, **stored_fields)
    assert {name: getattr(remeasured_record, name) for name in SEGMENTATION_COLUMNS} == pytest.approx(stored_fields)
    for name in ("fractal_dimension", "convexity", "solidity", "cutoff_steepness", "area_fraction", "diameter_px"):
        assert remeasured_record.measures[name] == pytest.approx(segmented_record.measures[name], rel=0.02), name


@pytest.mark.parametrize(
    ("fields", "expected_kind"),
    [({"requires_mask": True}, ErrorKind.NO_MASK), ({"mask_file": b"text"}, ErrorKind.BAD_MASK)],
)
def test_mask_error_keeps_content_hash_and_size(image_path, fields, expected_kind):
    record = process_image(image_path, **fields)
    assert (record.error_kind, record.retry, record.width) == (expected_kind, False, 460)
    assert record.content_hash


def test_prefetching_is_bounded_by_bytes(image_path):
    def iterate_records():
        for index in range(20):
            started_indices.append(index)
            yield ImageRecord(index, str(image_path), stages.MAX_PREFETCH_BYTES // 4)

    started_indices = []
    prefetched_counts = [
        started_indices[-1] - record.work_index
        for record in stages.fetch_and_decode_images(iterate_records(), S3Options())
    ]
    assert prefetched_counts == np.minimum(5, np.arange(20)[::-1]).tolist()
