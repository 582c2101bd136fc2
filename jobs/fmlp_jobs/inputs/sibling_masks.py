"""Reject a mask whose image is outside SOURCE but has the same name as an image in SOURCE.

With the SOURCE `images/p2`, no listed path shows that `masks/p1/IMG_1_mask.png` belongs to `images/p1/IMG_1.jpg`.
"""

from collections import defaultdict

import pyarrow as pa

from fmlp_jobs.inputs.file_names import normalize_stem
from fmlp_jobs.inputs.mask_pairing import GLOBAL_ID_PATTERN, MaskPairing
from fmlp_jobs.runtime.concurrency import map_in_threads
from fmlp_jobs.storage import S3Options, resolve_location


def drop_masks_of_sibling_directories(
    pairing: MaskPairing, images: pa.Table, image_root: str, mask_root: str, s3_options: S3Options
) -> MaskPairing:
    """Return `pairing` without the masks in a directory named like a sibling of `image_root` that has their images.

    One file is probed for each top-level directory of masks.
    """
    parent_root = image_root[: image_root.rfind("/", 0, -1) + 1]
    if not parent_root or parent_root.endswith("//"):  # the siblings of a bucket are unrelated to it
        return pairing
    image_uris, image_ids = images["uri"].to_pylist(), images["image_id"].to_pylist()
    image_indices_by_directory = defaultdict(list)
    for index, mask in enumerate(pairing.masks):
        if mask:
            directory, slash, _ = mask.uri.removeprefix(mask_root).partition("/")
            if slash and f"/{directory}/" not in image_uris[index] and directory != image_ids[index]:
                image_indices_by_directory[directory].append(index)

    def has_sibling_image(directory: str) -> bool:
        index = image_indices_by_directory[directory][0]
        uri = f"{parent_root}{directory}/{image_uris[index].removeprefix(image_root)}"
        mask = pairing.masks[index]
        if (mask and uri == mask.uri) or GLOBAL_ID_PATTERN.fullmatch(normalize_stem(image_ids[index])):
            return False
        try:
            return resolve_location(uri, s3_options).get_version() is not None
        except OSError:  # access may be limited to SOURCE
            return False

    directories = list(image_indices_by_directory)
    masks, ambiguous_image_uris = list(pairing.masks), list(pairing.ambiguous_image_uris)
    unmatched_masks = list(pairing.unmatched_masks)
    for directory, has_sibling in zip(directories, map_in_threads(has_sibling_image, directories), strict=True):
        for index in image_indices_by_directory[directory] if has_sibling else ():
            unmatched_masks += filter(None, [masks[index]])
            ambiguous_image_uris.append(image_uris[index])
            masks[index] = None
    return MaskPairing(masks, unmatched_masks, ambiguous_image_uris)
