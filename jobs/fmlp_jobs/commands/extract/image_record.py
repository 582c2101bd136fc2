"""The record that carries one image through the stages, and its Arrow representation between Ray Data operators."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fmlp_core.border.measures import MEASURES
from fmlp_core.imaging import NETWORK_SIZE
from fmlp_core.imaging.errors import ErrorKind, format_error
from fmlp_core.imaging.margins import Region
from fmlp_core.imaging.masks import LesionMask, pack_mask, unpack_mask
from fmlp_core.imaging.photograph import Photograph
from fmlp_jobs.tables.features import FEATURES_SCHEMA
from fmlp_jobs.tables.row_status import RowStatus


class Stage(StrEnum):
    """A timed step of the processing of one image. The values are keys in the run record."""

    FETCH = "fetch"
    DECODE = "decode"
    SEGMENT = "segment"
    MEASURE = "measure"

    @property
    def seconds_column(self) -> str:
        return f"{self}_seconds"

    @property
    def worker_columns(self) -> tuple[str, str, str]:
        """The names of the columns that hold the fields of this stage's `Worker`."""
        return f"{self}_node_id", f"{self}_pid", f"{self}_device"


# FETCH is omitted because it always runs in the same process as DECODE.
STAGES_WITH_WORKER = (Stage.DECODE, Stage.SEGMENT, Stage.MEASURE)


class Worker(NamedTuple):
    """The process that ran a stage."""

    node_id: str
    pid: int
    device: str  # "cpu" or "cuda"


@dataclass(slots=True)
class ImageRecord:
    """One image in the pipeline. Each stage sets its own fields, and skips a record that already has a `status`.

    A field that is named after a column of `features/` holds that column's value.
    """

    # Set by the driver.
    work_index: int  # the image's row in the current chunk of work
    uri: str
    size: int  # bytes
    fetch_uri: str | None = None  # read instead of `uri`; it contains the byte range of an archive's member
    mask_uri: str | None = None  # the file from --masks
    mask_file: bytes | None = None  # the content of a corrected mask's file, which overrides `mask_uri`
    requires_mask: bool = False  # with --masks: an image without a mask is an error, and is not segmented

    # Set by the fetch and decode stages.
    content_hash: str | None = None
    width: int | None = None
    height: int | None = None
    photograph: Photograph | None = None
    has_given_mask: bool = False  # True if a stored, corrected or user's mask, even an empty one, is to be measured
    photograph_mask: np.ndarray | None = None  # `LesionMask.photograph_mask` of a given mask

    # Set by the segment stage. The driver sets `embedding` and `encoder` if it reuses a stored mask.
    logits: np.ndarray | None = None  # NETWORK_SIZE × NETWORK_SIZE; None if the image has a given mask
    gpu_self_check_error: str | None = None  # stops the job
    embedding: bytes | None = None
    encoder: str | None = None

    # Set by the driver for a stored mask, by the decode stage for a mask file, and else by the later stages.
    mask: bytes | None = None
    several_components: bool | None = None
    tiny: bool | None = None
    low_confidence: bool | None = None
    confidence: float | None = None
    mask_quality: float | None = None

    # Set by the measure stage.
    measures: dict[str, float | None] = field(default_factory=dict)
    unmeasured: str | None = None
    touches_frame: bool | None = None
    perceptual_hash: bytes | None = None

    # Set by the measure stage, or by an earlier stage that fails.
    status: RowStatus | None = None
    error_kind: ErrorKind | None = None
    error_detail: str | None = None
    retry: bool = False

    # Statistics for the run record.
    stage_seconds: dict[Stage, float] = field(default_factory=dict)
    workers: dict[Stage, Worker] = field(default_factory=dict)

    def set_error(self, kind: ErrorKind, detail: str, *, retry: bool) -> None:
        """Make this an error row. With `retry`, the next run processes the image again."""
        self.status, self.error_kind, self.error_detail, self.retry = RowStatus.ERROR, kind, detail, retry

    def set_lesion(self, lesion: LesionMask | None) -> None:
        """Set `mask` and its flags, or clear them if there is no lesion."""
        self.mask = lesion and pack_mask(lesion.mask)
        for name in _MASK_ATTRIBUTE_COLUMNS:
            setattr(self, name, lesion and getattr(lesion, name))


