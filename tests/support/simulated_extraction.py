"""`fmlp extract` with the real listing, planner and writer, and simulated workers that need no Ray and no images."""

from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

import fmlp_jobs
from fmlp_core.imaging.errors import ErrorKind
from fmlp_jobs.commands.extract.image_record import deserialize_records, serialize_records
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.tables.features import compute_content_hash
from fmlp_jobs.tables.row_status import RowStatus

DAMAGED_PREFIX = b"damaged"  # a file that starts with this cannot be decoded


def simulate_mask(content, weights=b"weights"):
    return b"segmented " + content + b" with " + weights


class SimulatedExecutor:
    """Reads each file, and sets `record.mask` to the stored mask, the mask file's content, or `simulate_mask`."""

    def __init__(self, failures):
        self.failures, self.operator_names, self.gpu_count = failures, [], 0

    def process_chunk(self, chunk):
        for record in reversed(deserialize_records(chunk.create_pipeline_input())):
            self.process_record(record, chunk.weights)
            yield serialize_records([record])

    def process_record(self, record, weights):
        if error_kind := self.failures(record.uri):
            return record.set_error(error_kind, "simulated", retry=True)
        try:
            content = resolve_location(record.fetch_uri or record.uri).read()
        except OSError as error:
            return record.set_error(ErrorKind.UNREADABLE, str(error), retry=True)
        record.content_hash = compute_content_hash(content)
        if content.startswith(DAMAGED_PREFIX):
            return record.set_error(ErrorKind.DAMAGED, "simulated", retry=False)
        mask = record.mask or record.mask_file or (record.mask_uri and resolve_location(record.mask_uri).read())
        if not mask and record.requires_mask:
            return record.set_error(ErrorKind.NO_MASK, "simulated", retry=False)
        if mask and mask.startswith(DAMAGED_PREFIX):
            return record.set_error(ErrorKind.BAD_MASK, "simulated", retry=False)
        record.mask, record.tiny, record.status = mask or simulate_mask(content, weights), False, RowStatus.OK
        return None


def simulate_extraction(source, output_directory, *, weights=b"weights", failures=lambda uri: None, **options):
    """Return the `extract` result. `failures` maps a URI to the `ErrorKind` of its failing read, or to None."""
    with (
        mock.patch("fmlp_jobs.commands.extract.command.start_executor", return_value=SimulatedExecutor(failures)),
        mock.patch("fmlp_jobs.commands.extract.inputs.read_segmenter", return_value=weights),
    ):
        return fmlp_jobs.extract(source, output_directory, **options)["extract"]


def write_files(directory, contents_by_path):
    """Write `contents_by_path` under `directory`, and return `directory`."""
    for path, content in contents_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
    return directory


def read_rows(output_directory):
    """Return the rows of a local features table by `uri`, read without fmlp. No `uri` may occur twice."""
    parts = [pq.ParquetFile(path).read() for path in sorted(output_directory.glob("features/*.parquet"))]
    rows = pa.concat_tables(parts, promote_options="default").to_pylist() if parts else []
    rows_by_uri = {row["uri"]: row for row in rows}
    assert len(rows_by_uri) == len(rows)
    return rows_by_uri
