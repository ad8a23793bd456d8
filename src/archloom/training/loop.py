"""The one training loop."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.data.batches import make_batch
from archloom.data.images import ImageSet
from archloom.errors import ArchloomError
from archloom.nn.layers import DropsPaths, batch_norms, trained_norms
from archloom.progress import progress_bar
from archloom.runs.clock import Length
from archloom.runs.result import HeldOut, TrainingSummary
from archloom.training.auxiliary import WithAuxiliaryHead
from archloom.training.checkpoints import Checkpoint, Position, holding_interrupt
from archloom.training.device import running_fast
from archloom.training.evaluation import calibrate_norms, validate
from archloom.training.hints import Hints, Pupil
from archloom.training.optimiser import Optimiser, make_optimiser
from archloom.training.recipes import Recipe

_STRETCHES = 50
_JOINING, _CATCHING_UP = 0.8, 3  # when the validation images join, and how much more often they then come
_STEPS_BETWEEN_LOOKS = 8  # reading the loss makes the host wait for a GPU

Advance = Callable[[Optimiser, Position], Tensor]  # takes one step and returns its loss
FurtherLoss = Callable[[], Tensor] | None  # called after the forward pass


class TrainingError(ArchloomError):
    """Another network, or other settings, may still train."""


class DivergedError(TrainingError):
    def __init__(
        self, message: str = "Training diverged. Try a lower learning_rate in the [training] settings."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Trainer:
    images: ImageSet
    recipe: Recipe
    augmentation: Collection[str] = ()
    seed: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009  # immutable
    precision: torch.dtype = torch.float32
    hints: Hints | None = None
    joining: ImageSet | None = None  # validation images, which are scored and then trained on for the last stretch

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
        trained = network
        if self.recipe.auxiliary_weight:
            trained = WithAuxiliaryHead(network, size, self.images.classes)
        pupil = Pupil.of(trained, size, self.hints)
        trained = trained if pupil is None else pupil
        early = self._drawing_from(self.images)
        late = self._drawing_from(sum([self.joining] * _CATCHING_UP, start=self.images)) if self.joining else early
        droppers = [layer for layer in network.modules() if isinstance(layer, DropsPaths)]

        def advance(optimiser: Optimiser, position: Position) -> Tensor:
            for layer in droppers:
                layer.drop_rate = self.recipe.drop_path * position.progress
            if self.joining is not None and position.progress >= _JOINING and position.held_out is None:
                calibrate_norms(network, self.images, size, self.device, trained_norms(network))
                position.held_out = finite(validate(network, self.joining, size, self.device))
                _start_training_mode(trained)
            source = early if position.held_out is None else late
            further = None if pupil is None else partial(pupil.loss, source.chosen(position.step).rows)
            return self.step(trained, optimiser, *source.batch(position.step, size), further)

        position = self.fit(trained, advance, length, checkpoint, description)
        for layer in droppers:
            layer.drop_rate = 0
        calibrate_norms(network, self.images, size, self.device, trained_norms(network))
        if not all(each.isfinite().all() for each in network.state_dict().values()):  # in the very last step
            raise DivergedError
        return TrainingSummary(
            epochs=self.epochs(position),
            seconds=position.seconds,
            trained_params=sum(each.numel() for each in network.parameters() if each.requires_grad),
            precision=str(self.precision).removeprefix("torch."),
            augmentation=list(self.augmentation),
            losses=position.mean_losses(),
            teacher=self.hints.teacher if self.hints and pupil else None,
            held_out=position.held_out,
        )

    def _drawing_from(self, images: ImageSet) -> "Trainer":
        recipe = self.recipe.replace(batch_size=self.batch_size)
        return replace(self, images=images.evened() if recipe.repeats_rare_classes else images, recipe=recipe)

    def fit(
        self, network: nn.Module, advance: Advance, length: Length, checkpoint: Checkpoint | None, description: str
    ) -> Position:
        """Call `advance` for every step, on schedule. Supernets bring their own."""
        with running_fast(network, self.device), torch.random.fork_rng(devices=[]):
            optimiser = make_optimiser(network, self.recipe)
            position = checkpoint.restore(network, optimiser) if checkpoint else Position()
            _start_training_mode(network)
            self._run(network, optimiser, advance, length, position, checkpoint, description)
        return position

    def epochs(self, position: Position) -> float:
        return position.step * self.batch_size / len(self.images)

    def chosen(self, step: int) -> ImageSet:
        """A batch depends on the seed and the step alone, so a resumed training sees what an unbroken one does."""
        count, first = len(self.images), step * self.batch_size
        epoch, offset = divmod(first, count)
        indices = _order(self.seed, epoch, count)[offset : offset + self.batch_size]
        if len(indices) < self.batch_size:
            indices = np.concatenate([indices, _order(self.seed, epoch + 1, count)[: self.batch_size - len(indices)]])
        return self.images[indices]

    def batch(self, step: int, size: int) -> tuple[Tensor, Tensor]:
        chosen, rng = self.chosen(step), np.random.default_rng([self.seed, 1, step])
        images = make_batch(chosen, size, self.augmentation, rng)
        return images.to(self.device), torch.from_numpy(chosen.labels).to(self.device)

    def loss(self, network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        criterion = partial(F.cross_entropy, target=labels, label_smoothing=self.recipe.label_smoothing)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            if not isinstance(logits := network(images), tuple):
                return criterion(logits)
            main, auxiliary = map(criterion, logits)
            return main + self.recipe.auxiliary_weight * auxiliary

    def backpropagate(
        self, network: nn.Module, images: Tensor, labels: Tensor, share: float = 1, further: FurtherLoss = None
    ) -> Tensor:
        loss = self.loss(network, images, labels)
        if loss.requires_grad:  # a sampled network may have no weights
            (share * loss + (further() if further else 0)).backward()
        return loss.detach()

    def step(
        self, network: nn.Module, optimiser: Optimiser, images: Tensor, labels: Tensor, further: FurtherLoss = None
    ) -> Tensor:
        loss = self.backpropagate(network, images, labels, further=further)
        optimiser.step()
        optimiser.zero_grad()
        return loss

    def _run(
        self,
        network: nn.Module,
        optimiser: Optimiser,
        advance: Advance,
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
                recent.append(advance(optimiser, position))

                now = time.monotonic()
                position.step += 1
                position.seconds = earlier_seconds + now - started
                by_time = earlier_progress + (1 - earlier_progress) * (now - started) / seconds
                position.progress = max(position.step / steps, by_time)
                if position.step % _STEPS_BETWEEN_LOOKS == 0 or position.progress >= 1:
                    loss = _record_losses(recent, position)
                    detail = f"epoch {self.epochs(position):.1f}  loss {loss:.3f}"
                if checkpoint and (interrupted() or now - saved >= min(checkpoint.interval_seconds, seconds / 3)):
                    _record_losses(recent, position)
                    checkpoint.save(network, optimiser, position)
                    saved = now
                if interrupted():
                    break
                update(position.progress, detail)


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _start_training_mode(network: nn.Module) -> None:
    network.train()
    for norm in set(batch_norms(network)) - set(trained_norms(network)):
        norm.eval()


def finite(held_out: HeldOut) -> HeldOut:
    if not math.isfinite(held_out.loss):
        raise DivergedError
    return held_out


def _record_losses(recent: list[Tensor], position: Position) -> float:
    total, steps = float(sum(recent)), len(recent)
    if not math.isfinite(total):
        raise DivergedError
    if steps:
        stretch = min(int(position.progress * _STRETCHES), _STRETCHES - 1)
        earlier_total, earlier_steps = position.losses.get(stretch, (0, 0))
        position.losses[stretch] = (earlier_total + total, earlier_steps + steps)
    recent.clear()
    return total / max(steps, 1)
