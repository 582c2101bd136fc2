"""The entry point of `ChildProcessExecutor`: it reads a pickled chunk from stdin, and writes the results to stdout."""

import os
import pickle
import sys

import cv2
import pyarrow as pa

from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.weights import compute_segmenter_hash
from fmlp_jobs.commands.extract.image_record import Stage, Worker, deserialize_records, serialize_records
from fmlp_jobs.commands.extract.stages import fetch_and_decode_images, measure_images, segment_images
from fmlp_jobs.storage import S3Options

_NODE_ID = "driver"


def process_rows(work: pa.Table, weights: bytes | None, s3_options: S3Options) -> pa.Table:
    """Run every stage on `work`, from `WorkChunk.create_pipeline_input`, and return the serialized records."""
    segmenter_arguments = (CpuSegmenter(weights), compute_segmenter_hash(weights)) if weights else None
    stages = [Stage.DECODE, Stage.SEGMENT, Stage.MEASURE] if weights else [Stage.DECODE, Stage.MEASURE]
    records = deserialize_records(work)
    for record in fetch_and_decode_images(records, s3_options):
        if segmenter_arguments:
            segment_images([record], *segmenter_arguments)
        measure_images([record])
        record.workers = dict.fromkeys(stages, Worker(_NODE_ID, os.getpid(), "cpu"))
    return serialize_records(records)


def main() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as result_stream:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a native decoder may print to stdout
        cv2.setNumThreads(1)
        pickle.dump(process_rows(*pickle.load(sys.stdin.buffer)), result_stream)


if __name__ == "__main__":
    main()
