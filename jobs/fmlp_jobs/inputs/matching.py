"""Matching of the rows of a label or metadata file to images.

A row that contains a path matches only images whose URI ends with that path. A row with several candidate images
matches all of them if they are copies of one photograph, and otherwise none.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmlp_jobs.inputs.column_names import IMAGE_ID_COLUMNS, find_columns
from fmlp_jobs.inputs.groups import find_copies
from fmlp_jobs.inputs.image_ids import DOWNSAMPLED_SUFFIX, normalize_image_ids, normalize_text
from fmlp_jobs.inputs.table_reader import InputTable

_ISIC_NAME_PATTERN = re.compile(rf"isic_\d{{7}}({DOWNSAMPLED_SUFFIX})?")


class RowMatches(NamedTuple):
    """The matching pairs of a row and an image, as two parallel arrays, and the rows that were not resolved."""

    row_indices: np.ndarray
    image_indices: np.ndarray
    is_ambiguous: np.ndarray  # for each row: True if it has several different candidate images

    @property
    def is_matched(self) -> np.ndarray:
        """For each row, True if it matches an image."""
        return np.bincount(self.row_indices, minlength=len(self.is_ambiguous)) > 0


def match_rows_to_images(
    input_table: InputTable,
    id_column: str,
    images: pa.Table,
    missing_images: pa.Table | None = None,
    *,
    allow_relocation: bool = True,
) -> RowMatches:
    """Return the rows of `input_table` paired with the `images` that they describe.

    Args:
        input_table: The rows. A path in another conventional column, such as `uri`, refines the id. A `content_hash`
            column identifies a file that has moved.
        id_column: The name of the image id column.
        images: Columns `uri` and `image_id`. Copies are recognized by `content_hash`, `perceptual_hash` and `size`,
            and moved files by `previous_uris`, where present.
        missing_images: The `uri` and `content_hash` of files that no longer exist.
        allow_relocation: If none of the file's paths matches, drop leading directories until a path matches.
            If False, directories are dropped only for ISIC ids, which are unique in any directory.
    """
    references = _read_references(input_table, id_column)
    if "previous_uris" in images.column_names:
        references = _replace_previous_uris(references, images)
    names = normalize_image_ids(references)
    image_names = normalize_image_ids(images["image_id"])
    # Only images with a name from the file can match, so the cost of matching is independent of the others.
    named_indices = np.flatnonzero(pc.is_in(image_names, names).to_numpy(zero_copy_only=False))
    matcher = _Matcher(references, names, images.take(named_indices), image_names.take(named_indices))

    matcher.match_by_key(np.arange(len(references)), references, matcher.images["uri"])
    matcher.match_by_suffix(matcher.get_pending_rows(), dropped_count=0)
    has_path = matcher.depths > 0
    has_valid_paths = (has_path & ~matcher.is_pending).any()
    if "content_hash" in images.column_names:
        matcher.match_by_content(_read_content_hashes(input_table, references, missing_images))
    outdated_row_indices = np.flatnonzero(has_path & matcher.is_pending)
    if not has_valid_paths:
        has_isic_id = pc.match_substring_regex(names, f"^{_ISIC_NAME_PATTERN.pattern}$").to_numpy(zero_copy_only=False)
        matcher.match_relocated_paths(has_isic_id | allow_relocation)
    if "previous_uris" in images.column_names:
        matcher.match_previous_paths(outdated_row_indices)
    row_indices, image_indices = matcher.get_pairs()
    return RowMatches(row_indices, named_indices[image_indices], matcher.is_ambiguous)


def _read_references(input_table: InputTable, id_column: str) -> pa.Array:
    """Return each row's most specific reference to its image: its id, or a longer path with the same file name."""
    references = input_table.get_column(id_column)
    for column in find_columns(input_table.table.column_names, IMAGE_ID_COLUMNS):
        if column != id_column:
            cells = input_table.table[column]
            is_refinement = pc.and_(
                pc.equal(normalize_image_ids(cells), normalize_image_ids(references)),
                pc.greater(pc.utf8_length(cells), pc.utf8_length(references)),
            )
            if column == "uri":
                is_refinement = pc.or_(is_refinement, pc.equal(references, ""))
            else:
                is_refinement = pc.and_not(is_refinement, pc.match_substring_regex(references, r"[/\\]"))
            references = pc.if_else(is_refinement, cells, references)
    return references.cast(pa.large_string()).combine_chunks()


