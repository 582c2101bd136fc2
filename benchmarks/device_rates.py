"""Run one stage in isolation on a device, in one process, and print its throughput in images per second.

python -m benchmarks.device_rates network|jpeg cuda|cpu IMAGES
"""

import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from fmlp_core.imaging.decode import decode_image
from fmlp_core.segmentation.gpu import GpuSegmenter
from fmlp_core.segmentation.weights import read_shipped_weights

BATCH_SIZES = {"cuda": 64, "cpu": 8}
MEASUREMENT_SECONDS = 3


def create_network_step(encoded_images: list[bytes], device: str) -> Callable[[], object]:
    """Return a function that segments one batch, including the copies to and from the device."""
    pixels = np.stack([decode_image(data).pixels for data in encoded_images])
    segmenter = GpuSegmenter(read_shipped_weights(), device)
    return lambda: segmenter.predict_batch(pixels)


def create_jpeg_step(encoded_images: list[bytes], device: str) -> Callable[[], object]:
    """Return a function that decodes one batch at full size."""
    from torchcodec.decoders import decode_jpeg

    # `item()` synchronizes with the device.
    return lambda: decode_jpeg(encoded_images, device=device)[-1][0, 0, 0].item()


def main() -> None:
    stage, device, image_directory = sys.argv[1:]
    files = islice(cycle(sorted(Path(image_directory).glob("*.jpg"))), BATCH_SIZES[device])
    encoded_images = [file.read_bytes() for file in files]
    torch.set_num_threads(1)
    run_step = {"network": create_network_step, "jpeg": create_jpeg_step}[stage](encoded_images, device)
    run_step()  # warm-up
    start_time, image_count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start_time) < MEASUREMENT_SECONDS:
        run_step()
        image_count += len(encoded_images)
    print(image_count / seconds)


if __name__ == "__main__":
    main()
