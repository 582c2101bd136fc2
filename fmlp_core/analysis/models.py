"""Loading of the classifier and the segmenter that a caller selects."""

import logging
import os
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from fmlp_core.analysis.inputs import FileInput
from fmlp_core.border.measures import MEASURE_VERSION
from fmlp_core.model.ensemble import CARD_FILE, Model, load_shipped_model
from fmlp_core.segmentation.cpu import CpuSegmenter
from fmlp_core.segmentation.weights import InvalidSegmenterError, compute_segmenter_hash, read_shipped_weights

logger = logging.getLogger(__name__)

type ModelInput = Model | str | os.PathLike[str]

_CACHED_SEGMENTER_COUNT = 4


class LoadedSegmenter(NamedTuple):
    network: CpuSegmenter
    file_hash: str


def load_segmenter(segmenter: FileInput | None) -> LoadedSegmenter:
    """Load the file `segmenter`, or the shipped segmenter if it is None. Results are kept in an LRU cache."""
    if segmenter is None:
        return _load_shipped_segmenter()
    if isinstance(segmenter, bytes):
        return _parse_segmenter(segmenter)
    path = Path(segmenter).expanduser().resolve()
    return _read_segmenter(path, path.stat().st_mtime_ns)


def load_model(model: ModelInput | None, segmenter_hash: str) -> Model:
    """Return `model` if it is a `Model`, load it if it is a directory, or return the shipped model if it is None.

    Raises:
        ValueError: The model cannot be loaded, or requires metadata or an encoder other than `segmenter_hash`.
    """
    if model is None:
        return load_shipped_model()
    if not isinstance(model, Model):
        model = _read_model(Path(model).expanduser())
    card = model.card
    if card.metadata_columns:
        raise ValueError(
            f"Model {model.version} needs the metadata columns {', '.join(card.metadata_columns)}, which an image "
            "does not have. Score with fmlp predict."
        )
    if card.encoder not in (None, segmenter_hash):
        raise ValueError(
            f"Model {model.version} needs the embedding of segmenter {card.encoder}, but `segmenter` is "
            f"{segmenter_hash}. Pass segmenter='OUT/segmenters/{card.encoder}.safetensors'."
        )
    if MEASURE_VERSION not in card.measure_versions:
        logger.warning(
            "Model %s was trained on another version of the measures, so its scores may be inaccurate. Train it again.",
            model.version,
        )
    return model


def _read_model(directory: Path) -> Model:
    if not (directory / CARD_FILE).is_file():
        raise ValueError(
            f"`model` must be a local directory with a {CARD_FILE}, but {directory} has none. "
            "Pass a directory such as OUT/models/VERSION."
        )
    try:
        return Model.from_files(lambda name: (directory / name).read_bytes())
    except ValueError as error:
        raise ValueError(f"Cannot load `model` {directory}: {error}.") from error


@cache
def _load_shipped_segmenter() -> LoadedSegmenter:
    return _parse_segmenter(read_shipped_weights())


@lru_cache(_CACHED_SEGMENTER_COUNT)
def _read_segmenter(path: Path, _modification_time: int) -> LoadedSegmenter:
    return _parse_segmenter(path.read_bytes())


@lru_cache(_CACHED_SEGMENTER_COUNT)
def _parse_segmenter(weights: bytes) -> LoadedSegmenter:
    try:
        return LoadedSegmenter(CpuSegmenter(weights), compute_segmenter_hash(weights))
    except InvalidSegmenterError as error:
        raise ValueError(f"Cannot load `segmenter`: {error}.") from error