def _replace_previous_uris(references: pa.Array, images: pa.Table) -> pa.Array:
    """Return `references`, in which each earlier URI of a moved image is replaced by its current URI."""
    if images["previous_uris"].null_count == len(images):
        return references
    uris, previous_uris = images["uri"].cast(references.type), images["previous_uris"]
    move_indices = pc.index_in(references, pc.list_flatten(previous_uris).cast(references.type))
    current_uris = uris.take(pc.list_parent_indices(previous_uris).take(move_indices))
    return pc.if_else(pc.is_in(references, uris), references, pc.coalesce(current_uris, references)).combine_chunks()


def _read_content_hashes(
    input_table: InputTable, references: pa.Array, missing_images: pa.Table | None
) -> pa.ChunkedArray:
    """Return the content hash of the file that each row refers to, or null if it is unknown."""
    hashes = pa.chunked_array([pa.nulls(len(references), pa.string())])
    if input_table.find_column("content_hash"):
        cells = input_table.get_column("content_hash")
        hashes = pc.if_else(pc.equal(cells, ""), None, cells)
    if missing_images:
        indices = pc.index_in(references, missing_images["uri"].cast(references.type))
        hashes = pc.coalesce(hashes, missing_images["content_hash"].cast(pa.string()).take(indices))
    return hashes


