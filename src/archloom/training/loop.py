"""The one training loop. What a batch and its loss are is left to the trainers of images and of text."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from archloom.backends.backend import Backend
from archloom.backends.choosing import moved
from archloom.backends.cpu.backend import CPU
from archloom.backends.cpu.compilation import paused_while_compiling
from archloom.clock import Clock, Duration
from archloom.errors import DivergedError
from archloom.interrupts import holding_interrupt
from archloom.nn.layers import batch_norms, trained_norms, trained_params
from archloom.progress import progress_bar
from archloom.records.result import TrainingSummary
from archloom.training.checkpoints import Checkpoint, TrainingState
from archloom.training.optimiser import Optimiser, make_optimiser
from archloom.training.recipes import Recipe
from archloom.workers import distributed

_STRETCHES = 50
_STEPS_BETWEEN_LOOKS = 8  # reading the loss makes the host wait for a GPU

type Advance = Callable[[Optimiser, TrainingState], Tensor]  # takes one step and returns its loss
type FurtherLoss = Callable[[], Tensor] | None  # called after the forward pass


@dataclass(frozen=True)
class Loop[Examples: Sized](ABC):
    examples: Examples
    recipe: Recipe
    _: KW_ONLY
    seed: int = 0
    backend: Backend = CPU
    together: bool = False  # whether torchrun's other ranks take part, each with batches of its own

    @abstractmethod
    def batch(self, step: int, size: int) -> tuple[Tensor, Any]:
        """The inputs and targets. They depend on the seed and the step alone, so a resumed training sees the same."""

    @abstractmethod
    def loss(self, network: Any, inputs: Tensor, targets: Any) -> Tensor: ...

    @abstractmethod
    def halves(self) -> tuple[Self, Self]:
        """Two loops, each with its own half of the examples."""

    @abstractmethod
    def train(
        self, network: Any, size: int, duration: Duration, checkpoint: Checkpoint | None = None, description: str = ""
    ) -> TrainingSummary:
        """Trains the parameters that require gradients, and leaves the network ready to evaluate."""

    def within_memory(self, network: nn.Module, size: int) -> Self:
        """The loop with batches that are likely to fit. If they do not, a job tries again with smaller ones."""
        return self

    def with_smaller_batches(self, batch_size: int) -> Self:
        """The loop with this batch size and a lower learning rate, as the gradients are noisier."""
        rate = self.recipe.learning_rate * math.sqrt(batch_size / self.recipe.batch_size)
        return replace(self, recipe=self.recipe.replace(batch_size=batch_size, learning_rate=rate))

    def carried(self) -> dict[str, Tensor]:
        """The tensors, other than weights, that one step leaves for the next."""
        return {}

    @property
    def ranks(self) -> int:
        return distributed.size() if self.together else 1

    @property
    def rank(self) -> int:
        return distributed.rank() if self.together else 0

    @property
    def batch_size(self) -> int:
        """The batch size on each rank."""
        return max(2, min(self.recipe.batch_size, len(self.examples) // (4 * self.ranks)))

    def on(self, device: torch.device) -> Self:
        return replace(self, backend=moved(self.backend, device))

    def turn(self, step: int) -> int:
        """The number of this rank's batch among those of all ranks."""
        return step * self.ranks + self.rank

    def epochs(self, state: TrainingState) -> float:
        return state.step * self.batch_size * self.ranks / len(self.examples)

    def backpropagate(
        self, network: nn.Module, inputs: Tensor, targets: Any, share: float = 1, further: FurtherLoss = None
    ) -> Tensor:
        """Adds the gradients of this share of the loss and of a `further` one, and returns the loss alone."""

        def compute() -> tuple[Tensor, Tensor]:
            loss = self.loss(network, inputs, targets)
            return share * loss + (further() if further else 0), loss.detach()

        total, loss = distributed.through(compute)
        if total.requires_grad:  # a sampled network may have no weights
            total.backward()
        return loss.detach()

    def update(self, optimiser: Optimiser) -> None:
        with self.backend.autocast():  # only Muon's matrix products follow it
            optimiser.step()
        optimiser.zero_grad()

    def step(
        self, network: nn.Module, optimiser: Optimiser, inputs: Tensor, targets: Any, further: FurtherLoss = None
    ) -> Tensor:
        loss = self.backpropagate(network, inputs, targets, further=further)
        self.update(optimiser)
        return loss

    def fit(
        self, network: nn.Module, advance: Advance, duration: Duration, checkpoint: Checkpoint | None, description: str
    ) -> TrainingState:
        """Calls `advance` for every step, with the learning rate on its schedule."""
        optimiser = make_optimiser(self.backend.place(network), self.recipe)
        checkpoint = checkpoint and replace(checkpoint, extras=checkpoint.extras | self.carried())
        state = checkpoint.restore(network, optimiser) if checkpoint else TrainingState()
        state.count_steps_of(self.batch_size * self.ranks)
        training = _Training(self, network, optimiser, advance, duration, state)
        if self.ranks > 1:
            distributed.enlist(training.run)
        training.run(checkpoint, description)
        return state

    def step_seconds(self, network: nn.Module, advance: Advance, steps: int = 1) -> float:
        """The time of one step, from a few that `advance` takes. They change the network's weights."""
        state = TrainingState()

        def take_steps() -> None:
            for _ in range(steps):
                advance(optimiser, state)
                state.step += 1

        with self.backend.running(network.train()):
            optimiser = make_optimiser(network, self.recipe)
            return self.backend.time(take_steps) / steps

    def summary(self, network: nn.Module, state: TrainingState) -> TrainingSummary:
        if not all(each.isfinite().all() for each in network.state_dict().values()):  # in the very last step
            raise DivergedError
        return TrainingSummary(
            epochs=self.epochs(state),
            seconds=state.seconds,
            trained_params=trained_params(network),
            precision=str(self.backend.precision).removeprefix("torch."),
            augmentation=[],
            losses=state.mean_losses(),
            ranks=self.ranks,
        )


