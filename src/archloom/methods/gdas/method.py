"""GDAS as a method of the pipeline."""

from functools import cached_property

import torch
from torch import nn

from archloom.cost.budget import Cost
from archloom.methods.contract import Method, Proposal, Proposals, Task
from archloom.methods.gdas.search import Search
from archloom.methods.gdas.settings import GdasSettings
from archloom.methods.gdas.spaces import DartsSpace, Nb201Space, OwnSpace, Space
from archloom.methods.gdas.steering import Steering
from archloom.methods.own import OwnNetwork
from archloom.networks.architecture import Architecture
from archloom.networks.cells.published import LARGEST_SMALL_IMAGE
from archloom.networks.families import build_network
from archloom.runs.clock import Duration
from archloom.training.checkpoints import Checkpoint
from archloom.training.recipes import FROM_SCRATCH, RECIPES

_FINALISTS = 3
_MOST_EPOCHS = 250
_CLOSING_SECONDS, _CLOSING_SHARE = 8, 0.25  # to read the result and fit its skeleton; whichever is less


class Gdas(Method):
    name = "gdas"

    def __init__(self, task: Task, settings: GdasSettings, space: str | OwnNetwork) -> None:
        self._task, self._own_space = task, None if isinstance(space, str) else space.space
        self._settings = settings = settings.for_space(space if isinstance(space, str) else None)
        self._space: Space
        if isinstance(space, str):
            self._space = (Nb201Space if space == "nb201" else DartsSpace)(space, task, settings)
        else:
            self._space = OwnSpace(space)
        self.recipe = FROM_SCRATCH
        if settings.preset and isinstance(self._space, DartsSpace):
            self.recipe = RECIPES["gdas-imagenet" if self._space.costs.size > LARGEST_SMALL_IMAGE else "gdas-cifar"]

    @cached_property
    def _steering(self) -> Steering:
        least = self._settings.least_spent
        return Steering(self._space, self._task.budget, self._space.least_spent if least is None else least)

    def smallest(self) -> Cost:
        return self._smallest.estimate

    @cached_property
    def _smallest(self) -> Proposal:
        selection = self._steering.cheapest
        if not self._space.is_connected(selection):
            selection = self._steering.most_likely(-self._steering.price, 1, seed=0)[0]
        return self._space.smallest(selection)

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        task, settings, steering = self._task, self._settings, self._steering
        task.search_left()  # starts the search's clock
        torch.default_generator.manual_seed(task.seed)
        choices, size = self._space.supernet()
        trainer = task.search_trainer(task.images, RECIPES[settings.search_recipe], choices.network, size)
        search = Search(choices, size, trainer, settings, steering.steer)
        left = task.search_left()
        seconds = None if left is None else left - min(_CLOSING_SECONDS, _CLOSING_SHARE * left)
        position = search.run(Duration(settings.search_epochs or task.epochs or _MOST_EPOCHS, seconds), checkpoint)

        selections = steering.most_likely(search.logits, _FINALISTS, task.seed)
        proposals = [*self._space.propose(selections), self._smallest]
        return Proposals.distinct(proposals, search.record(position, selections[0]))

    def initialise(self, architecture: Architecture) -> nn.Module:
        return build_network(architecture, self._own_space)
