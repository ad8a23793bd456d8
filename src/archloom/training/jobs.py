"""One training of one network, as a job that any worker can do."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from archloom.clock import Clock, Duration
from archloom.data.images import ImageSet
from archloom.errors import TrainingError
from archloom.progress import say
from archloom.records.result import HeldOut, TrainingSummary
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import finite, validate
from archloom.training.loop import Loop
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory

_MEMORY_ATTEMPTS, _SMALLER_BATCH = 3, 4


@dataclass(frozen=True)
class TrainingResult:
    weights: dict[str, Tensor]
    summary: TrainingSummary
    held_out: HeldOut | None


@dataclass(frozen=True)
class TrainingJob:
    trainer: Loop[Any]
    network: nn.Module
    size: int
    duration: Duration
    description: str
    checkpoint: Checkpoint | None = None
    validation: ImageSet | None = None

    def __call__(self, device: torch.device) -> TrainingResult | TrainingError:
        """Trains and validates. A failure is returned, not raised, so that the jobs beside it go on."""
        try:
            summary, found = self._train(trainer := self.trainer.on(device)), None
            if self.validation:
                with reporting_exhausted_memory():
                    found = finite(validate(self.network, self.validation, self.size, trainer.backend))
        except TrainingError as error:
            return error.with_traceback(None)
        return TrainingResult(self.network.state_dict(), summary, found)

    def _train(self, trainer: Loop[Any]) -> TrainingSummary:
        """Trains. If memory runs out, it goes on from its checkpoint with smaller batches."""
        network, duration, clock, attempts = self.network, self.duration, Clock(), 0
        first_weights = {name: each.clone() for name, each in network.state_dict().items()}
        while True:
            try:
                with reporting_exhausted_memory():
                    trainer = trainer.within_memory(network, self.size)
                    torch.default_generator.manual_seed(trainer.seed)
                    summary = trainer.train(network, self.size, duration, self.checkpoint, self.description)
                is_reduced = trainer.batch_size < self.trainer.batch_size
                return summary.replace(reduced_batch_size=trainer.batch_size if is_reduced else None)
            except MemoryExhaustedError:
                if (attempts := attempts + 1) == _MEMORY_ATTEMPTS:
                    raise
            network.zero_grad()
            network.load_state_dict(first_weights)
            smaller = max(2, trainer.recipe.batch_size // _SMALLER_BATCH)
            say(f"Training ran out of memory; going on with batches of {smaller}, which may cost accuracy.")
            trainer = trainer.with_smaller_batches(smaller)
            duration = replace(duration, seconds=self.duration.seconds and self.duration.seconds - clock.seconds)
