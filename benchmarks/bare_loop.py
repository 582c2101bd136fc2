"""Decode, segment and measure in a plain loop on every core: a lower bound on the time of CPU extraction.

`python -m benchmarks.bare_loop IMAGES` prints the loop's duration in seconds, excluding start-up.
"""

import multiprocessing
import sys
import time
from collections.abc import Sequence
from itertools import batched
from multiprocessing.synchronize import Barrier
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from benchmarks.workspace import count_cores
from fmlp_core.extraction import extract_batch_features, find_lesion, segment_photographs
from fmlp_core.imaging.masks import pack_mask
from fmlp_core.imaging.photograph import decode_photograph
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.weights import read_shipped_weights
from fmlp_jobs.commands.extract.stages import MICROBATCH_SIZE


def process_files(files: Sequence[Path], segmenter: CpuSegmenter) -> None:
    photographs = [decode_photograph(file.read_bytes()) for file in files]
    lesions = list(map(find_lesion, photographs, segment_photographs(photographs, segmenter)))
    for lesion in filter(None, lesions):
        pack_mask(lesion.mask)
    extract_batch_features(photographs, lesions)


def run_worker(files: list[Path], start_barrier: Barrier) -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)
    segmenter = CpuSegmenter(read_shipped_weights())
    process_files(files[:1], segmenter)  # warm-up
    start_barrier.wait()
    for microbatch in batched(files, MICROBATCH_SIZE):
        process_files(microbatch, segmenter)


def main() -> None:
    files = sorted(Path(sys.argv[1]).iterdir(), key=lambda file: file.stat().st_size)  # for shards of equal size
    core_count = count_cores()
    start_barrier = multiprocessing.Barrier(core_count + 1)
    workers = [
        multiprocessing.Process(target=run_worker, args=(files[index::core_count], start_barrier))
        for index in range(core_count)
    ]
    for worker in workers:
        worker.start()
    start_barrier.wait(timeout=60)
    start_time = time.perf_counter()
    for worker in workers:
        worker.join()
    print(time.perf_counter() - start_time)
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
