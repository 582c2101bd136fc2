"""The Ray Data side of training: pairs are decoded once, and augmented again in every epoch."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray.data

from fmlp_core.imaging.perceptual_hash import compute_perceptual_hash
from fmlp_core.segmentation.augmentation import augment_pair, is_hand_traced, is_low_contrast
from fmlp_jobs.commands.segmenter.decoding import load_training_pair
from fmlp_jobs.storage import S3Options

# Augmentation tasks and training workers each reserve half a CPU, so that both can be scheduled on one core.
CPUS_PER_TASK = 0.5
_ROWS_PER_BLOCK = 64
_FETCH_THREAD_COUNT = 4
_LOW_CONTRAST_REPEAT_COUNT = 2  # low-contrast lesions are rare, and cause most of the error

Batch = dict[str, np.ndarray]


def load_pairs(batch: Batch, s3_options: S3Options) -> Batch:
    """Fetch and decode the files in the columns `uri` and `mask_uri`."""
    cv2.setNumThreads(1)
    with ThreadPoolExecutor(_FETCH_THREAD_COUNT) as pool:
        pairs = list(pool.map(partial(load_training_pair, s3_options=s3_options), batch["uri"], batch["mask_uri"]))
    images, masks = np.stack([pair.image for pair in pairs]), np.stack([pair.mask for pair in pairs])
    return {
        "index": np.asarray(batch["index"]),
        "image": images,
        "mask": masks,
        "skip_reason": np.array([str(pair.skip_reason or "") for pair in pairs]),
        "repeat_count": np.where(list(map(is_low_contrast, images, masks)), _LOW_CONTRAST_REPEAT_COUNT, 1),
        "is_hand_traced": np.array(list(map(is_hand_traced, masks))),
        "perceptual_hash": np.array([compute_perceptual_hash(pair.image, pair.aspect_ratio) for pair in pairs], object),
    }


def augment_pairs(batch: Batch) -> Batch:
    """Return `repeat_count` random variants of each pair."""
    cv2.setNumThreads(1)
    rng = np.random.default_rng()
    rows = np.repeat(np.arange(len(batch["repeat_count"])), batch["repeat_count"])
    images, masks = zip(*(augment_pair(batch["image"][row], batch["mask"][row], rng) for row in rows), strict=True)
    return {"image": np.stack(images), "mask": np.stack(masks), "is_hand_traced": batch["is_hand_traced"][rows]}


def decode_pairs(pairs: pa.Table, s3_options: S3Options) -> ray.data.Dataset:
    """Decode the listing `pairs` into Ray's object store, in random order. `index` is each pair's row in `pairs`."""
    uris = pc.coalesce(pairs["fetch_uri"], pairs["uri"])
    pairs = pa.table({"uri": uris, "mask_uri": pairs["mask_uri"], "index": np.arange(len(pairs))})
    pairs = pairs.take(np.random.default_rng(0).permutation(len(pairs)))
    blocks = [pairs.slice(start, _ROWS_PER_BLOCK) for start in range(0, len(pairs), _ROWS_PER_BLOCK)]
    return ray.data.from_arrow(blocks).map_batches(load_pairs, fn_args=[s3_options]).materialize()


def select_pairs(dataset: ray.data.Dataset, indices: np.ndarray) -> ray.data.Dataset:
    """Return the pairs of `dataset` whose `index` is in `indices`, without the column `perceptual_hash`."""

    def filter_block(table: pa.Table) -> pa.Table:
        return table.filter(pc.is_in(table["index"], pa.array(indices))).drop_columns("perceptual_hash")

    return dataset.map_batches(filter_block, batch_format="pyarrow").materialize()


def augment_dataset(dataset: ray.data.Dataset) -> ray.data.Dataset:
    """Return a lazy dataset that yields one newly augmented epoch each time that it is iterated."""
    return dataset.randomize_block_order().map_batches(augment_pairs, num_cpus=CPUS_PER_TASK)
