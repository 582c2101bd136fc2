"""How margins and copies change the shipped model's results: python -m benchmarks.invariance IMAGES [COUNT]"""

import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from fmlp_core import analyze
from tests.support.archive import encode_image
from tests.support.margins import add_border, embed_in_screenshot

TRANSFORMS: dict[str, Callable[[Image.Image], bytes | np.ndarray]] = {
    "flipped": lambda image: np.asarray(ImageOps.mirror(image)),
    "turned by 90°": lambda image: np.rot90(image),
    "resized to 70%": lambda image: np.asarray(ImageOps.scale(image, 0.7)),
    "JPEG quality 75": lambda image: encode_image(image, quality=75),
    "white margin": lambda image: add_border(np.asarray(image), (255, 255, 255))[0],
    "black margin": lambda image: add_border(np.asarray(image), (0, 0, 0))[0],
    "screenshot, JPEG quality 90": lambda image: encode_image(embed_in_screenshot(np.asarray(image))[0], quality=90),
}


def main() -> None:
    cv2.setNumThreads(1)
    paths = sorted(Path(sys.argv[1]).iterdir())
    if len(sys.argv) > 2:
        paths = [paths[index] for index in np.linspace(0, len(paths) - 1, int(sys.argv[2]), dtype=int)]
    label_change_counts = dict.fromkeys(TRANSFORMS, 0)
    score_differences: dict[str, list[float]] = {name: [] for name in TRANSFORMS}
    for path in paths:
        image = Image.open(path).convert("RGB")
        original_result = analyze(np.asarray(image))
        for name, transform in TRANSFORMS.items():
            result = analyze(transform(image))
            label_change_counts[name] += result.label != original_result.label
            if result.p_irregular is not None and original_result.p_irregular is not None:
                score_differences[name].append(abs(result.p_irregular - original_result.p_irregular))
    print(f"| Change | Labels changed, of {len(paths)} | Mean change of `p_irregular` |\n|---|---|---|")
    for name in TRANSFORMS:
        print(f"| {name} | {label_change_counts[name]} | {np.mean(score_differences[name]):.3f} |")


if __name__ == "__main__":
    main()
