"""The one training loop. What a batch and its loss are is left to the trainers of images and of text."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from archloom.data.resident import CPU
from archloom.errors import DivergedError
from archloom.interrupts import holding_interrupt
from archloom.nn.layers import batch_norms, trained_norms, trained_params
from archloom.progress import progress_bar
from archloom.runs.clock import Clock, Length
from archloom.runs.result import TrainingSummary
from archloom.training.checkpoints import Checkpoint, Position
from archloom.training.compilation import paused_while_compiling
from archloom.training.device import computing_in, moved_precision, place, running_fast
from archloom.training.optimiser import Optimiser, make_optimiser
from archloom.training.recipes import Recipe
from archloom.workers import team

_STRETCHES = 50
_STEPS_BETWEEN_LOOKS = 8  # reading the loss makes the host wait for a GPU

Examples = TypeVar("Examples", bound=Sized)
Advance = Callable[[Optimiser, Position], Tensor]  # takes one step and returns its loss
FurtherLoss = Callable[[], Tensor] | None  # called after the forward pass


@dataclass(frozen=True)
class Loop(ABC, Generic[Examples]):
    examples: Examples
    recipe: Recipe
    _: KW_ONLY
    seed: int = 0
    device: torch.device = CPU
    precision: torch.dtype = torch.float32
    together: bool = False  # whether torchrun's other ranks take part, each with batches of its own

    @abstractmethod
    def batch(self, step: int, size: int) -> tuple[Tensor, Any]:
        """Inputs and targets. They depend on the seed and the step alone, so a resumed training sees the same."""

    @abstractmethod
    def loss(self, network: Any, inputs: Tensor, targets: Any) -> Tensor: ...

    @abstractmethod
    def halves(self) -> tuple[Self, Self]:
        """Each with its own half of the examples."""

    def carried(self) -> dict[str, Tensor]:
        """What one step leaves for the next, beside the weights."""
        return {}

    @property
    def ranks(self) -> int:
        return team.size() if self.together else 1

    @property
    def rank(self) -> int:
        return team.rank() if self.together else 0

    @property
    def batch_size(self) -> int:
        """On each rank."""
        return max(2, min(self.recipe.batch_size, len(self.examples) // (4 * self.ranks)))

    def on(self, device: torch.device) -> Self:
        return replace(self, device=device, precision=moved_precision(self.precision, self.device, device))

    def turn(self, step: int) -> int:
        """The number of this rank's batch among those of all ranks."""
        return step * self.ranks + self.rank

    def epochs(self, position: Position) -> float:
        return position.step * self.batch_size * self.ranks / len(self.examples)

    def autocast(self) -> torch.autocast:
        return computing_in(self.precision, self.device)

    def backpropagate(
        self, network: nn.Module, inputs: Tensor, targets: Any, share: float = 1, further: FurtherLoss = None
    ) -> Tensor:
        def compute() -> tuple[Tensor, Tensor]:
            loss = self.loss(network, inputs, targets)
            return share * loss + (further() if further else 0), loss.detach()

        total, loss = team.through(compute)
        if total.requires_grad:  # a sampled network may have no weights
            total.backward()
        return loss.detach()

    def step(
        self, network: nn.Module, optimiser: Optimiser, inputs: Tensor, targets: Any, further: FurtherLoss = None
    ) -> Tensor:
        loss = self.backpropagate(network, inputs, targets, further=further)
        self.update(optimiser)
        return loss

    def update(self, optimiser: Optimiser) -> None:
        with self.autocast():  # only Muon's matrix products follow it
            optimiser.step()
        optimiser.zero_grad()

    def fit(
        self, network: nn.Module, advance: Advance, length: Length, checkpoint: Checkpoint | None, description: str
    ) -> Position:
        """Call `advance` for every step, on schedule."""
        optimiser = make_optimiser(place(network, self.device), self.recipe)
        checkpoint = checkpoint and replace(checkpoint, extras=checkpoint.extras | self.carried())
        position = checkpoint.restore(network, optimiser) if checkpoint else Position()
        position.count_steps_of(self.batch_size * self.ranks)
        course = _Course(self, network, optimiser, advance, length, position)
        if self.ranks > 1:
            team.enlist(course.run)
        course.run(checkpoint, description)
        return position

    def summary(self, network: nn.Module, position: Position) -> TrainingSummary:
        if not all(each.isfinite().all() for each in network.state_dict().values()):  # in the very last step
            raise DivergedError
        return TrainingSummary(
            epochs=self.epochs(position),
            seconds=position.seconds,
            trained_params=trained_params(network),
            precision=str(self.precision).removeprefix("torch."),
            augmentation=[],
            losses=position.mean_losses(),
            ranks=self.ranks,
        )


