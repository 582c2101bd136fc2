"""The viewer's writes to the output directory. They take no lock, so they work during a run."""

from http import HTTPStatus
from typing import Any

from fmlp_jobs.inputs.label_classes import BAD_MASK_LABEL
from fmlp_jobs.inputs.label_store import RANDOM_SELECTION, save_label
from fmlp_jobs.inputs.labels import INFORMATIVE_SELECTION
from fmlp_jobs.reporting.thumbnails import RowAddress
from fmlp_jobs.viewer.errors import RequestError
from fmlp_jobs.viewer.index import Snapshot
from fmlp_jobs.viewer.masks import decode_mask, pack_correction, read_mask_shape
from fmlp_jobs.viewer.requests import ChangeRequest, CorrectionRequest, ExclusionRequest, LabelRequest


def _find_unchanged_row(snapshot: Snapshot, request: ChangeRequest) -> tuple[RowAddress, dict[str, Any]]:
    """Return the address and identity of the row, or raise `RequestError` if its `content_hash` has changed."""
    address = snapshot.find_row(request.uri, request.part)
    row = snapshot.read_row(address, ["image_id", "uri", "content_hash"])
    if row["content_hash"] != request.content_hash:
        raise RequestError(f"{request.uri} has changed since it was shown. Reload the page.", HTTPStatus.CONFLICT)
    return address, row


def save_correction(snapshot: Snapshot, request: CorrectionRequest) -> None:
    """Save or revert a corrected mask. Saving deletes a saved `bad_mask` label, so the lesion can be labeled again."""
    address, row = _find_unchanged_row(snapshot, request)
    store = snapshot.corrections.store
    if request.mask is None:
        store.revert_mask(request.content_hash)
        return
    label = snapshot.read_row(address, ["label"])["label"]
    mask = decode_mask(request.mask, read_mask_shape(snapshot, address))
    store.save_mask(request.content_hash, request.uri, pack_correction(mask))
    if label == BAD_MASK_LABEL:
        save_label(snapshot.output_directory, row | {"label": ""})


def save_exclusion(snapshot: Snapshot, request: ExclusionRequest) -> None:
    """Exclude an image, or revert its exclusion if `request.excluded` is False."""
    _find_unchanged_row(snapshot, request)
    snapshot.corrections.store.set_excluded(request.content_hash, request.uri, request.excluded)


def save_border_label(snapshot: Snapshot, request: LabelRequest) -> None:
    """Save or delete a label. A lesion that the user chose counts as informative, because the choice is not random."""
    _, row = _find_unchanged_row(snapshot, request)
    selection = RANDOM_SELECTION if request.is_random else INFORMATIVE_SELECTION
    save_label(snapshot.output_directory, row | {"label": request.label, "selection": selection})
