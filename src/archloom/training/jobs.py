"""One training of one network, as a job that any worker can do."""

import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from archloom.clock import Duration
from archloom.data.images import ImageSet
from archloom.errors import TrainingError
from archloom.progress import say
from archloom.records.result import HeldOut, TrainingSummary
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import finite, validate
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory
from archloom.training.trainer import Trainer

_MEMORY_ATTEMPTS, _SMALLER_BATCH = 3, 4


@dataclass(frozen=True)
class TrainingResult:
    weights: dict[str, Tensor]
    summary: TrainingSummary
    held_out: HeldOut | None


@dataclass(frozen=True)
class TrainingJob:
    trainer: Trainer
    network: nn.Module
    size: int
    duration: Duration
    description: str
    checkpoint: Checkpoint | None = None
    validation: ImageSet | None = None

    def __call__(self, device: torch.device) -> TrainingResult | TrainingError:
        """A failure is an outcome, so that the jobs beside it go on."""
        try:
            summary = self._train(trainer := self.trainer.on(device))
            with reporting_exhausted_memory():
                found = (
                    finite(validate(self.network, self.validation, self.size, trainer.backend))
                    if self.validation
                    else None
                )
        except TrainingError as error:
            return error.with_traceback(None)
        return TrainingResult(self.network.state_dict(), summary, found)

    def _train(self, trainer: Trainer) -> TrainingSummary:
        """Out of memory, it goes on from its checkpoint with smaller batches."""
        network, duration, started, attempts = self.network, self.duration, time.monotonic(), 0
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
            duration = replace(
                duration, seconds=self.duration.seconds and self.duration.seconds - time.monotonic() + started
            )