def _join_strings(*columns: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    strings = [pa.chunked_array(column).cast(pa.large_string()) for column in columns]
    return pc.binary_join_element_wise(*strings, pa.scalar("", pa.large_string()))


def _normalize_paths(paths: pa.Array | pa.ChunkedArray, names: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `paths` as `/directory/name`, with the normalized `names` and without `.` and `..` segments."""
    posix_paths = pc.replace_substring(normalize_text(paths), "\\", "/")
    directories = pc.replace_substring_regex(posix_paths, r"^file://|[^/]+$", "")
    absolute_directories = _join_strings(pa.repeat("/", len(paths)), directories)
    return _join_strings(pc.replace_substring_regex(absolute_directories, r"/(\.{0,2}/)+", "/"), names)


def _get_suffixes(paths: pa.ChunkedArray, depth: int) -> pa.ChunkedArray:
    """Return the name and the last `depth` directories of each of the normalized `paths`."""
    segments = pc.split_pattern(paths, "/", max_splits=depth + 1, reverse=True)
    return pc.binary_join(pc.list_slice(segments, 1), pa.scalar("/", pa.large_string()))


class _Matcher:
    """The state of matching. Each step matches some of the rows that are still pending."""

    def __init__(self, references: pa.Array, names: pa.Array, images: pa.Table, image_names: pa.ChunkedArray) -> None:
        self.images = images
        self.is_pending = pc.not_equal(names, "").to_numpy(zero_copy_only=False)
        self.is_ambiguous = np.zeros(len(references), bool)
        self._references, self._names, self._image_names = references, names, image_names
        self._paths = _normalize_paths(references, names)
        self.depths = pc.count_substring(self._paths, "/").to_numpy() - 1
        self._is_image_matched = np.zeros(len(images), bool)
        self._pairs = [(np.empty(0, np.int64), np.empty(0, np.int64))]

    def get_pending_rows(self) -> np.ndarray:
        return np.flatnonzero(self.is_pending)

    def get_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices and the image indices of all matches, ordered by row."""
        row_indices, image_indices = map(np.concatenate, zip(*self._pairs, strict=True))
        order = np.lexsort((image_indices, row_indices))
        return row_indices[order], image_indices[order]

    def match_by_suffix(self, rows: np.ndarray, dropped_count: int) -> None:
        """Match `rows` to images by path suffix, ignoring the first `dropped_count` directories of each row's path."""
        depths = np.maximum(self.depths - dropped_count, 0)
        image_paths = _normalize_paths(self.images["uri"], self._image_names) if depths[rows].any() else None
        for depth in np.unique(depths[rows])[::-1].tolist():  # longer paths are matched first
            rows_at_depth = rows[depths[rows] == depth]
            paths = self._paths.take(rows_at_depth)
            keys = _get_suffixes(paths, depth)
            image_keys = _get_suffixes(image_paths, depth) if depth else self._image_names
            if dropped_count:  # `p1/a.jpg` and `p2/a.jpg` must not both become `a.jpg`
                first_paths = paths.take(pc.index_in(keys, keys))
                shared_keys = keys.filter(pc.not_equal(paths, first_paths))
                is_shared = pc.and_(pc.is_in(keys, shared_keys), pc.is_in(keys, image_keys)).to_numpy()
                self._reject_rows(rows_at_depth[is_shared])
                rows_at_depth, keys = rows_at_depth[~is_shared], keys.filter(~is_shared)
            self.match_by_key(rows_at_depth, keys, image_keys, skip_matched_images=dropped_count > 0)

    def match_by_content(self, content_hashes: pa.ChunkedArray) -> None:
        """Match each row with a non-null value in `content_hashes` only to images with that hash, in any directory."""
        if content_hashes.null_count == len(content_hashes):
            return
        row_indices, image_indices = self.get_pairs()
        is_changed = pc.not_equal(content_hashes.take(row_indices), self.images["content_hash"].take(image_indices))
        is_retained = ~is_changed.fill_null(False).to_numpy()
        self._pairs, self._is_image_matched[:] = [], False
        self._add_pairs(row_indices[is_retained], image_indices[is_retained])

        rows = np.setdiff1d(np.flatnonzero(content_hashes.is_valid()), row_indices[is_retained])
        self.is_ambiguous[rows] = False
        keys = _join_strings(content_hashes.take(rows), self._names.take(rows))
        image_keys = _join_strings(self.images["content_hash"].fill_null(""), self._image_names)
        self.match_by_key(rows, keys, image_keys, skip_matched_images=True)
        self.is_pending[rows] = False

    def match_relocated_paths(self, is_allowed: np.ndarray) -> None:
        """Match the allowed pending rows, after dropping the same number of leading directories from each."""
        for dropped_count in range(1, self.depths[self.is_pending].max(initial=0) + 1):
            rows = np.flatnonzero(self.is_pending & is_allowed & (self.depths >= dropped_count))
            self.match_by_suffix(rows, dropped_count)
            if (self.depths[rows[~self.is_pending[rows]]] > dropped_count).any():
                return  # a path has matched with its remaining directories, so dropping more risks false matches

    def match_previous_paths(self, rows: np.ndarray) -> None:
        """Match the unresolved `rows` to the unmatched images, by path suffix of the images' `previous_uris`."""
        rows = rows[(self.is_pending | self.is_ambiguous)[rows]]
        previous_uris = self.images["previous_uris"]
        if not len(rows) or previous_uris.null_count == len(previous_uris):
            return
        image_indices = pc.list_parent_indices(previous_uris).to_numpy()
        previous_images = pa.table(
            {
                "uri": pc.list_flatten(previous_uris),
                "image_id": self.images["image_id"].take(image_indices),
                "content_hash": image_indices,  # the earlier URIs of one image count as copies
            }
        )
        matcher = _Matcher(
            self._references.take(rows), self._names.take(rows), previous_images, self._image_names.take(image_indices)
        )
        matcher.match_by_suffix(matcher.get_pending_rows(), dropped_count=0)
        matched_row_indices, matched_image_indices = matcher.get_pairs()
        pairs = np.unique([rows[matched_row_indices], image_indices[matched_image_indices]], axis=1)
        pairs = pairs[:, ~self._is_image_matched[pairs[1]]]
        self._add_pairs(*pairs)
        self.is_ambiguous[pairs[0]] = False

    def match_by_key(
        self,
        rows: np.ndarray,
        keys: pa.Array | pa.ChunkedArray,
        image_keys: pa.ChunkedArray,
        skip_matched_images: bool = False,
    ) -> None:
        """Match `rows` to the images with equal keys. `skip_matched_images` ignores images that have a row."""
        image_indices = np.flatnonzero(~self._is_image_matched) if skip_matched_images else np.arange(len(self.images))
        image_keys = image_keys.cast(pa.large_string()).take(image_indices)
        # A key's code is the index of its first occurrence in `image_keys`.
        codes = pc.index_in(keys, image_keys).fill_null(-1).to_numpy()
        rows, codes = rows[codes >= 0], codes[codes >= 0]
        if not len(rows):
            return
        image_codes = pc.index_in(image_keys, image_keys).to_numpy()
        is_unique = np.bincount(image_codes)[codes] == 1
        self._add_pairs(rows[is_unique], image_indices[codes[is_unique]])
        if not is_unique.all():
            is_candidate = np.isin(image_codes, codes[~is_unique])
            self._resolve_duplicates(
                rows[~is_unique], codes[~is_unique], image_indices[is_candidate], image_codes[is_candidate]
            )

    def _resolve_duplicates(
        self, rows: np.ndarray, codes: np.ndarray, image_indices: np.ndarray, image_codes: np.ndarray
    ) -> None:
        """Match `rows`, each of which has the same code as several of the images at `image_indices`."""
        candidates_by_code = defaultdict(list)
        for code, candidate in zip(image_codes.tolist(), self._create_candidates(image_indices), strict=True):
            candidates_by_code[code].append(candidate)
        rows_by_code: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        references = self._references.take(rows).to_pylist()
        for row, code, reference in zip(rows.tolist(), codes.tolist(), references, strict=True):
            rows_by_code[code][reference].append(row)

        pairs: list[tuple[int, int]] = []
        ambiguous_rows = []
        for code, rows_by_reference in rows_by_code.items():
            for reference, reference_rows in rows_by_reference.items():
                matches = _select_candidates(reference, candidates_by_code[code], len(rows_by_reference) == 1)
                pairs += ((row, match.image_index) for row in reference_rows for match in matches)
                if not matches:
                    ambiguous_rows += reference_rows
        self._add_pairs(*np.array(pairs, np.int64).reshape(-1, 2).T)
        self._reject_rows(np.array(ambiguous_rows, np.int64))

    def _create_candidates(self, image_indices: np.ndarray) -> list["_Candidate"]:
        images = self.images.take(image_indices)
        content_column = next((name for name in ("content_hash", "size") if name in images.column_names), "uri")
        columns = (
            image_indices.tolist(),
            images["uri"].to_pylist(),
            images["image_id"].to_pylist(),
            images[content_column].to_pylist(),
            find_copies(images).tolist(),
            self._is_image_matched[image_indices].tolist(),
        )
        return [_Candidate(*values) for values in zip(*columns, strict=True)]

    def _add_pairs(self, rows: np.ndarray, image_indices: np.ndarray) -> None:
        self._pairs.append((rows, image_indices))
        self.is_pending[rows] = False
        self._is_image_matched[image_indices] = True

    def _reject_rows(self, rows: np.ndarray) -> None:
        self.is_pending[rows] = False
        self.is_ambiguous[rows] = True


class _Candidate(NamedTuple):
    """One of several images that a row could refer to."""

    image_index: int
    uri: str
    image_id: str
    content: object  # differs between two files if their content is known to differ
    copy_id: int  # equal for copies of one photograph
    is_matched_by_other_row: bool  # that row has a longer path


def _select_candidates(reference: str, candidates: list[_Candidate], is_only_spelling: bool) -> list[_Candidate]:
    """Return the `candidates` that `reference` refers to, or an empty list if it is ambiguous.

    Args:
        reference: A row's id or path, as written.
        candidates: The images whose normalized path ends with the normalized `reference`.
        is_only_spelling: False if other rows name these images with another extension, letter case or suffix.
    """
    suffix = "/" + reference.replace("\\", "/").removeprefix("./")
    exact_matches = [
        image for image in candidates if image.uri.endswith(suffix) or image.uri.rpartition(".")[0].endswith(suffix)
    ]
    # If another row is `sub/a.jpg`, the row `a.jpg` refers to the file in the parent directory.
    min_matched_depth = min((image.uri.count("/") for image in candidates if image.is_matched_by_other_row), default=0)
    unmatched_images = [image for image in candidates if not image.is_matched_by_other_row]
    parent_matches = (
        unmatched_images if all(image.uri.count("/") < min_matched_depth for image in unmatched_images) else []
    )
    for matches in (parent_matches, candidates if is_only_spelling else [], exact_matches, candidates):
        if matches and _are_copies(matches):
            return matches
    return []


def _are_copies(candidates: list[_Candidate]) -> bool:
    if len({image.copy_id for image in candidates}) == 1:
        return True
    # An ISIC id names one photograph, so equal sizes suffice before extraction has hashed the files.
    full_size_contents = {image.content for image in candidates if not image.image_id.endswith(DOWNSAMPLED_SUFFIX)}
    has_isic_names = all(_ISIC_NAME_PATTERN.fullmatch(image.image_id.lower()) for image in candidates)
    return has_isic_names and len(full_size_contents) == 1
