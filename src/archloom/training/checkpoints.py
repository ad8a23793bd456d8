"""Saving a training before its end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from archloom.networks.weights import is_whole, read_tensors, write_tensors
from archloom.progress import say
from archloom.records.folder import SAVING_INTERVAL_SECONDS
from archloom.records.result import HeldOut


class TrainingState(BaseModel):
    """How far a training has come."""

    step: int = 0
    progress: float = 0
    seconds: float = 0
    losses: dict[int, tuple[float, int]] = {}  # stretch: (sum, steps)
    held_out: HeldOut | None = None  # once the validation images have joined
    examples_a_step: int | None = None

    def count_steps_of(self, examples: int) -> None:
        """A training may go on with other batches, or on more ranks."""
        self.step, self.examples_a_step = self.step * (self.examples_a_step or examples) // examples, examples

    def mean_losses(self) -> list[float]:
        return [round(total / steps, 4) for total, steps in self.losses.values()]


@dataclass
class Checkpoint:
    path: Path
    after_saving: Callable[[], None] = lambda: None
    interval_seconds: float = SAVING_INTERVAL_SECONDS
    extras: dict[str, Tensor] = field(default_factory=dict)  # further state, which is restored in place

    def save(self, network: nn.Module, optimiser: torch.optim.Optimizer, state: TrainingState) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
        tensors |= {f"extra/{name}": tensor for name, tensor in self.extras.items()}
        for name, parameter in network.named_parameters():
            tensors |= {f"{key}/{name}": value for key, value in optimiser.state.get(parameter, {}).items()}
        write_tensors(self.path, tensors, position=state.model_dump_json())
        self.after_saving()

    def state(self) -> TrainingState:
        if not is_whole(self.path):
            return TrainingState()
        return TrainingState.model_validate_json(read_tensors(self.path)[1]["position"])

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> TrainingState:
        if not is_whole(self.path):
            if self.path.exists():
                say(f"{self.path} is damaged, so its training starts again.")
            return TrainingState()
        tensors, metadata = read_tensors(self.path)
        network.load_state_dict({name: tensors.pop(f"network/{name}") for name in network.state_dict()})
        for name, tensor in self.extras.items():
            tensor.copy_(tensors.pop(f"extra/{name}"))
        parameters = dict(network.named_parameters())
        for stored_name, value in tensors.items():
            key, name = stored_name.split("/", 1)
            parameter = parameters[name]
            # The fused optimiser walks raw memory, so its state must be laid out as the parameter is.
            like = torch.empty_like(parameter if value.shape == parameter.shape else value, device=parameter.device)
            optimiser.state[parameter][key] = like.copy_(value)
        return TrainingState.model_validate_json(metadata["position"])
