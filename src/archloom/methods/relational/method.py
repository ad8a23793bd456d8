"""Relational graphs as a method: train graphs side by side, and drop the worse half early."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from pydantic import Field

from archloom.clock import Duration
from archloom.methods.contract import Method, Proposals
from archloom.methods.relational.settings import RelationalSettings
from archloom.networks.relational.architecture import Relational
from archloom.networks.relational.layouts import LAYOUTS
from archloom.run.stage import Deadline, State
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.searching.scaling import Scaler
from archloom.targets.cost import Cost
from archloom.topology.files import read_graphs
from archloom.topology.generators import generate
from archloom.topology.graph import Graph
from archloom.topology.measures import summary
from archloom.training.groups import Group
from archloom.training.recipes import SUPERNET

_SCALES = tuple(2 ** (step / 4) for step in range(-20, 7))
_LOOKS = (0.5, 1.0)
_GATHER_FOR_SIZE, _GATHER_FOR_SPEED, _SCALE_BEYOND_THE_CACHE = 0.8, 0.3, 2.3
_DENSITIES = (1 / 8, 3 / 4)


class RelationalState(State):
    key = "relational"
    scales: list[int] = Field(default_factory=list)  # positions in the ladders: the dense network's, then each graph's


class RelationalSearch(Method):
    """Each graph gets the widest network whose real cost fits. A mask makes no convolution cheaper."""

    name = "relational"

    def __init__(self, context: SearchContext, space: str) -> None:
        settings, self.seconds = context.run.request.settings(RelationalSettings), context.search_seconds
        self._state, self._policy = context.run.track(RelationalState), context.policy.relational
        self._context, self._settings, self._space = context, settings, space
        self._scaler = Scaler(context, context.scratch_cost(context.training_seconds))
        self._given = [graph for name in settings.graphs or () for graph in read_graphs(Path(name), settings.directed)]

    def _gather_below(self, scale: float) -> float:
        """The density below which a layer gathers its inputs. That is smaller, but faster only beyond the cache."""
        budget = self._context.budget
        if budget.latency_ms is None and (budget.params or budget.macs):
            return _GATHER_FOR_SIZE
        return _GATHER_FOR_SPEED if scale >= _SCALE_BEYOND_THE_CACHE else 0

    def _ladder(self, graph: Graph, size: int | None) -> list[Relational]:
        """The graph's networks in order of cost. Unless the size is fixed, it grows with the width."""
        context, width = self._context, self._settings.width

        def network(scale: float) -> Relational:
            suited = 32 if self._space == "mlp" else min(224, max(32, 32 * round(4 * scale)))
            pixels = size or max(16, min(context.images.native_size, suited))
            shape = {"size": pixels, "scale": width or round(scale, 5), "gather_below": self._gather_below(scale)}
            return Relational(space=self._space, classes=context.images.classes, graph=graph.code, **shape)  # type: ignore[arg-type]

        ladder = [network(scale) for scale in ([width] if width else _SCALES)]
        return [each for each in ladder if each.holds_its_graph()] or [ladder[-1].requiring_its_graph()]

    @cached_property
    def _smallest(self) -> Proposal:
        largest = max(self._given, key=lambda graph: graph.nodes, default=Graph.complete(2))
        lowest = self._ladder(largest, self._context.size)[0]
        return Proposal(lowest, None, self._scaler.measure(lowest), fallback=True)

    def smallest(self) -> Cost:
        return self._smallest.estimate

    def _fit(self, position: int, ladder: list[Relational]) -> Relational:
        """Chooses the largest of a ladder that fits, unless an earlier attempt has. Only the first choice is timed."""
        if len(self._state.scales) == position:
            self._state.scales.append(ladder.index(self._scaler.largest(ladder, timed=position == 0)))
        return ladder[self._state.scales[position]]

    def _fit_candidates(self) -> list[Relational]:
        dense = self._fit(0, self._ladder(Graph.complete(2), self._context.size))
        graphs = self._given or self._generated(min(LAYOUTS[self._space].nodes, max(4, dense.narrowest // 2)))
        if self._space not in ("mlp", "efficientnet-b0") and not self._given:  # the graph changes no real cost
            return [each for each in (dense.replace(graph=graph.code) for graph in graphs) if each.holds_its_graph()]
        return [self._fit(at, self._ladder(each, dense.size)) for at, each in enumerate(graphs, 1)]

    def _generated(self, nodes: int) -> list[Graph]:
        """The complete graph, and WS-flex graphs from sparse to dense and from regular to random."""
        count, rng = self._settings.candidates - 1, np.random.default_rng(self._context.seed)
        degrees = (nodes * np.geomspace(*_DENSITIES, count)).clip(2)
        rewires = rng.permutation(np.linspace(0.2, 0.8, count) ** 2)
        graphs = [generate("ws-flex", nodes, k, p, self._context.seed) for k, p in zip(degrees, rewires, strict=True)]
        return list({graph.code: graph for graph in (Graph.complete(nodes), *graphs)}.values())

    def propose(self, deadline: Deadline) -> Proposals:
        candidates, measured = self._fit_candidates(), np.full((len(_LOOKS), 1, 2), np.nan)
        if len(candidates) > 1:
            measured = self._race(candidates, deadline)
        losses = np.nan_to_num(measured[..., 1], nan=np.inf)
        order = np.lexsort(losses)  # by the last look, then by the ones before
        accuracies = [[float(each) for each in column if not np.isnan(each)] for column in measured[..., 0].T]
        scores = [each[-1] if each else None for each in accuracies]
        proposals = [Proposal(candidates[at], scores[at], self._scaler.estimate(candidates[at])) for at in order]
        best = candidates[order[0]]
        ladder = self._ladder(Graph.from_code(best.graph), best.size)
        proposals += self._scaler.fallbacks([network for network in ladder if network.scale < best.scale])
        graphs = [
            {**summary(Graph.from_code(each.graph)), "masked_macs": each.masked_macs(), "accuracies": accuracies[at]}
            for at, each in enumerate(candidates)
        ]
        return Proposals.distinct([*proposals, self._smallest], {"graphs": graphs})

    def _race(self, candidates: list[Relational], deadline: Deadline) -> np.ndarray:
        """Returns accuracy and loss, by look and candidate."""
        context, size, policy = self._context, candidates[0].size, self._policy
        held_out, images = context.images.hold_out(context.policy.search.held_out_share, policy.most_held_out)
        torch.default_generator.manual_seed(context.seed)
        networks = [each.build() for each in candidates]
        trainer = context.start_search_training(images, SUPERNET, networks[0], size)
        group = Group(networks, size, trainer, held_out, _LOOKS)

        def drop_the_worse_half(look: int) -> None:
            order = group.measured[look, :, 1].nan_to_num(torch.inf).argsort(stable=True)
            group.training[order[max(context.policy.search.proposals, len(order) // 2) :]] = False

        given = context.run.request.epochs
        epochs = self._settings.search_epochs or (given * policy.untimed_share if given else policy.most_epochs)
        duration = Duration(epochs, deadline.left(policy.training_share))
        group.train(duration, context.checkpoint, "Searching", drop_the_worse_half)
        return group.measured.numpy()
