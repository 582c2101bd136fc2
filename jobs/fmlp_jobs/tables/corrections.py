"""Corrected masks and excluded images, stored in `corrections/` and applied to `features/` by each extraction.

Entries are keyed by `content_hash`, so they still apply after a move or a segmenter change, but not to edited images.
Each entry is one file, so the viewer writes it without the run lock.
"""

import hashlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_document, read_parquet, serialize_json, serialize_parquet
from fmlp_jobs.tables.features import open_features_table
from fmlp_jobs.tables.row_status import RowStatus

_READER_THREAD_COUNT = 16
_ENTRY_SUFFIX = ".json"


class _MaskEntry(BaseModel):
    """The schema of `corrections/masks/<content_hash>.json`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    uri: str  # the image's URI at the time of the correction; informational only
    mask: bytes


class _ExclusionEntry(BaseModel):
    """The schema of `corrections/exclusions/<content_hash>.json`, which overrides `imported-exclusions.parquet`."""

    uri: str
    excluded: bool


class MaskImport(NamedTuple):
    """A row of `corrections/imported-masks.parquet`: a --corrections file, and the image that it was applied to."""

    image_id: str
    mask_file_hash: str
    content_hash: str


class CorrectedImage(NamedTuple):
    """The columns of an image's row in `features/`, with its corrected compact `mask`."""

    uri: str
    image_id: str
    source: str
    content_hash: str
    run: str
    width: int
    height: int
    mask: bytes


class CorrectionStore:
    """The `corrections/` directory of `output_directory`, which need not exist."""

    def __init__(self, output_directory: Location) -> None:
        self._directory = output_directory / "corrections"
        self._masks_directory = self._directory / "masks"
        self._exclusions_directory = self._directory / "exclusions"
        self._imported_masks_file = self._directory / "imported-masks.parquet"
        self._imported_exclusions_file = self._directory / "imported-exclusions.parquet"

    def get_version(self) -> str:
        """Return a string that changes whenever an entry is saved or reverted."""
        file_versions = sorted((entry.path, entry.version) for entry in self._directory.walk())
        return hashlib.sha256(repr(file_versions).encode()).hexdigest()

    def save_mask(self, content_hash: str, uri: str, mask: bytes) -> None:
        """Store `mask`, a packed compact mask, for the image at `uri`. An empty mask means that it has no lesion."""
        _get_entry_file(self._masks_directory, content_hash).write(serialize_json(_MaskEntry(uri=uri, mask=mask)))

    def revert_mask(self, content_hash: str) -> None:
        """Delete the corrected mask of an image, if it has one."""
        _get_entry_file(self._masks_directory, content_hash).delete()

    def read_mask(self, content_hash: str) -> bytes | None:
        """Return the corrected mask of an image, or None if it has none."""
        entry = read_document(_get_entry_file(self._masks_directory, content_hash), _MaskEntry)
        return entry.mask if entry else None

    def list_corrected_hashes(self) -> list[str]:
        """Return the `content_hash` of every image with a corrected mask, without reading the masks."""
        return _list_entries(self._masks_directory)

    def read_masks(self) -> dict[str, bytes]:
        """Return every corrected mask, keyed by `content_hash`."""
        entries = _read_entries(self._masks_directory, _MaskEntry)
        return {content_hash: entry.mask for content_hash, entry in entries.items()}

    def set_excluded(self, content_hash: str, uri: str, is_excluded: bool) -> None:
        """Exclude the image at `uri` and its byte-identical copies, or revert their exclusion."""
        entry = _ExclusionEntry(uri=uri, excluded=is_excluded)
        _get_entry_file(self._exclusions_directory, content_hash).write(serialize_json(entry))

    def read_exclusions(self) -> set[str]:
        """Return the `content_hash` of every excluded image."""
        entries = _read_entries(self._exclusions_directory, _ExclusionEntry)
        excluded_hashes = {content_hash for content_hash, entry in entries.items() if entry.excluded}
        return (self._read_imported_exclusions() - entries.keys()) | excluded_hashes

    def import_exclusions(self, excluded_hashes: set[str], included_hashes: set[str]) -> None:
        """Add `excluded_hashes` to the exclusions and remove `included_hashes`, in one file. Requires the run lock."""
        stored_hashes = self._read_imported_exclusions()
        if (imported_hashes := (stored_hashes - included_hashes) | excluded_hashes) != stored_hashes:
            rows = pa.table({"content_hash": pa.array(sorted(imported_hashes), pa.string())})
            self._imported_exclusions_file.write(serialize_parquet(rows))
        for content_hash, entry in _read_entries(self._exclusions_directory, _ExclusionEntry).items():
            if content_hash in (included_hashes if entry.excluded else excluded_hashes):
                _get_entry_file(self._exclusions_directory, content_hash).delete()

    def read_mask_imports(self) -> list[MaskImport]:
        """Return every --corrections file that has been imported."""
        try:
            return [MaskImport(**row) for row in read_parquet(self._imported_masks_file).to_pylist()]
        except FileNotFoundError:
            return []

    def add_mask_imports(self, mask_imports: Iterable[MaskImport]) -> None:
        """Add `mask_imports` to those of `read_mask_imports`. This requires the run lock."""
        rows = [mask_import._asdict() for mask_import in sorted({*self.read_mask_imports(), *mask_imports})]
        self._imported_masks_file.write(serialize_parquet(pa.Table.from_pylist(rows)))

    def _read_imported_exclusions(self) -> set[str]:
        try:
            return set(read_parquet(self._imported_exclusions_file)["content_hash"].to_pylist())
        except FileNotFoundError:
            return set()


