"""The checkpoint from which an interrupted training run resumes, as one safetensors file."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from fmlp_core.segmentation.optimization import SegmenterTrainer
from fmlp_jobs.runtime.results.segmenter import EpochResult
from fmlp_jobs.storage.formats import serialize_json

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """The state of a run after its last completed epoch.

    Attributes:
        history: The completed epochs.
        states: The state dicts `network` and `average`, and the optimizer's state of each parameter, by its index.
    """

    history: list[EpochResult]
    states: dict[str, dict[str, Tensor]]

    @classmethod
    def from_trainer(cls, trainer: SegmenterTrainer, history: list[EpochResult]) -> Self:
        """Capture the current state of `trainer`."""
        states = {"network": trainer.network.state_dict(), "average": trainer.average.module.state_dict()}
        states |= {str(index): state for index, state in trainer.optimizer.state_dict()["state"].items()}
        return cls(history, states)

    def serialize(self) -> bytes:
        """Return the bytes of the checkpoint file."""
        tensors = {
            f"{prefix}/{name}": tensor.cpu().contiguous()
            for prefix, state in self.states.items()
            for name, tensor in state.items()
        }
        history = serialize_json({"epochs": [epoch.model_dump() for epoch in self.history]})
        return safetensors.torch.save(tensors | {"history": torch.frombuffer(bytearray(history), dtype=torch.uint8)})

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        """Parse the bytes of a checkpoint file."""
        tensors = safetensors.torch.load(data)
        epochs = json.loads(tensors.pop("history").numpy().tobytes())["epochs"]
        states: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            prefix, name = key.split("/")
            states[prefix][name] = tensor
        return cls([EpochResult(**epoch) for epoch in epochs], states)

    def restore_trainer(self, trainer: SegmenterTrainer) -> None:
        """Load the weights, their average and the optimizer's state into `trainer`."""
        trainer.network.load_state_dict(self.states["network"])
        trainer.average.module.load_state_dict(self.states["average"])
        parameters = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
        # The fused optimizer iterates over a moment and its parameter in memory order, so their strides must match.
        optimizer_state = {
            int(prefix): {
                name: tensor if name == "step" else torch.empty_like(parameters[int(prefix)]).copy_(tensor)
                for name, tensor in state.items()
            }
            for prefix, state in self.states.items()
            if prefix.isdigit()
        }
        trainer.optimizer.load_state_dict({**trainer.optimizer.state_dict(), "state": optimizer_state})