@dataclass(frozen=True)
class _Course:
    """All that another rank needs to take part."""

    loop: Loop[Any]
    network: nn.Module
    optimiser: Optimiser
    advance: Advance
    length: Length
    position: Position

    def run(self, checkpoint: Checkpoint | None = None, description: str = "") -> None:
        loop, gpus = self.loop, [self.loop.device] if self.loop.device.type == "cuda" else []
        with (
            running_fast(self.network, loop.device),
            torch.random.fork_rng(gpus),
            team.sharing_gradients(self.network) if loop.ranks > 1 else nullcontext(),
            progress_bar(description) as update,
            holding_interrupt() as interrupted,
            paused_while_compiling(clock := Clock()),  # the run's own is not to be had on a worker
        ):
            start_training_mode(self.network)
            self._take_steps(clock, checkpoint, update, interrupted)

    def _take_steps(
        self,
        clock: Clock,
        checkpoint: Checkpoint | None,
        update: Callable[[float, str], None],
        interrupted: Callable[[], bool],
    ) -> None:
        loop, position, epochs = self.loop, self.position, self.length.epochs
        steps = math.inf if epochs is None else math.ceil(epochs * len(loop.examples) / loop.batch_size / loop.ranks)
        if position.progress:  # a checkpoint of a longer training goes on at its own pace
            steps = max(steps, round(position.step / position.progress))
        seconds = math.inf if self.length.seconds is None else self.length.seconds
        interval = min(checkpoint.interval_seconds, seconds / 3) if checkpoint else math.inf
        started = saved = clock.seconds
        earlier_progress, earlier_seconds = position.progress, position.seconds
        recent, detail, stops = list[Tensor](), "", 0.0
        while position.progress < 1 and seconds > 0 and not stops:
            self.optimiser.set_learning_rate(loop.recipe.schedule(position.progress))
            _seed_dropout(loop.seed * 1_000_003 + loop.turn(position.step), loop.device)
            recent.append(self.advance(self.optimiser, position))

            now = clock.seconds
            position.step += 1
            position.seconds = earlier_seconds + now - started
            by_time = earlier_progress + (1 - earlier_progress) * (now - started) / seconds
            position.progress, saves, stops = team.from_the_lead(
                max(position.step / steps, by_time), now - saved >= interval, interrupted()
            )
            if position.step % _STEPS_BETWEEN_LOOKS == 0 or position.progress >= 1 or saves or stops:
                detail = f"epoch {loop.epochs(position):.1f}  loss {_record_losses(recent, position):.3f}"
            if checkpoint and (saves or stops):
                checkpoint.save(self.network, self.optimiser, position)
                saved = now
            update(position.progress, detail)


def _seed_dropout(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def start_training_mode(network: nn.Module) -> None:
    network.train()
    for norm in set(batch_norms(network)) - set(trained_norms(network)):
        norm.eval()


def _record_losses(recent: list[Tensor], position: Position) -> float:
    total, steps = float(team.averaged(torch.stack(recent).sum().cpu())), len(recent)
    if not math.isfinite(total):
        raise DivergedError
    stretch = min(int(position.progress * _STRETCHES), _STRETCHES - 1)
    earlier_total, earlier_steps = position.losses.get(stretch, (0, 0))
    position.losses[stretch] = (earlier_total + total, earlier_steps + steps)
    recent.clear()
    return total / steps
