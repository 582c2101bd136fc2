"""The Arrow representation of `ImageRecord`."""

from dataclasses import fields

import numpy as np

from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.imaging.errors import ErrorKind
from fmlp_core.imaging.margins import Region
from fmlp_core.imaging.photograph import Photograph
from fmlp_jobs.commands.extract.image_record import ImageRecord, Stage, Worker, deserialize_records, serialize_records


def test_records_round_trip_through_serialization():
    rng = np.random.default_rng(0)
    segmented_record = ImageRecord(
        work_index=0,
        uri="s3://bucket/a b.jpg",
        size=10,
        content_hash="abc",
        width=320,
        height=240,
        photograph=Photograph(
            rng.integers(0, 256, (NETWORK_SIZE, NETWORK_SIZE, 3), np.uint8), 320, 240, Region(1, 2, 300, 200)
        ),
        photograph_mask=rng.integers(0, 2, (30, 40), np.uint8),
        has_given_mask=True,
        embedding=b"\x00\x01",
        logits=rng.normal(size=(NETWORK_SIZE, NETWORK_SIZE)).astype(np.float16),
        stage_seconds={Stage.FETCH: 0.5, Stage.SEGMENT: 0.25},
        workers={Stage.DECODE: Worker("node 1", 7, "cpu"), Stage.SEGMENT: Worker("node 2", 8, "cuda")},
    )
    failed_record = ImageRecord(work_index=1, uri="/b.jpg", size=0)
    failed_record.set_error(ErrorKind.UNREADABLE, "detail: with a colon", retry=True)

    batch = serialize_records([segmented_record, failed_record])

    assert batch["error"].to_pylist() == [None, "unreadable: detail: with a colon"]
    for actual, expected in zip(deserialize_records(batch), (segmented_record, failed_record), strict=True):
        for field in fields(ImageRecord):
            assert type(getattr(actual, field.name)) is type(getattr(expected, field.name))
            np.testing.assert_equal(getattr(actual, field.name), getattr(expected, field.name), err_msg=field.name)
