"""Separate the images of a file set from its other files."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import batched

import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.decode import FORMAT_NAMES
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.file_names import FileKind, classify_file, split_file_name
from fmlp_jobs.inputs.file_sets import FileSet
from fmlp_jobs.storage import FileEntry, Location
from fmlp_jobs.storage.archive import ARCHIVE_EXTENSIONS
from fmlp_jobs.storage.local import BROKEN_LINK_VERSION

MAX_IMAGE_COUNT = 20_000_000

_LISTING_SCHEMA = pa.schema(
    {
        "uri": pa.large_string(),
        "image_id": pa.large_string(),
        "size": pa.int64(),
        "version": pa.large_string(),
        "fetch_uri": pa.large_string(),
    }
)
_LISTING_BATCH_ROWS = 50_000  # rows per conversion to Arrow, which uses 20% of the memory of Python objects
_MAX_EXTENSION_COUNT = 10  # limits the extensions counted separately; each name like 1.2.840.113 has a distinct one
_NO_EXTENSION, _REMAINING_EXTENSIONS = "extensionless", "further"
# A file with one of these suffixes is a mask if an image has the same name without the suffix (PH2, Waterloo).
_COMPANION_MASK_SUFFIXES = ("_lesion.bmp", "_contour.png")


@dataclass
class SkippedFiles:
    """The number of listed files that are not processed.

    Attributes:
        kind_counts: The file count by kind.
        extension_counts: The count of `OTHER` files by extension, such as ".csv".
        broken_link_uris: The `OTHER` files that are broken symbolic links, which may point to unmounted directories.
    """

    kind_counts: Counter[FileKind] = field(default_factory=Counter)
    extension_counts: Counter[str] = field(default_factory=Counter)
    broken_link_uris: set[str] = field(default_factory=set)

    def add_file(self, entry: FileEntry, kind: FileKind) -> None:
        self.kind_counts[kind] += 1
        if kind is FileKind.OTHER:
            if entry.version == BROKEN_LINK_VERSION:
                self.broken_link_uris.add(entry.uri)
            extension = split_file_name(entry.path)[1]
            self.extension_counts[f".{extension}" if extension else _NO_EXTENSION] += 1

    def get_frequent_extensions(self) -> dict[str, int]:
        """Return the `_MAX_EXTENSION_COUNT` largest `extension_counts`, and the sum of the remaining counts."""
        counts = dict(self.extension_counts.most_common(_MAX_EXTENSION_COUNT))
        remaining_count = self.extension_counts.total() - sum(counts.values())
        return counts | ({_REMAINING_EXTENSIONS: remaining_count} if remaining_count else {})

    def __str__(self) -> str:
        """Return a phrase such as "2 mask, 1 .csv file(s)", or "" if no file is skipped."""
        kind_counts = {str(kind): count for kind, count in self.kind_counts.most_common() if kind is not FileKind.OTHER}
        counts = kind_counts | self.get_frequent_extensions()
        phrases = [f"{count:,} {name}" for name, count in counts.items() if count]
        return f"{', '.join(phrases)} file(s)" if phrases else ""


def list_images(
    files: FileSet, output_directory: Location | None = None, is_mask: Callable[[FileEntry], bool] | None = None
) -> tuple[pa.Table, SkippedFiles]:
    """Return the images among `files`, sorted by `uri`, and the counts of the skipped files.

    Args:
        files: The source. A single file is always treated as an image, as is a manifest's file without an extension.
        output_directory: The job's OUT. If it is inside the source, its files are skipped.
        is_mask: Identifies further masks among the files that are named like images.

    Returns:
        The columns `uri`, `image_id`, `size` (bytes), `version` and `fetch_uri` of the images, and the counts.

    Raises:
        UsageError: `files` cannot be listed, has no image, or has more than `MAX_IMAGE_COUNT`.
    """
    skipped_files = SkippedFiles()
    companion_masks: list[FileEntry] = []
    output_prefix = None
    if output_directory and output_directory.uri.startswith(f"{files.location.uri.rstrip('/')}/"):
        output_prefix = f"{output_directory.uri}/"
    is_single_file, is_manifest = files.is_single_file, files.is_manifest

    def iter_image_rows() -> Iterator[tuple[str, str, int, str, str | None]]:
        for entry in files:
            kind, stem = classify_file(entry)
            if output_prefix and entry.uri.startswith(output_prefix):
                kind = FileKind.OUTPUT
            elif is_single_file or (is_manifest and "." not in entry.path):
                kind = FileKind.IMAGE
            elif is_mask and kind is FileKind.IMAGE and is_mask(entry):
                kind = FileKind.MASK
            if kind is FileKind.IMAGE:
                if entry.path.lower().endswith(_COMPANION_MASK_SUFFIXES):
                    companion_masks.append(entry)
                yield entry.uri, stem, entry.size, entry.version, entry.fetch_uri
            else:
                skipped_files.add_file(entry, kind)

    batches, image_count = [], 0
    for rows in batched(iter_image_rows(), _LISTING_BATCH_ROWS):
        batches.append(pa.record_batch(list(zip(*rows, strict=True)), schema=_LISTING_SCHEMA))
        image_count += len(rows)
        if image_count > MAX_IMAGE_COUNT:
            raise UsageError(
                f"{files.location} contains over {MAX_IMAGE_COUNT:,} images. "
                "Process each subdirectory into a separate OUT."
            )
    if not batches:
        raise create_no_files_error(files.location, "images", skipped_files)
    images = pa.Table.from_batches(batches)
    if companion_masks:
        images = _drop_companion_masks(images, companion_masks)
        skipped_files.kind_counts += Counter({FileKind.MASK: image_count - len(images)})
    return images.sort_by("uri"), skipped_files


def _drop_companion_masks(images: pa.Table, candidates: list[FileEntry]) -> pa.Table:
    """Return `images` without the `candidates` named `<id>_<suffix>` for which `<id>` or `<id>_orig` exists."""
    image_names = pc.replace_substring_regex(pc.utf8_lower(images["image_id"]), "_orig$", "")
    companion_names = [split_file_name(entry.path)[0].rpartition("_")[0].lower() for entry in candidates]
    has_companion = pc.is_in(pa.array(companion_names, pa.large_string()), image_names)
    mask_uris = pa.array([entry.uri for entry in candidates], pa.large_string()).filter(has_companion)
    return images.filter(pc.invert(pc.is_in(images["uri"], mask_uris)))


def create_no_files_error(location: Location, expected_files: str, skipped_files: SkippedFiles) -> UsageError:
    """Return the error for a `location` that has none of the `expected_files` ("images" or "masks")."""
    if not str(skipped_files):
        return UsageError(
            f"There are no {expected_files} in {location}: it is empty or does not exist. Check the path."
        )
    message = f"There are no {expected_files} ({FORMAT_NAMES}) in {location}, only {skipped_files}."
    if any(f".{extension}" in skipped_files.extension_counts for extension in ARCHIVE_EXTENSIONS):
        message += " To read an archive, pass its own path."
    return UsageError(message)
