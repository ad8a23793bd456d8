"""The one training loop."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.data.batches import make_batch
from archloom.data.images import ImageSet
from archloom.errors import ArchloomError
from archloom.nn.layers import batch_norms
from archloom.progress import progress_bar
from archloom.runs.result import TrainingSummary
from archloom.training.checkpoints import Checkpoint, Position, holding_interrupt
from archloom.training.device import running_fast
from archloom.training.evaluation import calibrate_norms
from archloom.training.optimiser import Optimiser
from archloom.training.recipes import Recipe

_STRETCHES = 50
_STEPS_BETWEEN_LOOKS = 8  # reading the loss makes the host wait for a GPU


class DivergedError(ArchloomError):
    pass


@dataclass(frozen=True)
class Length:
    """Training ends with whichever comes first, and the learning rate reaches zero just then."""

    epochs: float | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Trainer:
    images: ImageSet
    recipe: Recipe
    augmentation: Collection[str] = ()
    seed: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009  # immutable
    precision: torch.dtype = torch.float32

    @property
    def batch_size(self) -> int:
        return max(2, min(self.recipe.batch_size, len(self.images) // 4))

    def train(
        self,
        network: nn.Module,
        size: int,
        length: Length,
        checkpoint: Checkpoint | None = None,
        description: str = "Training",
    ) -> TrainingSummary:
        """Train the parameters that require gradients, and leave the network ready to evaluate."""
        with running_fast(network, self.device), torch.random.fork_rng(devices=[]):
            optimiser = Optimiser(network, self.recipe)
            position = checkpoint.restore(network, optimiser) if checkpoint else Position()
            following = _start_training_mode(network)
            self._run(network, optimiser, size, length, position, checkpoint, description)
        calibrate_norms(network, self.images, size, self.device, following)
        return TrainingSummary(
            epochs=position.step * self.batch_size / len(self.images),
            seconds=position.seconds,
            trained_params=sum(each.numel() for each in network.parameters() if each.requires_grad),
            precision=str(self.precision).removeprefix("torch."),
            augmentation=list(self.augmentation),
            losses=[round(total / steps, 4) for total, steps in position.losses.values()],
        )

    def batch(self, step: int, size: int) -> tuple[Tensor, Tensor]:
        """It depends on the seed and the step alone, so a resumed training sees what an unbroken one does."""
        count, first = len(self.images), step * self.batch_size
        epoch, offset = divmod(first, count)
        indices = _order(self.seed, epoch, count)[offset : offset + self.batch_size]
        if len(indices) < self.batch_size:
            indices = np.concatenate([indices, _order(self.seed, epoch + 1, count)[: self.batch_size - len(indices)]])
        chosen, rng = self.images[indices], np.random.default_rng([self.seed, 1, step])
        images = make_batch(chosen, size, self.augmentation, rng)
        return images.to(self.device), torch.from_numpy(chosen.labels).to(self.device)

    def step(self, network: nn.Module, optimiser: Optimiser, images: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            loss = F.cross_entropy(network(images), labels, label_smoothing=self.recipe.label_smoothing)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    def _run(
        self,
        network: nn.Module,
        optimiser: Optimiser,
        size: int,
        length: Length,
        position: Position,
        checkpoint: Checkpoint | None,
        description: str,
    ) -> None:
        steps = math.inf if length.epochs is None else math.ceil(length.epochs * len(self.images) / self.batch_size)
        seconds = math.inf if length.seconds is None else length.seconds
        started = saved = time.monotonic()
        earlier_progress, earlier_seconds = position.progress, position.seconds
        recent: list[Tensor] = []
        detail = ""
        with progress_bar(description) as update, holding_interrupt() as interrupted:
            while position.progress < 1 and seconds > 0:
                optimiser.set_learning_rate(self.recipe.schedule(position.progress))
                torch.default_generator.manual_seed(self.seed * 1_000_003 + position.step)  # for dropout
                recent.append(self.step(network, optimiser, *self.batch(position.step, size)))

                now = time.monotonic()
                position.step += 1
                position.seconds = earlier_seconds + now - started
                by_time = earlier_progress + (1 - earlier_progress) * (now - started) / seconds
                position.progress = max(position.step / steps, by_time)
                if position.step % _STEPS_BETWEEN_LOOKS == 0 or position.progress >= 1:
                    loss = _record_losses(recent, position)
                    detail = f"epoch {position.step * self.batch_size / len(self.images):.1f}  loss {loss:.3f}"
                if checkpoint and (interrupted() or now - saved >= min(checkpoint.interval_seconds, seconds / 3)):
                    _record_losses(recent, position)
                    checkpoint.save(network, optimiser, position)
                    saved = now
                if interrupted():
                    break
                update(position.progress, detail)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _start_training_mode(network: nn.Module) -> list[nn.Module]:
    """Frozen norms keep their statistics too. Returns the others."""
    network.train()
    for norm in batch_norms(network):
        norm.train(norm.weight is None or norm.weight.requires_grad)
    return [norm for norm in batch_norms(network) if norm.training]


def _record_losses(recent: list[Tensor], position: Position) -> float:
    total, steps = float(sum(recent)), len(recent)
    if not math.isfinite(total):
        raise DivergedError("Training diverged. Try a lower learning_rate under [training] in a --config file.")
    if steps:
        stretch = min(int(position.progress * _STRETCHES), _STRETCHES - 1)
        earlier_total, earlier_steps = position.losses.get(stretch, (0, 0))
        position.losses[stretch] = (earlier_total + total, earlier_steps + steps)
    recent.clear()
    return total / max(steps, 1)
