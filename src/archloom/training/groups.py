"""Training several networks side by side on the same batches."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from archloom.clock import Duration
from archloom.data.images import ImageSet
from archloom.training.checkpoints import Checkpoint, TrainingState
from archloom.training.evaluation import calibrate_norms, validate
from archloom.training.optimiser import Optimiser
from archloom.training.trainer import Trainer


class Group:
    """Each network ends as it would have alone. They share their batches, so each batch is made only once."""

    def __init__(
        self, networks: Sequence[nn.Module], size: int, trainer: Trainer, held_out: ImageSet, looks: Sequence[float]
    ) -> None:
        """`looks` are the shares of the training, ending with 1, after which the networks are measured."""
        self.networks, self._size, self._trainer = nn.ModuleList(networks), size, trainer
        self._held_out, self._looks = held_out, looks
        self.measured = torch.full((len(looks), len(networks), 2), torch.nan, dtype=torch.float64)  # accuracy, loss
        self.training = torch.ones(len(networks), dtype=torch.bool)

    def train(
        self,
        duration: Duration,
        checkpoint: Checkpoint | None = None,
        description: str = "Training",
        after_look: Callable[[int], None] = lambda look: None,
    ) -> TrainingState:
        """`after_look` may stop some of the networks, by changing `training`."""

        def look_if_due(progress: float) -> None:
            for look, due in enumerate(self._looks):
                if progress >= due - 1e-9 and self.measured[look].isnan().all():
                    self._measure(look)
                    after_look(look)

        def advance(optimiser: Optimiser, state: TrainingState) -> Tensor:
            look_if_due(state.progress)
            return self.step(optimiser, state.step)

        checkpoint = checkpoint and replace(checkpoint, extras={"measured": self.measured, "training": self.training})
        state = self._trainer.fit(self.networks, advance, duration, checkpoint, description)
        look_if_due(1)
        return state

    def step_seconds(self) -> float:
        """The time of one step of all the networks. Measuring it changes their weights."""
        return self._trainer.step_seconds(self.networks, lambda optimiser, state: self.step(optimiser, state.step), 5)

    def step(self, optimiser: Optimiser, step: int) -> Tensor:
        batch = self._trainer.batch(step, self._size)
        losses = [self._trainer.step(network, optimiser, *batch) for _, network in self._still_training()]
        return torch.stack(losses).nanmean()  # one that diverges does not stop the others

    def _still_training(self) -> list[tuple[int, nn.Module]]:
        return [(index, network) for index, network in enumerate(self.networks) if self.training[index]]

    def _measure(self, look: int) -> None:
        trainer = self._trainer
        for index, network in self._still_training():
            calibrate_norms(network, trainer.examples, self._size, trainer.backend)
            found = validate(network, self._held_out, self._size, trainer.backend)
            figures = torch.tensor([found.accuracy, found.loss], dtype=torch.float64)
            self.measured[look, index] = figures.nan_to_num(torch.inf)
            network.train()
