"""What the pipeline asks of a method."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import nn

from archloom.backends.backend import Backend
from archloom.cost.budget import Budget, Cost
from archloom.data.images import ImageSet
from archloom.networks.architecture import Architecture
from archloom.runs.clock import Clock
from archloom.runs.journal import Decided, Decision
from archloom.training.checkpoints import Checkpoint
from archloom.training.invariance import allowed_augmentations
from archloom.training.recipes import Recipe
from archloom.training.settings import TrainingSettings
from archloom.training.throughput import Throughput
from archloom.training.trainer import Trainer
from archloom.workers.executor import Executor

# A network gets a fair training from this many times √n images: that is, by the throughput of a small
# network at 64 px, which larger ones exceed nearly twofold.
_FINE_TUNING_IMAGES, _FROM_SCRATCH_IMAGES = 150, 1200
_UNTIMED_WORK = 60e6  # for a network that is grown to fit, where no time limit says when to stop


@dataclass(frozen=True)
class Task:
    images: ImageSet  # training images; a method sees no others
    budget: Budget
    size: int | None
    seed: int
    backend: Backend
    throughput: Throughput
    clock: Clock
    search_seconds: float | None  # None: the run is sized by work, and timing must decide nothing
    training_seconds: float | None
    epochs: int | None = None
    training: TrainingSettings = field(default_factory=TrainingSettings)
    decided: Decided = field(default_factory=Decided)
    executor: Executor = field(default_factory=Executor)
    further_images: int = 0  # that the winner is trained on as well, where `images` is a sample

    @property
    def training_images(self) -> int:
        return len(self.images) + self.further_images

    def remember(self, name: str, decide: Callable[[], Decision]) -> Decision:
        return self.decided.remember(name, decide)

    def deadline(self, name: str, seconds: float) -> float:
        """The time on the clock at which a step ends that has so long, over all attempts at the run."""
        return self.remember(f"end of {name}", lambda: self.clock.seconds + seconds)

    def search_left(self, share: float = 1) -> float | None:
        """Seconds until this share of the search's time has passed, over all attempts at the run."""
        seconds = self.search_seconds
        if seconds is None:
            return None
        start, allowed = self.remember("search_time", lambda: (self.clock.seconds, seconds))
        return start + share * allowed - self.clock.seconds

    @property
    def affordable_work(self) -> float:
        """The most work an image for which the training time still gives fine-tuning a fair number of steps."""
        return self._work_within(self.training_seconds, _FINE_TUNING_IMAGES)

    def scratch_work(self, seconds: float | None) -> float:
        """The same for training from random weights in `seconds`."""
        if seconds is None and self.budget == Budget():
            return _UNTIMED_WORK
        return self._work_within(seconds, _FROM_SCRATCH_IMAGES)

    def _work_within(self, seconds: float | None, images: float) -> float:
        if seconds is None:
            return math.inf
        return self.throughput.affordable_work(seconds, images * math.sqrt(self.training_images))

    def search_trainer(self, images: ImageSet, recipe: Recipe, network: nn.Module, size: int) -> Trainer:
        shared = {"augmentation", "batch_size"} | (set() if self.training.recipe else {"learning_rate"})
        recipe = recipe.following(TrainingSettings(**self.training.model_dump(include=shared)))
        augmentation = self.remember("search_augmentation", lambda: self.augmentation(images, recipe, network, size))
        return self.trainer(images, recipe, augmentation).within_memory(network, size)

    def augmentation(self, images: ImageSet, recipe: Recipe, network: nn.Module, size: int) -> tuple[str, ...]:
        return allowed_augmentations(recipe, network, images, size, self.backend, self.seed)

    def trainer(self, images: ImageSet, recipe: Recipe, augmentation: Collection[str]) -> Trainer:
        return Trainer(images, recipe, augmentation, seed=self.seed, backend=self.backend)


@dataclass(frozen=True)
class Proposal:
    architecture: Architecture
    score: float | None
    estimate: Cost
    fallback: bool = False  # cheap, and wanted only should every estimate before it prove too low
    stock: bool = False  # a whole pretrained model


@dataclass(frozen=True)
class Proposals:
    ranked: list[Proposal]  # in the order in which they deserve training
    record: dict[str, Any] = field(default_factory=dict)  # for result.json

    @classmethod
    def distinct(cls, ranked: Iterable[Proposal], record: dict[str, Any]) -> "Proposals":
        firsts: dict[str, Proposal] = {}
        for proposal in ranked:
            firsts.setdefault(proposal.architecture.model_dump_json(), proposal)
        return cls(list(firsts.values()), record)


class Method(Protocol):
    name: str
    recipe: Recipe  # for its finalists

    def smallest(self) -> Cost:
        """The cost of the cheapest network that the method can propose."""

    def largest_stock_models(self) -> list[Proposal]:
        """Well-known networks that fit, to show what the budget allows."""
        return []

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        """A search that trains keeps its progress in `checkpoint`."""

    def initialise(self, architecture: Architecture) -> nn.Module:
        """The network with its starting weights. Parameters that must not train do not require gradients."""
