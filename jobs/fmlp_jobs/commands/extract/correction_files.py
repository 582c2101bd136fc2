"""Import --corrections and --exclude, which name images by path, into the store, which keys them by content."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_core.imaging.errors import InvalidImageError
from fmlp_jobs.commands.extract.content_hashes import hash_images
from fmlp_jobs.commands.extract.corrections import Corrections
from fmlp_jobs.commands.extract.fingerprints import get_image_versions
from fmlp_jobs.config import ExtractConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.source import SourceListing
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.storage import read_input_file, resolve_location
from fmlp_jobs.tables.columns import to_boolean_mask
from fmlp_jobs.tables.corrections import CorrectionStore, MaskImport
from fmlp_jobs.tables.features import compute_content_hash

logger = logging.getLogger(__name__)

_EXCLUDE_COLUMNS = ("exclude", "excluded")
_IS_EXCLUDED_BY_VALUE = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "x"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0"), False),
    "": None,
}


class CorrectionFiles(NamedTuple):
    """The content of --corrections and --exclude, keyed by the index of each image in the listing."""

    mask_uris: dict[int, str]
    exclusions: dict[int, bool]  # False reverts an exclusion


class _ImportedMask(NamedTuple):
    mask_import: MaskImport
    uri: str
    mask: bytes


@dataclass
class CorrectionImport:
    """The entries that a run adds to the `CorrectionStore`."""

    masks: list[_ImportedMask] = field(default_factory=list)
    excluded_hashes: set[str] = field(default_factory=set)
    included_hashes: set[str] = field(default_factory=set)

    def read_corrections(self, store: CorrectionStore) -> Corrections:
        """Return the corrections in `store` merged with this import's entries, without writing them."""
        masks = store.read_masks() | {entry.mask_import.content_hash: entry.mask for entry in self.masks}
        return Corrections(masks, (store.read_exclusions() - self.included_hashes) | self.excluded_hashes)

    def write(self, store: CorrectionStore) -> None:
        """Add the entries to `store`."""
        if self.masks:
            for entry in self.masks:
                store.save_mask(entry.mask_import.content_hash, entry.uri, entry.mask)
            store.add_mask_imports(entry.mask_import for entry in self.masks)
        if self.excluded_hashes or self.included_hashes:
            store.import_exclusions(self.excluded_hashes, self.included_hashes)


def read_correction_files(config: ExtractConfig, listing: SourceListing) -> CorrectionFiles:
    """Match --corrections and --exclude with all images of SOURCE, regardless of --where and --limit.

    Raises:
        UsageError: An option's file cannot be read, matches no listed image, or has an ambiguous entry.
    """
    return CorrectionFiles(
        _pair_corrected_masks(config.corrections, listing) if config.corrections else {},
        _read_exclusion_list(config.exclude, config.id_column, listing.images) if config.exclude else {},
    )


def prepare_import(
    files: CorrectionFiles, listing: SourceListing, stored_rows: pa.Table, store: CorrectionStore
) -> CorrectionImport:
    """Return the entries for `files`. Nothing is written.

    Raises:
        UsageError: A corrected mask is invalid.
    """
    correction_import = CorrectionImport()
    if not (files.mask_uris or files.exclusions):
        return correction_import
    content_hashes = _find_content_hashes(sorted({*files.mask_uris, *files.exclusions}), listing, stored_rows)
    for image_index, is_excluded in files.exclusions.items():
        if content_hash := content_hashes.get(image_index):
            (correction_import.excluded_hashes if is_excluded else correction_import.included_hashes).add(content_hash)
    correction_import.included_hashes -= correction_import.excluded_hashes
    mask_uris = {index: uri for index, uri in files.mask_uris.items() if index in content_hashes}
    correction_import.masks = _convert_new_masks(mask_uris, content_hashes, listing, store)
    return correction_import


def _pair_corrected_masks(path: str, listing: SourceListing) -> dict[int, str]:
    pairing = listing.pair_masks(path)
    if pairing.unmatched_masks:
        logger.warning(
            f"{len(pairing.unmatched_masks):,} file(s) in --corrections match no listed image, "
            f"such as {pairing.unmatched_masks[0].path}."
        )
    return {index: mask.fetch_uri or mask.uri for index, mask in enumerate(pairing.masks) if mask}


