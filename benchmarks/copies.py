"""Accuracy and speed of copy detection: python -m benchmarks.copies HAM10000_DIRECTORY

The directory contains `images/` and `HAM10000_metadata.csv`.
"""

import csv
import resource
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fmlp_core.imaging.copies import find_copy_groups
from fmlp_core.imaging.perceptual_hash import KEYPOINT_COUNT, KEYPOINT_DTYPE
from tests.support.image_copies import COPY_TRANSFORMS, hash_image

COPIED_IMAGE_STRIDE = 4
LARGE_ROW_COUNT = 100_000
MAX_COLOR_SHIFT = 6  # 8-bit levels


def synthesize_hashes(hashes: list[bytes], hash_count: int) -> list[bytes]:
    """Return `hash_count` unrelated hashes, each with the shifted colors of one hash and the positions of another."""
    rng = np.random.default_rng(0)
    records = np.frombuffer(b"".join(hashes), KEYPOINT_DTYPE).reshape(-1, KEYPOINT_COUNT)
    synthetic_records = records[rng.integers(len(records), size=hash_count)]
    position_records = records[rng.integers(len(records), size=hash_count)]
    position_records = np.take_along_axis(position_records, rng.random(position_records.shape).argsort(axis=1), axis=1)
    synthetic_records["x"], synthetic_records["y"] = position_records["x"], position_records["y"]
    color_shifts = rng.integers(-MAX_COLOR_SHIFT, MAX_COLOR_SHIFT + 1, (hash_count, 1, 3))
    synthetic_records["color"] = np.clip(synthetic_records["color"] + color_shifts, 0, 255)
    return [row.tobytes() for row in synthetic_records]


def main() -> None:
    cv2.setNumThreads(1)
    directory = Path(sys.argv[1])
    with (directory / "HAM10000_metadata.csv").open() as file:
        lesion_by_image = {row["image_id"]: row["lesion_id"] for row in csv.DictReader(file)}
    paths = sorted((directory / "images").iterdir())
    hashes = [hash_image(Image.open(path)) for path in paths]
    lesion_ids = np.array([lesion_by_image[path.stem] for path in paths])
    group_ids = find_copy_groups(hashes)
    merged_lesion_ids = set(lesion_ids[np.isin(group_ids, group_ids[lesion_ids != lesion_ids[group_ids]])])
    print(f"{len(merged_lesion_ids)} of {len(set(lesion_ids))} lesions share a group with another.")

    images = [Image.open(path).copy() for path in paths[::COPIED_IMAGE_STRIDE]]
    print(f"\n| Copy | Grouped, of {len(images)} |\n|---|---|")
    for name, transform in COPY_TRANSFORMS.items():
        group_ids = find_copy_groups(hashes + [hash_image(transform(image)) for image in images])
        print(f"| {name} | {np.sum(group_ids[len(hashes) :] == group_ids[: len(hashes) : COPIED_IMAGE_STRIDE])} |")

    synthetic_hashes = synthesize_hashes(hashes, LARGE_ROW_COUNT)
    start_time = time.process_time()
    find_copy_groups(synthetic_hashes)
    seconds, peak_kilobytes = time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"\n{LARGE_ROW_COUNT:,} hashes: {seconds:.0f} CPU seconds, {peak_kilobytes / 1e6:.1f} GB for the process.")


if __name__ == "__main__":
    main()
