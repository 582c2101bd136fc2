"""The data of the labeling screen: the queue of lesions, and their thumbnails."""

import shlex
from dataclasses import asdict
from typing import Any

import pyarrow.compute as pc

from fmlp_jobs.inputs.label_candidates import select_candidates
from fmlp_jobs.reporting.review_page import MAX_IMAGE_SIDE
from fmlp_jobs.reporting.source_images import SourceImage
from fmlp_jobs.reporting.thumbnails import RowAddress, create_thumbnail
from fmlp_jobs.tables.saved_labels import get_saved_labels_location
from fmlp_jobs.viewer.images import ImageService
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.masks import read_current_mask

_QUEUE_LENGTH = 200


def format_train_command(snapshot: Snapshot) -> str:
    """Return the command that trains on the saved labels."""
    label_file = get_saved_labels_location(snapshot.output_directory)
    return shlex.join(["fmlp", "train", snapshot.output_directory.uri, "--labels", label_file.uri])


def create_label_queue(snapshot: Snapshot) -> dict[str, Any]:
    """Return the next lesions to label as `items`, selected as for the review page, and the numbers of labels."""
    border_labels = snapshot.labels[0]
    saved_hashes = border_labels.read_saved_labels()["content_hash"]
    training_hashes = border_labels.read_training_labels()["content_hash"]
    labeled_hashes = saved_hashes.to_pylist() + training_hashes.to_pylist()
    selection = select_candidates(snapshot.output_directory, labeled_hashes, _QUEUE_LENGTH)
    return {
        "items": [asdict(candidate) | {"part": candidate.part_index} for candidate in selection.candidates],
        "saved_count": len(saved_hashes),
        "other_count": len(training_hashes.filter(pc.invert(pc.is_in(training_hashes, saved_hashes)))),
        "train_command": format_train_command(snapshot),
    }


def read_thumbnail(snapshot: Snapshot, images: ImageService, address: RowAddress) -> dict[str, Any] | None:
    """Return a row's `Thumbnail` with its current mask, or None if it no longer has a mask."""
    row = snapshot.read_row(address, ["image_id", *SourceImage._fields]) | {
        "mask": read_current_mask(snapshot, address)
    }
    return asdict(create_thumbnail(row, images.fetcher, MAX_IMAGE_SIDE)) if row["mask"] else None
