"""Time the functions that do not depend on Ray, on one core: python -m benchmarks.functions FULL_SIZE_JPEGS"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from fmlp_core import FuzzyMLPClassifier, analyze
from fmlp_core.border.lesion import Lesion
from fmlp_core.border.measures import measure_lesions
from fmlp_core.extraction import find_lesion, get_photograph_mask, segment_photographs
from fmlp_core.fuzzy.training import initialize_layers
from fmlp_core.imaging.decode import decode_pixels
from fmlp_core.imaging.margins import find_photograph_region
from fmlp_core.imaging.masks import pack_mask
from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.imaging.photograph import decode_photograph
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.networks import convert_pixels_to_input, create_network, load_network
from fmlp_core.segmentation.weights import read_shipped_weights
from tests.support.reference_fmlp import apply_reference_step

ROW_COUNT = 248  # the paper's training set at 80:20


def time_calls[Argument](function: Callable[[Argument], object], arguments: Sequence[Argument]) -> list[float]:
    """Return the duration in milliseconds of `function` on each of `arguments`, after a warm-up call."""
    milliseconds = []
    for argument in (arguments[0], *arguments):
        start_time = time.perf_counter()
        function(argument)
        milliseconds.append(1e3 * (time.perf_counter() - start_time))
    return milliseconds[1:]


def time_image_functions(files: list[Path]) -> dict[str, list[float]]:
    encoded_images, segmenter = [file.read_bytes() for file in files], CpuSegmenter(read_shipped_weights())
    photographs = list(map(decode_photograph, encoded_images))
    batches = [photograph.pixels[None] for photograph in photographs]
    photographs_and_predictions = list(zip(photographs, segment_photographs(photographs, segmenter), strict=True))
    masks_and_pixels = [
        (get_photograph_mask(photograph, lesion), photograph.pixels)
        for photograph, prediction in photographs_and_predictions
        if (lesion := find_lesion(photograph, prediction))
    ]
    tensors = [convert_pixels_to_input(torch.tensor(batch)) for batch in batches]
    with torch.inference_mode():
        return {
            "decoding, margins and resizing": time_calls(decode_photograph, encoded_images),
            "margins alone": time_calls(
                find_photograph_region, [decode_pixels(data).pixels for data in encoded_images]
            ),
            "the network, as shipped": time_calls(segmenter.predict_batch, batches),
            "the network, under torch": time_calls(load_network(), tensors),
            "the paper's U-Net, under torch": time_calls(create_network("paper"), tensors[:3]),
            "logits to mask": time_calls(lambda pair: find_lesion(*pair), photographs_and_predictions),
            "packing the mask": time_calls(lambda pair: pack_mask(pair[0]), masks_and_pixels),
            "all measures": time_calls(lambda pair: measure_lesions([Lesion(*pair)]), masks_and_pixels),
            "the perceptual hash": time_calls(lambda batch: compute_perceptual_hash(batch[0], 4 / 3), batches),
            "`analyze(path)`": time_calls(analyze, files),
        }


def time_training_steps() -> dict[str, list[float]]:
    labels = np.arange(ROW_COUNT) % 2
    inputs = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)) + labels[:, None]
    weight_matrices = [layer[0, :, 1:].T for layer in initialize_layers([2, 4, 2, 1], 1, seed=0)]
    classifier = FuzzyMLPClassifier(n_init=1)
    fit_milliseconds = time_calls(lambda _: classifier.fit(inputs, labels), range(10))
    return {
        "an F-MLP step, reference version with scikit-fuzzy": time_calls(
            lambda _: apply_reference_step(weight_matrices, inputs, labels[:, None], 2, 0.001), range(10)
        ),
        "an F-MLP step, as a whole `fit` over its steps": [
            duration / classifier.max_iter for duration in fit_milliseconds
        ],
    }


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        step_timings = time_training_steps()
        timings = time_image_functions(sorted(Path(sys.argv[1]).glob("*.jpg"))) | step_timings
    print("| Function | Median ms | Slowest |\n|---|---|---|")
    for title, milliseconds in timings.items():
        print(f"| {title} | {statistics.median(milliseconds):.2f} | {max(milliseconds):.2f} |")
    reference_milliseconds, fmlp_milliseconds = map(statistics.median, step_timings.values())
    print(f"\nfmlp's step is {reference_milliseconds / fmlp_milliseconds:.0f} times as fast as the reference version.")


if __name__ == "__main__":
    main()