_MASK_ATTRIBUTE_COLUMNS = ("several_components", "tiny", "low_confidence", "confidence", "mask_quality")
# The stored columns that an image keeps when it is measured again.
SEGMENTATION_COLUMNS = ("mask", *_MASK_ATTRIBUTE_COLUMNS, "embedding", "encoder")
_FEATURES_COLUMNS = (
    "uri",
    "content_hash",
    "width",
    "height",
    "unmeasured",
    "touches_frame",
    "perceptual_hash",
    "status",
    "retry",
)

# The fields of `ImageRecord` that map to one Arrow column each.
_SCALAR_SCHEMA = pa.schema(
    [
        *map(FEATURES_SCHEMA.field, _FEATURES_COLUMNS + SEGMENTATION_COLUMNS),
        ("work_index", pa.int64()),
        ("size", pa.int64()),
        ("fetch_uri", pa.string()),
        ("mask_uri", pa.string()),
        ("mask_file", pa.binary()),
        ("requires_mask", pa.bool_()),
        ("has_given_mask", pa.bool_()),
        ("gpu_self_check_error", pa.string()),
        ("error_kind", pa.string()),
        ("error_detail", pa.string()),
    ]
)
_SCALAR_COLUMNS = tuple(_SCALAR_SCHEMA.names)
_WORKER_TYPES = (pa.string(), pa.int64(), pa.string())
_RECORD_SCHEMA = pa.schema(
    [
        *_SCALAR_SCHEMA,
        *map(FEATURES_SCHEMA.field, ("error", *(measure.name for measure in MEASURES))),
        *((stage.seconds_column, pa.float32()) for stage in Stage),
        *(column for stage in STAGES_WITH_WORKER for column in zip(stage.worker_columns, _WORKER_TYPES, strict=True)),
        ("pixels", pa.large_binary()),
        ("region", pa.list_(pa.int32())),
        ("photograph_mask", pa.binary()),
        ("logits", pa.large_binary()),
    ]
)


def serialize_records(records: Iterable[ImageRecord]) -> pa.Table:
    """Return one Arrow row per record. Logits are stored as float16, the precision in which a GPU computes them."""
    rows = []
    for record in records:
        row = {name: getattr(record, name) for name in _SCALAR_COLUMNS} | record.measures
        if record.error_kind:
            row["error"] = format_error(record.error_kind, record.error_detail or "")
        if record.photograph is not None:
            row["pixels"], row["region"] = record.photograph.pixels.tobytes(), record.photograph.region
        if record.photograph_mask is not None:
            row["photograph_mask"] = pack_mask(record.photograph_mask)
        if record.logits is not None:
            row["logits"] = record.logits.astype(np.float16, copy=False).tobytes()
        for stage, seconds in record.stage_seconds.items():
            row[stage.seconds_column] = seconds
        for stage, worker in record.workers.items():
            row.update(zip(stage.worker_columns, worker, strict=True))
        rows.append(row)
    return pa.Table.from_pylist(rows, _RECORD_SCHEMA)


def deserialize_records(batch: pa.Table) -> list[ImageRecord]:
    """Return the records in `batch`, which is a block of work or the output of `serialize_records`.

    `measures` is not restored, because no stage follows the one that sets it.
    """
    records = []
    for nullable_row in batch.to_pylist():
        row = {name: value for name, value in nullable_row.items() if value is not None}
        record = ImageRecord(**{name: row[name] for name in _SCALAR_COLUMNS if name in row})
        if "status" in row:
            record.status = RowStatus(row["status"])
        if "error_kind" in row:
            record.error_kind = ErrorKind(row["error_kind"])
        if "pixels" in row:
            pixels = np.frombuffer(row["pixels"], np.uint8).reshape(NETWORK_SIZE, NETWORK_SIZE, 3)
            record.photograph = Photograph(pixels, row["width"], row["height"], Region(*row["region"]))
        if "photograph_mask" in row:
            record.photograph_mask = unpack_mask(row["photograph_mask"])
        if "logits" in row:
            record.logits = np.frombuffer(row["logits"], np.float16).reshape(NETWORK_SIZE, NETWORK_SIZE)
        for stage in Stage:
            if stage.seconds_column in row:
                record.stage_seconds[stage] = row[stage.seconds_column]
            if stage.worker_columns[0] in row:
                record.workers[stage] = Worker(*(row[name] for name in stage.worker_columns))
        records.append(record)
    return records
