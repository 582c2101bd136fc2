"""`fmlp segmenter train`: validate the inputs and the settings of a resumed run, then train."""

import hashlib
import logging

import pyarrow as pa

from fmlp_core.segmentation.weights import SegmenterFile, compute_segmenter_hash
from fmlp_jobs.commands.segmenter.pairs import get_pair_s3_options, list_pairs
from fmlp_jobs.commands.segmenter.training_log import (
    TRAINING_LOG_FILE_NAME,
    TrainingLog,
    TrainingSettings,
    select_best_epoch,
)
from fmlp_jobs.config import SegmenterTrainConfig
from fmlp_jobs.errors import UsageError
from fmlp_jobs.runtime.context import RunContext
from fmlp_jobs.runtime.results.segmenter import SegmenterTrainResult
from fmlp_jobs.storage import Location
from fmlp_jobs.storage.formats import read_document, serialize_json
from fmlp_jobs.tables.segmenters import SEGMENTER_FILE_NAME, read_segmenter

logger = logging.getLogger(__name__)

MIN_PAIR_COUNT = 4
_DEFAULT_ARCH = "mobile"  # the only one with heads to calibrate
_DEFAULT_EPOCH_COUNT, _DEFAULT_LEARNING_RATE = 60, 0.002
# For fine-tuning, and for the paper's network, which has no normalization layers.
_REDUCED_EPOCH_COUNT, _REDUCED_LEARNING_RATE = 20, 0.0003


def _resolve_arch(config: SegmenterTrainConfig, initial_weights: bytes | None, stored_log: TrainingLog | None) -> str:
    file_arch = SegmenterFile.deserialize(initial_weights).arch if initial_weights else None
    if config.arch and file_arch and config.arch != file_arch:
        raise UsageError(f"--arch is {config.arch}, but --init {config.init} is {file_arch}. Omit one of them.")
    return config.arch or (stored_log.settings.arch if stored_log else file_arch or _DEFAULT_ARCH)


def _resolve_settings(
    config: SegmenterTrainConfig, arch: str, pairs: pa.Table, initial_weights: bytes | None
) -> TrainingSettings:
    is_reduced = arch == "paper" or initial_weights is not None
    fingerprint = repr((pairs.select(["image_id", "size"]).to_pydict(), pairs["mask_size"].to_pylist()))
    return TrainingSettings(
        arch=arch,
        init=compute_segmenter_hash(initial_weights) if initial_weights else None,
        epochs=config.epochs or (_REDUCED_EPOCH_COUNT if is_reduced else _DEFAULT_EPOCH_COUNT),
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or (_REDUCED_LEARNING_RATE if is_reduced else _DEFAULT_LEARNING_RATE),
        validation_fraction=config.validation_fraction,
        seed=config.seed,
        images=hashlib.sha256(fingerprint.encode()).hexdigest()[:12],
    )


def _check_resumable(log: TrainingLog, settings: TrainingSettings, output_directory: Location) -> None:
    if changed_names := [name for name, value in settings if getattr(log.settings, name) != value]:
        raise UsageError(
            f"{output_directory} contains a training run that differs in: {', '.join(changed_names)}. "
            f"Choose another OUT; to continue from its weights, add --init {output_directory / SEGMENTER_FILE_NAME}."
        )


def _create_initial_weights(settings: TrainingSettings) -> bytes:
    import torch

    from fmlp_core.segmentation.export import serialize_network
    from fmlp_core.segmentation.networks import create_network

    torch.manual_seed(settings.seed)
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier's weights are unused
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it warns of each weight that the export keeps by name
    try:
        network = create_network(settings.arch, pretrained=True)
    except OSError as error:
        raise UsageError(
            "Cannot download the pretrained encoder from huggingface.co. Without network access, use --init shipped."
        ) from error
    return serialize_network(network)


def train_segmenter(config: SegmenterTrainConfig, run: RunContext) -> SegmenterTrainResult:
    """Train a segmenter into the output directory, or resume the run that it contains.

    Raises:
        UsageError: If there are too few pairs, or the directory contains a run with other settings.
    """
    pairs = list_pairs(config, run)
    if len(pairs) < MIN_PAIR_COUNT:
        raise UsageError(
            f"Training requires at least {MIN_PAIR_COUNT} image/mask pairs; found {len(pairs)} in {config.images}."
        )
    initial_weights = read_segmenter(config.init) if config.init else None
    run.acquire_lock()
    log_location = run.output_directory / TRAINING_LOG_FILE_NAME
    stored_log = read_document(log_location, TrainingLog)
    settings = _resolve_settings(config, _resolve_arch(config, initial_weights, stored_log), pairs, initial_weights)
    log = stored_log or TrainingLog(settings=settings)
    _check_resumable(log, settings, run.output_directory)
    result = run.record.segmenter = SegmenterTrainResult()
    if len(log.epochs) < settings.epochs:
        from fmlp_jobs.commands.segmenter.distributed import run_distributed_training

        if log.epochs:
            logger.info(f"Resuming after epoch {len(log.epochs)}.")
        run_distributed_training(config, run, pairs, initial_weights or _create_initial_weights(settings), log, result)
    if settings.arch == _DEFAULT_ARCH and log.calibration is None:
        from fmlp_jobs.commands.segmenter.calibrate import calibrate_stored_segmenter

        assert log.validation_images
        with run.time_stage("calibrate"):
            log.calibration = calibrate_stored_segmenter(
                run.output_directory / SEGMENTER_FILE_NAME,
                pairs,
                log.validation_images,
                get_pair_s3_options(config, pairs),
            )
        log_location.write(serialize_json(log))
    result.calibration = log.calibration
    best = result.best = select_best_epoch(log.epochs)
    logger.info(f"Kept epoch {best.epoch} of {settings.epochs}, with validation Jaccard {best.jaccard:.3f}.")
    logger.info(f"Use it with: --segmenter {run.output_directory / SEGMENTER_FILE_NAME}")
    return result
