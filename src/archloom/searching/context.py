"""What a search on images is given."""

import math
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field

from torch import nn

from archloom.backends.backend import Backend
from archloom.data.images import ImageSet
from archloom.records.result import SEARCH
from archloom.run.policy import Policy
from archloom.run.run import Run
from archloom.run.stage import State
from archloom.targets.budget import Budget
from archloom.targets.catalogue import DEFAULT_TARGET
from archloom.targets.contract import Target
from archloom.training.checkpoints import Checkpoint
from archloom.training.invariance import allowed_augmentations
from archloom.training.recipes import Recipe
from archloom.training.settings import TrainingSettings
from archloom.training.throughput import Throughput
from archloom.training.trainer import Trainer
from archloom.workers.executor import Executor


class SearchState(State):
    key = "search"
    augmentation: tuple[str, ...] | None = None


@dataclass(frozen=True)
class SearchContext:
    run: Run
    images: ImageSet  # training images; a method sees no others
    backend: Backend
    throughput: Throughput
    target: Target = DEFAULT_TARGET
    executor: Executor = field(default_factory=Executor)
    search_seconds: float | None = None  # None: the run is sized by epochs, and timing must decide nothing
    training_seconds: float | None = None  # roughly, for the winner
    further_images: int = 0  # that the winner is trained on as well, where `images` is a sample
    data_digest: str = ""  # of the files and their labels
    former_digests: Callable[[], Container[str]] = set  # that the data had in 0.4.0, if that run's split is known

    @property
    def budget(self) -> Budget:
        return self.run.request.budget

    @property
    def size(self) -> int | None:
        """The side of the input, if the user has fixed it."""
        return self.run.request.size

    @property
    def seed(self) -> int:
        return self.run.request.seed

    @property
    def policy(self) -> Policy:
        return self.run.policy

    @property
    def checkpoint(self) -> Checkpoint:
        return self.run.checkpoint(SEARCH)

    @property
    def training_images(self) -> int:
        return len(self.images) + self.further_images

    @property
    def affordable_cost(self) -> float:
        """The highest training cost at which the training time still gives fine-tuning a fair number of steps."""
        return self._cost_within(self.training_seconds, self.policy.search.fine_tuning_images)

    def scratch_cost(self, seconds: float | None) -> float:
        """The same for training from random weights in `seconds`."""
        if seconds is None and self.budget == Budget():
            return self.policy.search.modest_training_cost
        return self._cost_within(seconds, self.policy.search.from_scratch_images)

    def _cost_within(self, seconds: float | None, images: float) -> float:
        if seconds is None:
            return math.inf
        return self.throughput.affordable_cost(seconds, images * math.sqrt(self.training_images))

    def start_search_training(self, images: ImageSet, recipe: Recipe, network: nn.Module, size: int) -> Trainer:
        """Returns a trainer that fits in memory. The run's first search chooses the augmentations for all."""
        settings, state = self.run.request.training, self.run.track(SearchState)
        shared = {"augmentation", "batch_size"} | (set() if settings.recipe else {"learning_rate"})
        recipe = recipe.following(TrainingSettings(**settings.model_dump(include=shared)))
        if state.augmentation is None:
            state.augmentation = self.augmentation(images, recipe, network, size)
        return self.trainer(images, recipe, state.augmentation).within_memory(network, size)

    def augmentation(self, images: ImageSet, recipe: Recipe, network: nn.Module, size: int) -> tuple[str, ...]:
        """Those of the recipe's augmentations that leave the labels alone, as this network sees them."""
        return allowed_augmentations(recipe, network, images, size, self.backend, self.seed)

    def trainer(self, images: ImageSet, recipe: Recipe, augmentation: Collection[str]) -> Trainer:
        return Trainer(images, recipe, augmentation, seed=self.seed, backend=self.backend)