def _read_exclusion_list(path: str, id_column: str | None, images: pa.Table) -> dict[int, bool]:
    from fmlp_jobs.inputs.image_ids import find_id_column
    from fmlp_jobs.inputs.matching import match_rows_to_images
    from fmlp_jobs.inputs.table_reader import read_input_table

    table = read_input_table(path, "--exclude file", known_ids=images["image_id"])
    id_column = find_id_column(table, images["image_id"], id_column)
    matches, image_names = match_rows_to_images(table, id_column, images), table.get_column(id_column)
    if matches.is_ambiguous.any():
        raise UsageError(
            f"In the {table.description}, {image_names.filter(matches.is_ambiguous)[0]} could mean several images. "
            "Give its path instead."
        )
    if unmatched_names := image_names.filter(~matches.is_matched):
        message = f"{len(unmatched_names):,} row(s) of the {table.description} name no listed image"
        if len(unmatched_names) == len(table):
            raise UsageError(f"All {message}, such as {unmatched_names[0]}. Check its column {id_column}.")
        logger.warning(f"{message}, such as {unmatched_names[0]}.")

    is_excluded_by_row: list[bool | None] = [True] * len(table)
    if column := table.find_column(*_EXCLUDE_COLUMNS):
        values = pc.utf8_lower(table.get_column(column)).to_pylist()
        if unknown_values := set(values) - _IS_EXCLUDED_BY_VALUE.keys():
            raise UsageError(f"Column {column} of the {table.description} has {min(unknown_values)!r}. Use yes or no.")
        is_excluded_by_row = [_IS_EXCLUDED_BY_VALUE[value] for value in values]
    exclusions: dict[int, bool] = {}
    for row_index, image_index in zip(matches.row_indices.tolist(), matches.image_indices.tolist(), strict=True):
        if (is_excluded := is_excluded_by_row[row_index]) is not None:
            exclusions[image_index] = is_excluded or exclusions.get(image_index, False)
    return exclusions


def _find_content_hashes(image_indices: list[int], listing: SourceListing, stored_rows: pa.Table) -> dict[int, str]:
    """Return the `content_hash` of each readable image: from its row if the file is unchanged, else by reading it."""
    images = listing.images.take(image_indices)
    rows = stored_rows.select(["fingerprint", "content_hash"]).take(pc.index_in(images["uri"], stored_rows["uri"]))
    has_hash = to_boolean_mask(rows["content_hash"].is_valid()) & to_boolean_mask(
        pc.equal(get_image_versions(rows["fingerprint"]), images["version"])
    )
    content_hashes = rows["content_hash"].to_numpy().copy()
    content_hashes[~has_hash] = hash_images(images.filter(~has_hash), listing.s3_options)["content_hash"].to_numpy()
    if unreadable_uris := images["uri"].filter(np.equal(content_hashes, None)):
        logger.warning(
            f"{len(unreadable_uris):,} image(s) in --corrections or --exclude cannot be read, such as "
            f"{unreadable_uris[0]}. Pass the option again when they can."
        )
    return {index: value for index, value in zip(image_indices, content_hashes, strict=True) if value}


def _convert_new_masks(
    mask_uris: dict[int, str], content_hashes: dict[int, str], listing: SourceListing, store: CorrectionStore
) -> list[_ImportedMask]:
    """Return the compact masks of the files that are to be imported.

    A scheduled job passes the same files in every run. They must neither overwrite a later correction from the
    viewer, nor apply to an image that has changed since they were drawn.
    """
    from fmlp_core.imaging.masks import compute_compact_size, extract_lesion_from_mask, pack_mask
    from fmlp_core.imaging.pairs import decode_image_with_mask

    imported_hashes = defaultdict(set)
    for previous_import in store.read_mask_imports():
        imported_hashes[previous_import.image_id, previous_import.mask_file_hash].add(previous_import.content_hash)
    corrected_hashes = set(store.list_corrected_hashes())
    stale_mask_uris = []

    def convert_mask(image_index: int) -> _ImportedMask | None:
        (image,), mask_uri = listing.images.slice(image_index, 1).to_pylist(), mask_uris[image_index]
        mask_file = read_input_file(mask_uri, "corrected mask", listing.s3_options)
        mask_import = MaskImport(image["image_id"], compute_content_hash(mask_file), content_hashes[image_index])
        if previous_hashes := imported_hashes.get((mask_import.image_id, mask_import.mask_file_hash)):
            if mask_import.content_hash not in previous_hashes:
                stale_mask_uris.append(mask_uri)
                return None
            if mask_import.content_hash in corrected_hashes:
                return None
        image_file = resolve_location(image["fetch_uri"] or image["uri"], listing.s3_options).read()
        try:
            decoded_image, mask = decode_image_with_mask(image_file, mask_file)
        except InvalidImageError as error:
            raise UsageError(f"Cannot correct {image['uri']} with {mask_uri} ({error}). Fix or remove it.") from error
        size = decoded_image.width, decoded_image.height
        lesion = extract_lesion_from_mask(mask, *size)
        compact_mask = lesion.mask if lesion else np.zeros(compute_compact_size(*size)[::-1], np.uint8)
        return _ImportedMask(mask_import, image["uri"], pack_mask(compact_mask))

    imported_masks = list(filter(None, map_in_threads(convert_mask, list(mask_uris))))
    if stale_mask_uris:
        logger.warning(
            f"{len(stale_mask_uris):,} file(s) in --corrections no longer apply, because their images have changed, "
            f"such as {min(stale_mask_uris)}."
        )
    return imported_masks
