"""The schema of the `features/` table, which has one row per image file."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from fmlp_core.border.measures import MEASURES
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import CorruptFileError, Location
from fmlp_jobs.storage.formats import read_document, serialize_json
from fmlp_jobs.tables.partitioned import PartitionedTable
from fmlp_jobs.tables.row_status import RowStatus

ROWS_PER_PART = 20_000
USER_MASKS_SEGMENTER = "masks"  # the `segmenter` value of a row whose mask came from --masks

_CONTENT_HASH_LENGTH = 32  # hexadecimal digits of the SHA-256 digest


def _define_column(name: str, data_type: pa.DataType, description: str) -> pa.Field:
    """Return a field whose `description` is stored in the Parquet file and published in `docs/tables.md`."""
    return pa.field(name, data_type, metadata={"meaning": description})


FLAG_FIELDS = (
    _define_column(
        "touches_frame", pa.bool_(), "Part of the outline is the frame or the vignette, and is not measured."
    ),
    _define_column(
        "several_components", pa.bool_(), "A second region has over 10% of the main one's area, and is not measured."
    ),
    _define_column("tiny", pa.bool_(), "The lesion covers under 0.5% of the image."),
    _define_column("low_confidence", pa.bool_(), "The mask is probably wrong, by `mask_quality` or else `confidence`."),
)

FEATURES_SCHEMA = pa.schema(
    [
        _define_column("image_id", pa.string(), "The file name without its extension."),
        _define_column("uri", pa.string(), "The file's absolute path or `s3://` URI: the primary key."),
        _define_column("status", pa.string(), "`ok`, `no_lesion`, `error`, `excluded` or `missing`."),
        _define_column("error", pa.string(), "The cause of an `error` row, as `kind: detail`."),
        _define_column("width", pa.int32(), "Pixels, after EXIF rotation."),
        _define_column("height", pa.int32(), "Pixels, after EXIF rotation."),
        *(pa.field(measure.name, pa.float64()) for measure in MEASURES),
        _define_column("unmeasured", pa.string(), "Why some measures of an `ok` row are null."),
        *FLAG_FIELDS,
        _define_column("confidence", pa.float32(), "The mask's area at probability 0.75 over its area at 0.25."),
        _define_column("mask_quality", pa.float32(), "The predicted Jaccard index of the segmenter's mask, 0 to 1."),
        _define_column(
            "mask", pa.binary(), "A 1-bit PNG with the image's aspect ratio, 512 pixels on the longer side."
        ),
        _define_column("embedding", pa.binary(), "The image's appearance, as at most 256 int8 values."),
        _define_column("perceptual_hash", pa.binary(), "Identifies resized or recompressed copies of an image."),
        _define_column("content_hash", pa.string(), "Equal for byte-identical files."),
        _define_column("source", pa.string(), "The SOURCE that the file was listed in."),
        _define_column(
            "fingerprint", pa.string(), "Size and modification time, or ETag, of the file and of its `--masks` file."
        ),
        _define_column("segmenter", pa.string(), "Hash of the segmenter file, or `masks` for a mask from `--masks`."),
        _define_column("encoder", pa.string(), "Hash of the segmenter file that computed `embedding`."),
        _define_column("correction", pa.string(), "Hash of the corrected mask that replaces the mask of `segmenter`."),
        _define_column("measure_version", pa.int32(), "Version of the measures' definitions."),
        _define_column("retry", pa.bool_(), "The last attempt failed, and the next run processes the file again."),
        _define_column("run", pa.string(), "The ID of the run that last processed the file: a name in `runs/`."),
        _define_column("previous_uris", pa.list_(pa.string()), "The file's `uri` before each move."),
    ]
)


class DeletedPartError(UsageError):
    """A part file of `features/` no longer exists."""


class _TableSummary(BaseModel):
    """The schema of `features.json`, which is written after each new last part so that its deletion is detectable."""

    part_count: int


class FeaturesTable(PartitionedTable):
    """The `features/` table. Unlike a derived table, it reports a deleted or damaged part as an error."""

    def __init__(self, output_directory: Location, *, allow_deleted_parts: bool) -> None:
        super().__init__(output_directory, "features")
        self._summary_file = output_directory / "features.json"
        self._allow_deleted_parts = allow_deleted_parts
        self._recorded_part_count = 0

    @cached_property
    def versions(self) -> dict[int, str]:
        """As in `PartitionedTable`. Raises `DeletedPartError` unless deleted parts are allowed."""
        summary = read_document(self._summary_file, _TableSummary)  # before listing; a concurrent run may add parts
        self._recorded_part_count = summary.part_count if summary else 0
        versions = self._list_versions()
        if not self._allow_deleted_parts and (part_indices := self._find_absent_parts(versions)):
            raise DeletedPartError(
                f"{self.describe_parts(part_indices)} no longer exists. Restore it from a backup, or run fmlp extract "
                "on each SOURCE to process its images again."
            )
        return versions

    def list_deleted_parts(self) -> list[int]:
        """Return the indices of the parts that were written and no longer exist."""
        return self._find_absent_parts(self.versions)

    def describe_parts(self, part_indices: Sequence[int]) -> str:
        """Return the URI of the first part, and the number of others."""
        suffix = f" (like {len(part_indices) - 1:,} other part(s))" if len(part_indices) > 1 else ""
        return f"{self.get_part_location(part_indices[0])}{suffix}"

    def read_part(self, part_index: int, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            return super().read_part(part_index, columns)
        except CorruptFileError as error:
            raise UsageError(
                f"{error.location} is corrupt ({error.reason}). Restore it from a backup, or delete it and run fmlp "
                "extract on each SOURCE to process its images again."
            ) from error

    def record_part_count(self) -> None:
        """Write the number of parts to `features.json` if it exceeds the recorded count."""
        if (part_count := max(self.versions, default=-1) + 1) > self._recorded_part_count:
            self._summary_file.write(serialize_json(_TableSummary(part_count=part_count)))
            self._recorded_part_count = part_count

    def _find_absent_parts(self, versions: dict[int, str]) -> list[int]:
        part_count = max(self._recorded_part_count, max(versions, default=0))
        return [part_index for part_index in range(part_count) if part_index not in versions]


def open_features_table(output_directory: Location, *, allow_deleted_parts: bool = False) -> FeaturesTable:
    """Return the `features/` table of `output_directory`. It need not exist yet."""
    return FeaturesTable(output_directory, allow_deleted_parts=allow_deleted_parts)


def split_source_name(source_name: str) -> tuple[str | None, str]:
    """Return the --source-endpoint, or None, and the URI that a `source` value consists of.

    >>> split_source_name("https://minio.example s3://images"), split_source_name("/my images")
    (('https://minio.example', 's3://images'), (None, '/my images'))
    """
    endpoint, _, uri = source_name.partition(" ")
    return (endpoint, uri) if endpoint.startswith(("http://", "https://")) else (None, source_name)


def compute_content_hash(file_bytes: bytes) -> str:
    """Return the `content_hash` value of a file."""
    return hashlib.sha256(file_bytes).hexdigest()[:_CONTENT_HASH_LENGTH]


def resolve_moved_uris(uris: pa.Array | pa.ChunkedArray, features_table: PartitionedTable) -> pa.ChunkedArray:
    """Return `uris`, in which each earlier URI of a moved file is replaced by the file's current `uri`.

    A URI that is the current `uri` of any row is never replaced.
    """
    requested_uris = pa.chunked_array(uris).cast(pa.large_string())
    move_batches = []
    for part_index, part in features_table.iter_parts(["previous_uris"]):
        if part.num_columns and part["previous_uris"].null_count < len(part):
            # The column is read again with `uri`, because a concurrent run may have replaced the part.
            rows = features_table.read_part(part_index, ["uri", "previous_uris"]).combine_chunks()
            previous_uris = pc.list_flatten(rows["previous_uris"]).cast(pa.large_string())
            current_uris = rows["uri"].take(pc.list_parent_indices(rows["previous_uris"])).cast(pa.large_string())
            move_batches.append(pa.table({"previous": previous_uris, "current": current_uris}))
    if not move_batches:
        return pa.chunked_array(uris)
    moves = pa.concat_tables(move_batches)
    moved_uris = moves["current"].take(pc.index_in(requested_uris, moves["previous"]))
    if moved_uris.null_count == len(moved_uris):
        return pa.chunked_array(uris)
    rows = features_table.scan(["uri"])
    assert rows is not None
    is_current = pc.is_in(requested_uris, rows["uri"].cast(pa.large_string()))
    return pc.if_else(is_current, requested_uris, pc.coalesce(moved_uris, requested_uris)).cast(uris.type)


def count_values(column: pa.ChunkedArray) -> Counter[str]:
    """Return the number of occurrences of each non-null value in a string `column`."""
    return Counter({pair["values"]: pair["counts"] for pair in column.drop_null().value_counts().to_pylist()})


def count_error_kinds(rows: pa.Table) -> Counter[str]:
    """Return the number of error rows of each kind, given stored `rows` with `status` and `error` columns."""
    errors = rows["error"].filter(pc.equal(rows["status"], RowStatus.ERROR))
    return count_values(pc.replace_substring_regex(errors, "(?s):.*", ""))
