"""Match listed images with mask files: by name, and by directory where several images or masks share a name.

In this module a directory is relative to its listing's root, in lower case, and ends in a slash; the root is "".
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from fmlp_jobs.errors import UsageError
from fmlp_jobs.inputs.file_names import (
    FileKind,
    MaskPattern,
    classify_file,
    normalize_stem,
    remove_image_suffix,
    remove_mask_suffix,
)
from fmlp_jobs.inputs.file_sets import find_common_root
from fmlp_jobs.storage import FileEntry

GLOBAL_ID_PATTERN = re.compile(r"isic_\d{7}")  # names the same photograph in every directory


class MaskPairing(NamedTuple):
    """The result of `pair_images_with_masks`."""

    masks: list[FileEntry | None]  # one per image, in the same order; None if the image has no mask
    unmatched_masks: list[FileEntry]
    ambiguous_image_uris: list[str]  # images without a mask, because a mask with their name matches several directories


class _Candidate(NamedTuple):
    entry: FileEntry
    directory: str
    has_mask_suffix: bool


def pair_images_with_masks(
    images: pa.Table,
    image_root: str,
    mask_files: Iterable[FileEntry],
    mask_root: str,
    pattern: MaskPattern | None = None,
) -> MaskPairing:
    """Find the mask file of each image. Images in different directories never share one, except under an ISIC id.

    Args:
        images: A complete listing with `uri` and `image_id` columns. Filter it only after pairing; otherwise an
            image could be paired with the mask of a removed image that has the same name.
        image_root: The prefix of the images' URIs, up to and including a slash.
        mask_files: The files to choose from. They may include the images and other files.
        mask_root: The prefix of the URIs of `mask_files`.
        pattern: Replaces the conventional names of masks.

    Raises:
        UsageError: Two masks match one image equally well.
    """
    image_uris = images["uri"].to_pylist()
    image_names = list(map(normalize_stem, images["image_id"].to_pylist()))
    image_directories = [_get_directory(uri, image_root) for uri in image_uris]
    known_names = set(image_names)
    candidates_by_name = _group_candidates(mask_files, mask_root, pattern, set(image_uris), known_names)

    image_indices_by_name = defaultdict(list)
    for index, name in enumerate(image_names):
        if name in candidates_by_name:
            image_indices_by_name[name].append(index)
        elif (base_name := remove_image_suffix(name)) in candidates_by_name and base_name not in known_names:
            image_indices_by_name[base_name].append(index)

    # If `mask_root` is under `image_root`, an unpaired image in a mask directory must not make it an image scope.
    scope_indices: Iterable[int] = range(len(image_uris))
    if mask_root.startswith(image_root):
        scope_indices = (index for indices in image_indices_by_name.values() for index in indices)
    matcher = _DirectoryMatcher(
        image_root,
        {image_directories[index] for index in scope_indices},
        mask_root,
        {candidate.directory for candidates in candidates_by_name.values() for candidate in candidates},
    )

    masks: list[FileEntry | None] = [None] * len(image_uris)
    ambiguous_image_uris = []
    for name, indices in image_indices_by_name.items():
        directories = {image_directories[index] for index in indices}
        candidates_by_directory, unassigned_candidates = matcher.assign_candidates(
            directories, candidates_by_name[name]
        )
        for index in indices:
            candidates = candidates_by_directory.get(image_directories[index])
            if not candidates and unassigned_candidates and not GLOBAL_ID_PATTERN.fullmatch(name):
                ambiguous_image_uris.append(image_uris[index])
            elif candidates or unassigned_candidates:
                masks[index] = _select_mask(image_uris[index], candidates or unassigned_candidates)

    matched_uris = {mask.uri for mask in masks if mask}
    all_masks = (candidate.entry for candidates in candidates_by_name.values() for candidate in candidates)
    return MaskPairing(masks, [mask for mask in all_masks if mask.uri not in matched_uris], ambiguous_image_uris)


def _group_candidates(
    files: Iterable[FileEntry], root: str, pattern: MaskPattern | None, image_uris: set[str], image_names: set[str]
) -> dict[str, list[_Candidate]]:
    """Return the files that could be masks, by the name of the image that they refer to."""
    candidates_by_name = defaultdict(list)
    for entry in files:
        kind, stem = classify_file(entry)
        if kind in (FileKind.HIDDEN, FileKind.OTHER) or entry.uri in image_uris:
            continue
        normalized_stem = normalize_stem(stem)
        if pattern:
            name = normalize_stem(pattern.find_image_id(entry.uri) or "")
        elif kind in (FileKind.MASK, FileKind.IMAGE):
            name = normalized_stem if normalized_stem in image_names else remove_mask_suffix(normalized_stem)
        else:
            continue
        if name:
            candidates_by_name[name].append(_Candidate(entry, _get_directory(entry.uri, root), name != normalized_stem))
    return candidates_by_name


def _get_directory(uri: str, root: str) -> str:
    return uri[: uri.rfind("/") + 1].removeprefix(root).lower()


def _iter_ancestors(directory: str) -> Iterator[str]:
    """Yield `directory` and then each of its parents, except the root."""
    while directory:
        yield directory
        directory = directory[: directory.rfind("/", 0, -1) + 1]


def _find_mirrored_directory(root: str, directories: Collection[str]) -> str:
    """Return the longest of `directories` that is a suffix of `root`, or "" if there is none."""
    root_suffixes = (root[index + 1 :].lower() for index, character in enumerate(root) if character == "/")
    return next((suffix for suffix in root_suffixes if suffix in directories), "")


class _DirectoryMatcher:
    """Assigns a mask to one of several images with the same name, by comparing their directories.

    If a mask's directory mirrors an image directory (`masks/p1` and `images/p1`), that image directory is the mask's
    scope. The mask matches only images in its scope, even if the only image with its name is outside the scope.
    """

    def __init__(
        self, image_root: str, image_directories: set[str], mask_root: str, mask_directories: set[str]
    ) -> None:
        self._common_root = find_common_root([image_root, mask_root]).lower()
        image_scopes = {ancestor for directory in image_directories for ancestor in _iter_ancestors(directory)}
        mask_scopes = {ancestor for directory in mask_directories for ancestor in _iter_ancestors(directory)}
        # One root may be a level deeper than the other: `images/p1` with `masks`, or `images` with `masks/p1`.
        image_offset = mask_offset = ""
        if not mask_root.startswith(image_root):
            image_offset = _find_mirrored_directory(image_root, mask_scopes)
            mask_offset = "" if image_offset else _find_mirrored_directory(mask_root, image_scopes)

        self._mirrors: dict[str, tuple[str, str]] = {}  # mask directory -> (mirrored image directory, scope)
        for directory in mask_directories:
            if directory.startswith(image_offset) or image_offset.startswith(directory):
                mirror = mask_offset + directory[len(image_offset) :]
                scope = next((ancestor for ancestor in _iter_ancestors(mirror) if ancestor in image_scopes), "")
                self._mirrors[directory] = mirror, scope

    def assign_candidates(
        self, image_directories: set[str], candidates: list[_Candidate]
    ) -> tuple[dict[str, list[_Candidate]], list[_Candidate]]:
        """Return the candidates for each of `image_directories`, and the candidates whose directory is ambiguous."""
        candidates_by_directory, remaining_candidates = defaultdict(list), []
        for candidate in candidates:
            if candidate.directory in self._mirrors:
                mirrored_directory, scope = self._mirrors[candidate.directory]
                if mirrored_directory in image_directories:
                    candidates_by_directory[mirrored_directory].append(candidate)
                else:
                    remaining_candidates.append((candidate, scope))
        if not remaining_candidates:
            return candidates_by_directory, []

        # A mask's path must contain the same distinguishing segments as the directory of its image.
        segment_sets = [set(directory.split("/")) for directory in image_directories]
        distinguishing_names = set.union(*segment_sets) - set.intersection(*segment_sets)

        def get_signature(path: str) -> tuple[str, ...]:
            return tuple(segment for segment in path.split("/") if segment in distinguishing_names)

        directories_by_signature = defaultdict(list)
        for directory in image_directories:
            directories_by_signature[get_signature(directory)].append(directory)
        mirrored_directories, unassigned_candidates = set(candidates_by_directory), []
        for candidate, scope in remaining_candidates:
            signature = get_signature(_get_directory(candidate.entry.uri, "").removeprefix(self._common_root))
            matching_directories = (
                directories_by_signature.get(signature, []) if signature or len(image_directories) == 1 else []
            )
            if len(matching_directories) != 1:
                unassigned_candidates += [] if scope else [candidate]
            elif matching_directories[0].startswith(scope) and matching_directories[0] not in mirrored_directories:
                candidates_by_directory[matching_directories[0]].append(candidate)
        return candidates_by_directory, unassigned_candidates


def _select_mask(image_uri: str, candidates: list[_Candidate]) -> FileEntry:
    """Prefer a name with a mask suffix, and then the path that shares most directory names with the image."""
    if len(candidates) == 1:
        return candidates[0].entry
    image_directory_names = set(image_uri.split("/")[:-1])

    def score_candidate(candidate: _Candidate) -> tuple[bool, int]:
        return candidate.has_mask_suffix, len(image_directory_names.intersection(candidate.entry.uri.split("/")[:-1]))

    best_candidate, second_candidate, *_ = sorted(candidates, key=score_candidate, reverse=True)
    if score_candidate(best_candidate) == score_candidate(second_candidate):
        raise UsageError(
            f"Both {best_candidate.entry.uri} and {second_candidate.entry.uri} could be the mask of {image_uri}. "
            "Select one with --mask-pattern, or remove the other."
        )
    return best_candidate.entry