def list_corrected_images(output_directory: Location) -> list[CorrectedImage]:
    """Return one image for each corrected mask, including masks that no run has applied yet.

    Images that are excluded, missing or changed since the correction are omitted.
    """
    store = CorrectionStore(output_directory)
    masks = store.read_masks()
    content_hashes = masks.keys() - store.read_exclusions()
    columns = ["content_hash", "status", "uri", "image_id", "source", "run", "width", "height"]
    images: dict[str, CorrectedImage] = {}
    for _, part in open_features_table(output_directory).iter_parts(columns):
        for row in part.filter(is_in_set(part["content_hash"], content_hashes)).to_pylist():
            content_hash, status = row["content_hash"], row.pop("status")
            if status != RowStatus.MISSING and row["width"]:
                images.setdefault(content_hash, CorrectedImage(**row, mask=masks[content_hash]))
    return list(images.values())


def is_in_set(column: pa.ChunkedArray, values: Collection[str]) -> pa.ChunkedArray:
    """Return a boolean mask of the cells of a string `column` that are in `values`."""
    return pc.is_in(column, pa.array(list(values), column.type))


def _get_entry_file(directory: Location, content_hash: str) -> Location:
    if not (content_hash.isascii() and content_hash.isalnum()):  # the viewer passes it from an HTTP request
        raise ValueError(f"{content_hash!r} is not a content_hash")
    return directory / f"{content_hash}{_ENTRY_SUFFIX}"


def _list_entries(directory: Location) -> list[str]:
    """Return the `content_hash` of each entry in `directory`, ignoring temporary and foreign files."""
    stems = (entry.path.removesuffix(_ENTRY_SUFFIX) for entry in directory.walk() if entry.path.endswith(_ENTRY_SUFFIX))
    return [stem for stem in stems if stem.isascii() and stem.isalnum()]


def _read_entries[Entry: BaseModel](directory: Location, entry_class: type[Entry]) -> dict[str, Entry]:
    content_hashes = _list_entries(directory)
    files = [_get_entry_file(directory, content_hash) for content_hash in content_hashes]
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as executor:
        entries = executor.map(lambda file: read_document(file, entry_class), files)
        # An entry is None if the viewer deleted it after the listing.
        return {content_hash: entry for content_hash, entry in zip(content_hashes, entries, strict=True) if entry}
