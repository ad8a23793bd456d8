"""A supernet with its shadow norms, and its training on sampled sub-networks."""

import numpy as np
import torch
from torch import Tensor

from archloom.clock import Duration
from archloom.nn.choice import Choices, NormKey
from archloom.searching.sampling import Sampler
from archloom.training.checkpoints import Checkpoint, TrainingState
from archloom.training.optimiser import Optimiser
from archloom.training.trainer import Trainer


class Supernet:
    def __init__(
        self, choices: Choices, size: int, norm: NormKey, one_per_slot: bool = False, paths: int | None = None
    ) -> None:
        """With `one_per_slot`, options whose labels agree before a colon exclude each other."""
        self.choices, self.network, self.size = choices, choices.network, size
        self.sets = [
            [each for each in choices.sets(at) if len(each) <= (paths or len(each))] for at in range(len(choices.names))
        ]
        if one_per_slot:
            slots = [[label.split(":")[0] for label in labels] for labels in choices.labels]
            self.sets = [
                [active for active in sets if len({slot[index] for index in active}) == len(active)]
                for sets, slot in zip(self.sets, slots, strict=True)
            ]
        for shadow in choices.shadows:
            shadow.split(norm, self.sets[choices.names.index(shadow.name)])

    def train(
        self, trainer: Trainer, sampler: Sampler, duration: Duration, checkpoint: Checkpoint | None
    ) -> TrainingState:
        def advance(optimiser: Optimiser, state: TrainingState) -> Tensor:
            return self.step(trainer, sampler, optimiser, state.step)

        return trainer.fit(self.network, advance, duration, checkpoint, "Training the supernet")

    def step(self, trainer: Trainer, sampler: Sampler, optimiser: Optimiser, step: int) -> Tensor:
        """The gradients of the sampled networks are averaged into one update."""
        batch, losses = trainer.batch(step, self.size), []
        selections = sampler.draw(np.random.default_rng([trainer.seed, 2, step]))
        for selection in selections:
            self.choices.select(selection)
            losses.append(trainer.backpropagate(self.network, *batch, share=1 / len(selections)))
        trainer.update(optimiser)
        return torch.stack(losses).mean()
