"""What GDAS searches: a supernet, a rule that reads a network from its logits, and the skeleton to deliver."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from archloom.methods.gdas.settings import GdasSettings
from archloom.networks.cells.genotype import EDGES_PER_NODE
from archloom.networks.cells.graph import parse_choice_name
from archloom.networks.cells.published import halvings_to, published_network
from archloom.networks.cells.skeleton import CellArchitecture
from archloom.networks.custom import Custom
from archloom.nn.choice import Choices, Selection
from archloom.run.stage import State
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.searching.own import OwnNetwork
from archloom.searching.scaling import Scaler
from archloom.searching.steering import SteeredSpace
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.targets.budget import Budget

# Side of the first stage's maps, width and depth. In order of cost.
_LADDER = (
    (4, 4, 1), (4, 8, 1), (8, 4, 1), (8, 8, 1), (8, 12, 1), (8, 16, 1), (8, 20, 1), (8, 24, 1), (8, 32, 1),
    (16, 16, 1), (16, 20, 1), (16, 24, 1), (16, 28, 1), (16, 32, 1), (16, 32, 2), (16, 40, 2), (16, 48, 2),
    (32, 24, 2), (32, 28, 2), (32, 32, 2), (32, 32, 3), (32, 36, 4), (32, 36, 6), (32, 48, 6),
)  # fmt: skip
_SEARCH_LADDER = ((8, 16, 1), (16, 16, 1), (32, 16, 1), (32, 16, 2), (32, 16, 5))
_SIZE_FOR_SIDE = {4: 32, 8: 64, 16: 128, 32: 224}
_TYPICAL_CELLS = {
    "darts": "gdas-v1",
    "darts-frc": "gdas-f1",
    "nb201": "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|skip_connect~0|none~1|skip_connect~2|",
}


class CellState(State):
    key = "cells"
    skeleton: int | None = None  # a position in the ladder
    supernet: int | None = None  # a position in the search's ladder


class Space(SteeredSpace, ABC):
    least_spent = 0.0  # see `Steering`

    @abstractmethod
    def build_supernet(self) -> tuple[Choices, int]:
        """A new supernet, and the size of its images."""

    @abstractmethod
    def propose(self, selections: list[Selection]) -> list[Proposal]: ...

    def smallest(self, cheapest: Selection) -> Proposal:
        return replace(self.propose([cheapest])[0], fallback=True)


class OwnSpace(Space):
    def __init__(self, network: OwnNetwork, context: SearchContext) -> None:
        self._network = network
        self.costs = ChoiceCosts(network.choices(), network.size, context.target)

    def build_supernet(self) -> tuple[Choices, int]:
        return self._network.choices(), self._network.size

    @torch.no_grad()
    def is_connected(self, selection: Selection) -> bool:
        """Tries two images. Weights that start at zero are redrawn, as they would hide a connection."""
        network, size = self.costs.choices.freeze(selection).eval(), self._network.size
        for parameter in network.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.1)
        first, second = network(torch.rand(2, 3, size, size))
        return not torch.equal(first, second)

    def propose(self, selections: list[Selection]) -> list[Proposal]:
        def architecture(selection: Selection) -> Custom:
            return self._network.deciding(self.costs.choices.decisions(selection))

        return [Proposal(architecture(each), None, self.costs.cost(each)) for each in selections]


class CellSpace(Space):
    least_spent = 0.4

    def __init__(self, name: str, context: SearchContext, settings: GdasSettings) -> None:
        self._context, self._settings, self._state = context, settings, context.run.track(CellState)
        images, shape = context.images, {"width": settings.width, "depth": settings.depth}
        self._published = published_network(
            _TYPICAL_CELLS[name], images.classes, images.native_size, context.size, **shape
        )
        published_network(_TYPICAL_CELLS[name], images.classes, 0, None, width=settings.search_width)  # checks it
        self._scaler = Scaler(context, context.scratch_cost(context.training_seconds))
        self._ladder = [self._published]
        if name != "nb201" and settings.preset is None:
            self._ladder = self._skeletons(_LADDER, context.size, settings.width, settings.depth)
        if self._state.skeleton is None:  # the largest in which a typical cell fits
            self._state.skeleton = self._ladder.index(self._scaler.largest(self._ladder))
        self._skeleton = self._ladder[self._state.skeleton]

    def _skeletons(
        self, ladder: tuple[tuple[int, int, int], ...], size: int | None, width: int | None, depth: int | None
    ) -> list[CellArchitecture]:
        def skeleton(side: int, usual_width: int, usual_depth: int) -> CellArchitecture:
            pixels = size or max(16, min(self._context.images.native_size, _SIZE_FOR_SIDE[side]))
            shape = {"width": width or usual_width, "depth": depth or usual_depth}
            return self._published.replace(size=pixels, halvings=halvings_to(side, pixels), **shape)

        return list(dict.fromkeys(skeleton(*each) for each in ladder))

    @cached_property
    def costs(self) -> ChoiceCosts:  # type: ignore[override]
        return ChoiceCosts(Choices(self._skeleton.supernet(affine=True)), self._skeleton.size, self._context.target)

    def build_supernet(self) -> tuple[Choices, int]:
        context, settings = self._context, self._settings
        size = settings.search_size or self._skeleton.size
        ladder = self._skeletons(_SEARCH_LADDER, size, settings.search_width, settings.search_depth)
        if settings.search_size and settings.search_width and settings.search_depth:
            ladder = ladder[-1:]
        if self._state.supernet is None:
            # A step has two passes, and a deep supernet that is barely trained prefers pools.
            scaler = Scaler(context, context.scratch_cost(context.search_seconds) / 6, Budget())
            self._state.supernet = ladder.index(scaler.largest(ladder))
        skeleton = ladder[self._state.supernet]
        torch.default_generator.manual_seed(context.seed)  # only now, as a resumed run has built no other skeletons
        return Choices(skeleton.supernet()), skeleton.size

    def _ladder_for(self, selection: Selection) -> list[CellArchitecture]:
        decisions = self.costs.choices.decisions(selection)
        return [skeleton.deciding(decisions) for skeleton in self._ladder]

    def smallest(self, cheapest: Selection) -> Proposal:
        lowest = self._ladder_for(cheapest)[0]
        return Proposal(lowest, None, self._scaler.measure(lowest), fallback=True)

    def propose(self, selections: list[Selection]) -> list[Proposal]:
        """Each cell in the largest skeleton that fits it; then the first in smaller ones, should those prove slow."""
        near = self._ladder.index(self._skeleton)
        ladders = [self._ladder_for(each)[: near + 4] for each in selections]
        fitted = [self._scaler.largest(ladder, timed=ladder is ladders[0]) for ladder in ladders]
        proposals = [Proposal(each, None, self._scaler.estimate(each)) for each in fitted]
        return proposals + self._scaler.fallbacks(ladders[0][: ladders[0].index(fitted[0])])

    def _positions(self, by_node: bool) -> list[list[int]]:
        grouped = defaultdict(list)
        for position, name in enumerate(self.costs.choices.names):
            kind, _, state = parse_choice_name(name)
            grouped[kind, by_node and state].append(position)
        return list(grouped.values())

    def groups(self) -> list[list[int]]:
        return self._positions(by_node=False)


class Nb201Space(CellSpace):
    """An edge that lies on no way from input to output becomes `none`, which comes first."""

    least_spent = 2 / 3  # the skeleton is fixed, so it cannot grow into what the cell leaves unspent

    @cached_property
    def _ends(self) -> list[tuple[int, int]]:
        return [parse_choice_name(name)[1:] for name in self.costs.choices.names]

    def derive(self, scores: np.ndarray) -> Selection:
        best = scores.argmax(1)
        present = [ends for ends, index in zip(self._ends, best, strict=True) if index]
        fed, used = {0}, {self._ends[-1][1]}
        for source, state in present:
            fed |= {state} if source in fed else set()
        for source, state in reversed(present):
            used |= {source} if state in used else set()
        rows = zip(self._ends, best, strict=True)
        return tuple((int(index) if source in fed and state in used else 0,) for (source, state), index in rows)

    def is_connected(self, selection: Selection) -> bool:
        return any(active != (0,) for active in selection)


class DartsSpace(CellSpace):
    """A node keeps its two strongest edges, each with its best operation other than `none`, which comes first."""

    @cached_property
    def _nodes(self) -> list[list[int]]:
        return self._positions(by_node=True)

    def derive(self, scores: np.ndarray) -> Selection:
        best, strength = scores[:, 1:].argmax(1) + 1, scores[:, 1:].max(1)
        kept = {edge for edges in self._nodes for edge in sorted(edges, key=lambda e: -strength[e])[:EDGES_PER_NODE]}
        return tuple((int(index),) if edge in kept else () for edge, index in enumerate(best))

    def kept_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        kept = probabilities.copy()
        kept[:, 0] = 0
        for edges in self._nodes:
            kept[edges] *= EDGES_PER_NODE / max(kept[edges].sum(), 1e-12)
        return kept
