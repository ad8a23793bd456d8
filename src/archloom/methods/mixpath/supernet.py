"""A supernet with its shadow norms: training it, and keeping it for later searches."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from archloom.errors import ArchloomError
from archloom.methods.mixpath.sampling import Sampler
from archloom.networks.weights import load_weights, read_tensors, write_tensors
from archloom.nn.choice import Choices, NormKey
from archloom.runs.clock import Length
from archloom.storage import Document
from archloom.training.checkpoints import Checkpoint, Position
from archloom.training.loop import Trainer
from archloom.training.optimiser import Optimiser


class SupernetRecord(Document):
    """What is stored beside a supernet's weights."""

    architecture: dict[str, Any]  # without decisions
    norm: NormKey
    data_digest: str
    epochs: float
    losses: list[float]

    @classmethod
    def of(cls, path: Path) -> "SupernetRecord":
        if not path.is_file():
            raise ArchloomError(f"{path.parent} holds no supernet. Give --from a run of --method mixpath.")
        return cls.parse(read_tensors(path)[1].get("supernet", ""), path)


class Supernet:
    def __init__(self, choices: Choices, size: int, norm: NormKey, one_per_slot: bool = False) -> None:
        """With `one_per_slot`, options whose labels agree before a colon exclude each other."""
        self.choices, self.network, self.size = choices, choices.network, size
        self.sets = [choices.sets(position) for position in range(len(choices.names))]
        if one_per_slot:
            slots = [[label.split(":")[0] for label in labels] for labels in choices.labels]
            self.sets = [
                [active for active in sets if len({slot[index] for index in active}) == len(active)]
                for sets, slot in zip(self.sets, slots, strict=True)
            ]
        for shadow in choices.shadows:
            shadow.split(norm, self.sets[choices.names.index(shadow.name)])

    def train(self, trainer: Trainer, sampler: Sampler, length: Length, checkpoint: Checkpoint | None) -> Position:
        def advance(optimiser: Optimiser, position: Position) -> Tensor:
            return self.step(trainer, sampler, optimiser, position.step)

        return trainer.fit(self.network, advance, length, checkpoint, "Training the supernet")

    def step(self, trainer: Trainer, sampler: Sampler, optimiser: Optimiser, step: int) -> Tensor:
        """The gradients of the sampled networks are averaged into one update."""
        batch, losses = trainer.batch(step, self.size), []
        selections = sampler.draw(np.random.default_rng([trainer.seed, 2, step]))
        for selection in selections:
            self.choices.select(selection)
            losses.append(trainer.backpropagate(self.network, *batch, share=1 / len(selections)))
        optimiser.step()
        optimiser.zero_grad()
        return torch.stack(losses).mean()

    def save(self, path: Path, record: SupernetRecord) -> None:
        write_tensors(path, self.network.state_dict(), supernet=record.model_dump_json())

    def load(self, path: Path) -> None:
        load_weights(self.network, path)
