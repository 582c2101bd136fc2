"""The training loop that each Ray Train worker runs."""

from dataclasses import dataclass
from typing import cast

import ray.train
import ray.train.torch
import torch
from torch import Tensor, nn

from fmlp_core.segmentation.export import serialize_network
from fmlp_core.segmentation.loss import compute_jaccards
from fmlp_core.segmentation.networks import convert_pixels_to_input, deserialize_network
from fmlp_core.segmentation.networks.base import UNet
from fmlp_core.segmentation.optimization import OptimizationConfig, SegmenterTrainer
from fmlp_core.segmentation.weights import SegmenterFile
from fmlp_jobs.cluster.ray_train import SendMessage
from fmlp_jobs.commands.segmenter.checkpoint import CHECKPOINT_FILE_NAME, Checkpoint
from fmlp_jobs.commands.segmenter.dataset import Batch
from fmlp_jobs.commands.segmenter.training_log import select_best_epoch
from fmlp_jobs.runtime.results.segmenter import EpochResult
from fmlp_jobs.storage import Location
from fmlp_jobs.tables.segmenters import SEGMENTER_FILE_NAME

_CANDIDATE_THRESHOLDS = (0.0, -0.5, 0.5, -1.0, 1.0)  # logits; the first wins a tie
_VALIDATION_BATCH_SIZE = 16
_SHUFFLE_BUFFER_SIZE = 256


@dataclass(frozen=True)
class TrainingConfig:
    """The arguments of `train_on_worker`."""

    output_directory: Location
    initial_weights: bytes  # a segmenter file
    epoch_count: int
    steps_per_epoch: int
    batch_size_per_worker: int
    learning_rate: float
    thread_count: int


def _convert_batch(batch: Batch, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    images, masks, is_hand_traced = (
        torch.tensor(batch[name], device=device) for name in ("image", "mask", "is_hand_traced")
    )
    return convert_pixels_to_input(images), masks / 255, is_hand_traced


@torch.no_grad()
def _validate_network(network: nn.Module, device: torch.device) -> tuple[float, float]:
    """Return the best mean Jaccard over the candidate thresholds, and that threshold. Each worker scores a shard."""
    context = ray.train.get_context()
    thresholds = torch.tensor(_CANDIDATE_THRESHOLDS, device=device)[:, None, None]
    jaccard_sums, image_count = torch.zeros(len(thresholds), device=device), torch.zeros((), device=device)
    for batch in ray.train.get_dataset_shard("validation").iter_batches(batch_size=_VALIDATION_BATCH_SIZE):
        is_assigned = batch["index"] % context.get_world_size() == context.get_world_rank()
        if is_assigned.any():
            images, masks, _ = _convert_batch({name: column[is_assigned] for name, column in batch.items()}, device)
            predicted, reference = network(images) > thresholds, masks[:, None] > 0.5
            jaccard_sums += compute_jaccards(predicted.flatten(2), reference.flatten(2)).sum(0)
            image_count += len(images)
    torch.distributed.all_reduce(jaccard_sums)
    torch.distributed.all_reduce(image_count)
    best_index = int(jaccard_sums.argmax())
    return float(jaccard_sums[best_index] / image_count), _CANDIDATE_THRESHOLDS[best_index]


def _resume_training(config: TrainingConfig, device: torch.device) -> tuple[SegmenterTrainer, list[EpochResult]]:
    """Return the trainer and the completed epochs, restored from the checkpoint if there is one."""
    data = (config.output_directory / CHECKPOINT_FILE_NAME).read_if_exists()
    checkpoint = None if data is None else Checkpoint.deserialize(data)
    history = checkpoint.history if checkpoint else []
    trainer = SegmenterTrainer(
        deserialize_network(config.initial_weights).to(device),
        OptimizationConfig(config.learning_rate, config.epoch_count * config.steps_per_epoch),
        first_step=len(history) * config.steps_per_epoch,
    )
    if checkpoint:
        checkpoint.restore_trainer(trainer)
    return trainer, history


def _save_epoch(config: TrainingConfig, trainer: SegmenterTrainer, history: list[EpochResult]) -> None:
    if select_best_epoch(history) is history[-1]:
        graph = SegmenterFile.deserialize(config.initial_weights).graph
        weights = serialize_network(cast(UNet, trainer.average.module), history[-1].threshold, graph)
        (config.output_directory / SEGMENTER_FILE_NAME).write(weights)
    (config.output_directory / CHECKPOINT_FILE_NAME).write(Checkpoint.from_trainer(trainer, history).serialize())


def train_on_worker(config: TrainingConfig, send_message: SendMessage) -> None:
    """Train the remaining epochs. The worker of rank 0 writes the files, and sends the driver the epoch history."""
    torch.set_num_threads(config.thread_count)
    device, is_rank_zero = ray.train.torch.get_device(), ray.train.get_context().get_world_rank() == 0
    trainer, history = _resume_training(config, device)
    if is_rank_zero:
        send_message(history)  # the checkpoint may be newer than the driver's log
    trainer.model = ray.train.torch.prepare_model(
        trainer.model, parallel_strategy_kwargs={"forward_sync_buffers": False}
    )
    for epoch in range(len(history) + 1, config.epoch_count + 1):
        batches = ray.train.get_dataset_shard("train").iter_batches(
            batch_size=config.batch_size_per_worker, drop_last=True, local_shuffle_buffer_size=_SHUFFLE_BUFFER_SIZE
        )
        losses = [trainer.run_step(*_convert_batch(batch, device)) for batch in batches]
        jaccard, threshold = _validate_network(trainer.average, device)
        result = EpochResult(epoch=epoch, loss=float(torch.stack(losses).mean()), jaccard=jaccard, threshold=threshold)
        if is_rank_zero:
            send_message(history)  # raises if the driver has exited, and so no longer holds the lock
            history.append(result)
            _save_epoch(config, trainer, history)
            send_message(history)
        ray.train.report(result.model_dump())
