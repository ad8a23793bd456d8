"""GDAS as a method."""

from functools import cached_property

import torch
from torch import nn

from archloom.clock import Duration
from archloom.methods.contract import Method, Proposals
from archloom.methods.gdas.settings import GdasSettings
from archloom.methods.gdas.spaces import DartsSpace, Nb201Space, OwnSpace, Space
from archloom.networks.architecture import Architecture
from archloom.networks.cells.published import LARGEST_SMALL_IMAGE
from archloom.networks.families import build_network
from archloom.run.stage import Deadline
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.searching.gumbel import GumbelSearch
from archloom.searching.own import OwnNetwork
from archloom.searching.steering import Steering
from archloom.targets.cost import Cost
from archloom.training.recipes import RECIPES


class Gdas(Method):
    name = "gdas"

    def __init__(self, context: SearchContext, space: str | OwnNetwork) -> None:
        self._context, self.seconds = context, context.search_seconds
        self._own_space = None if isinstance(space, str) else space.space
        settings = context.run.request.settings(GdasSettings)
        self._settings = settings = settings.for_space(space if isinstance(space, str) else None)
        self._space: Space
        if isinstance(space, str):
            self._space = (Nb201Space if space == "nb201" else DartsSpace)(space, context, settings)
        else:
            self._space = OwnSpace(space, context)
        if settings.preset and isinstance(self._space, DartsSpace):
            self.recipe = RECIPES["gdas-imagenet" if self._space.costs.size > LARGEST_SMALL_IMAGE else "gdas-cifar"]

    @cached_property
    def _steering(self) -> Steering:
        least = self._settings.least_spent
        return Steering(self._space, self._context.budget, self._space.least_spent if least is None else least)

    def smallest(self) -> Cost:
        return self._smallest.estimate

    @cached_property
    def _smallest(self) -> Proposal:
        selection = self._steering.cheapest
        if not self._space.is_connected(selection):
            selection = self._steering.most_likely(-self._steering.price, 1, seed=0)[0]
        return self._space.smallest(selection)

    def propose(self, deadline: Deadline) -> Proposals:
        context, settings, steering = self._context, self._settings, self._steering
        torch.default_generator.manual_seed(context.seed)
        choices, size = self._space.build_supernet()
        trainer = context.start_search_training(context.images, RECIPES[settings.search_recipe], choices.network, size)
        search = GumbelSearch(choices, size, trainer, settings, steering.steer)
        left, policy = deadline.left(), context.policy.gdas
        seconds = None if left is None else left - min(policy.closing_seconds, policy.closing_share * left)
        epochs = settings.search_epochs or context.run.request.epochs or policy.most_epochs
        state = search.run(Duration(epochs, seconds), context.checkpoint)

        selections = steering.most_likely(search.logits, context.policy.search.proposals, context.seed)
        proposals = [*self._space.propose(selections), self._smallest]
        return Proposals.distinct(proposals, search.record(state, selections[0]))

    def initialise(self, architecture: Architecture) -> nn.Module:
        return build_network(architecture, self._own_space)