@dataclass(frozen=True)
class _Training:
    """A training under way. It holds all that another rank needs to take part."""

    loop: Loop[Any]
    network: nn.Module
    optimiser: Optimiser
    advance: Advance
    duration: Duration
    state: TrainingState

    def run(self, checkpoint: Checkpoint | None = None, description: str = "") -> None:
        loop = self.loop
        with (
            loop.backend.running(self.network),
            loop.backend.forked_rng(),
            distributed.sharing_gradients(self.network) if loop.ranks > 1 else nullcontext(),
            progress_bar(description) as update,
            holding_interrupt() as interrupted,
            paused_while_compiling(clock := Clock()),  # a worker does not have the run's clock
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
        loop, state, epochs = self.loop, self.state, self.duration.epochs
        steps = math.inf if epochs is None else math.ceil(epochs * len(loop.examples) / loop.batch_size / loop.ranks)
        if state.progress:  # a checkpoint of a longer training goes on at its own pace
            steps = max(steps, round(state.step / state.progress))
        seconds = math.inf if self.duration.seconds is None else self.duration.seconds
        interval = min(checkpoint.interval_seconds, seconds / 3) if checkpoint else math.inf
        started = saved = clock.seconds
        earlier_progress, earlier_seconds = state.progress, state.seconds
        recent, detail, stops = list[Tensor](), "", 0.0
        while state.progress < 1 and seconds > 0 and not stops:
            self.optimiser.set_learning_rate(loop.recipe.schedule(state.progress))
            loop.backend.seed(loop.seed * 1_000_003 + loop.turn(state.step))  # for dropout
            recent.append(self.advance(self.optimiser, state))

            now = clock.seconds
            state.step += 1
            state.seconds = earlier_seconds + now - started
            by_time = earlier_progress + (1 - earlier_progress) * (now - started) / seconds
            state.progress, saves, stops = distributed.from_the_lead(
                max(state.step / steps, by_time), now - saved >= interval, interrupted()
            )
            if state.step % _STEPS_BETWEEN_LOOKS == 0 or state.progress >= 1 or saves or stops:
                detail = f"epoch {loop.epochs(state):.1f}  loss {_record_losses(recent, state):.3f}"
            if checkpoint and (saves or stops):
                checkpoint.save(self.network, self.optimiser, state)
                saved = now
            update(state.progress, detail)


def start_training_mode(network: nn.Module) -> None:
    network.train()
    for norm in set(batch_norms(network)) - set(trained_norms(network)):
        norm.eval()


def _record_losses(recent: list[Tensor], state: TrainingState) -> float:
    total, steps = float(distributed.averaged(torch.stack(recent).sum().cpu())), len(recent)
    if not math.isfinite(total):
        raise DivergedError
    stretch = min(int(state.progress * _STRETCHES), _STRETCHES - 1)
    earlier_total, earlier_steps = state.losses.get(stretch, (0, 0))
    state.losses[stretch] = (earlier_total + total, earlier_steps + steps)
    recent.clear()
    return total / steps
