"""A mocked SOURCE directory with any number of files, and feature rows of realistic size for those files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.border.measures import MEASURE_VERSION, MEASURES
from fmlp_core.segmentation.weights import compute_segmenter_hash, read_shipped_weights
from fmlp_jobs.storage import FileEntry, resolve_location
from fmlp_jobs.storage.local import LocalLocation
from fmlp_jobs.tables.columns import cast_to_schema
from fmlp_jobs.tables.features import FEATURES_SCHEMA, ROWS_PER_PART, compute_content_hash, open_features_table

FILE_BYTES = 2_500_000
FILES_PER_DIRECTORY = 100
# Mean value sizes on ISIC images. Random bytes give an upper bound on the compressed size.
BINARY_COLUMN_BYTES = {"mask": 1_000, "embedding": 256, "perceptual_hash": 120}


def get_file_path(index: int) -> str:
    """Return a relative path. File names repeat across directories, which is the worst case for move detection."""
    return f"patient_{index // FILES_PER_DIRECTORY:07d}/IMG_{index % FILES_PER_DIRECTORY:04d}.jpg"


def get_file_version(modification_time: int) -> str:
    return f"{FILE_BYTES}-{1_700_000_000_000_000_000 + modification_time}"


@contextmanager
def serve_source(source: Path, file_count: int, subdirectory: str = "", modification_time: int = 0) -> Iterator[None]:
    """Mock `source` as a directory of `file_count` files. The content of each file is its relative path."""
    source.mkdir(parents=True, exist_ok=True)
    walk_directory, read_file, version = LocalLocation.walk, LocalLocation.read, get_file_version(modification_time)

    def walk(location: LocalLocation) -> Iterator[FileEntry]:
        if location.path != source:
            return walk_directory(location)
        paths = (subdirectory + get_file_path(index) for index in range(file_count))
        return (FileEntry(f"{source}/{path}", path, FILE_BYTES, version) for path in paths)

    def read(location: LocalLocation) -> bytes:
        is_generated = location.path.is_relative_to(source)
        return "/".join(location.path.parts[-2:]).encode() if is_generated else read_file(location)

    with mock.patch.multiple(LocalLocation, walk=walk, read=read):
        yield


def generate_binary_column(row_count: int, value_bytes: int, rng: np.random.Generator) -> pa.Array:
    buffers = [None, pa.py_buffer(rng.bytes(row_count * value_bytes))]
    return pa.Array.from_buffers(pa.binary(value_bytes), row_count, buffers).cast(pa.binary())


def generate_distinct_columns(rows: pa.Table, rng: np.random.Generator) -> dict[str, object]:
    """Return the columns of `rows`, a table of repeated template rows, randomized so that every row is distinct."""
    columns = {name: rows[name] for name in rows.column_names}
    for measure in MEASURES:
        columns[measure.name] = pc.multiply(rows[measure.name], rng.uniform(0.97, 1, len(rows)))
    for name in ("embedding", "perceptual_hash"):
        columns[name] = generate_binary_column(len(rows), BINARY_COLUMN_BYTES[name], rng)
    # Random trailing bytes, which PNG decoders ignore, make the column as incompressible as real masks.
    columns["mask"] = pc.binary_join_element_wise(rows["mask"], generate_binary_column(len(rows), 700, rng), b"")
    columns["content_hash"] = [value.hex() for value in generate_binary_column(len(rows), 16, rng).to_pylist()]
    columns["mask_quality"] = rng.random(len(rows), np.float32)
    return columns


def generate_results(row_count: int, rng: np.random.Generator) -> dict[str, pa.Array]:
    """Return random values for the columns that the stages compute."""
    columns = {measure.name: pa.array(rng.uniform(0.1, 0.9, row_count)) for measure in MEASURES}
    for name, value_bytes in BINARY_COLUMN_BYTES.items():
        columns[name] = generate_binary_column(row_count, value_bytes, rng)
    constant_columns = {"status": "ok", "retry": False, "tiny": False, "width": 4000, "height": 3000}
    return columns | {name: pa.repeat(value, row_count) for name, value in constant_columns.items()}


def write_table(output_directory: Path, source: Path, row_count: int, segmenter_hash: str | None = None) -> None:
    """Write rows for the first `row_count` files of `source`. `segmenter_hash` defaults to the shipped one."""
    table, rng = open_features_table(resolve_location(str(output_directory))), np.random.default_rng(0)
    constant_columns = {
        "source": str(source),
        "fingerprint": get_file_version(0),
        "segmenter": segmenter_hash or compute_segmenter_hash(read_shipped_weights()),
        "measure_version": MEASURE_VERSION,
        "run": "0",
    }
    for part_index, start_index in enumerate(range(0, row_count, ROWS_PER_PART)):
        paths = list(map(get_file_path, range(start_index, min(start_index + ROWS_PER_PART, row_count))))
        columns = {
            "uri": [f"{source}/{path}" for path in paths],
            "image_id": [path.partition("/")[2].removesuffix(".jpg") for path in paths],
            "content_hash": [compute_content_hash(path.encode()) for path in paths],
            **generate_results(len(paths), rng),
            **{name: pa.repeat(value, len(paths)) for name, value in constant_columns.items()},
        }
        table.write_part(part_index, cast_to_schema(pa.table(columns), FEATURES_SCHEMA))
