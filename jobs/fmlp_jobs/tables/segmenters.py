"""Segmenter files: reading the one that an option names, and storing a copy in the output directory."""

from fmlp_core.segmentation.weights import (
    InvalidSegmenterError,
    SegmenterFile,
    compute_segmenter_hash,
    read_shipped_weights,
)
from fmlp_jobs.errors import UsageError
from fmlp_jobs.storage import Location, read_input_file

SEGMENTER_FILE_NAME = "segmenter.safetensors"


def read_segmenter(path: str | None) -> bytes:
    """Return the bytes of a segmenter file.

    Args:
        path: The file, the output directory of `fmlp segmenter train`, or None or `shipped` for the bundled file.

    Raises:
        UsageError: If the file cannot be read or is not a segmenter file.
    """
    if path is None or path == "shipped":
        return read_shipped_weights()
    is_file = "." in path.rstrip("/").rpartition("/")[2].strip(".") or path.endswith(".safetensors")
    data = read_input_file(path if is_file else f"{path.rstrip('/')}/{SEGMENTER_FILE_NAME}", "segmenter")
    try:
        SegmenterFile.deserialize(data)
    except InvalidSegmenterError as error:
        raise UsageError(f"Cannot use the segmenter {path}: {error}.") from error
    return data


def store_segmenter(output_directory: Location, weights: bytes) -> None:
    """Write `weights` to `segmenters/HASH.safetensors` unless it exists, so that a job can pin it across releases."""
    directory, file_name = output_directory / "segmenters", f"{compute_segmenter_hash(weights)}.safetensors"
    if all(entry.path != file_name for entry in directory.walk()):
        (directory / file_name).write(weights)
