"""Relational graphs as a method of the pipeline: train graphs side by side, and drop the worse half early."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from archloom.cost.budget import Cost
from archloom.methods.contract import Method, Proposal, Proposals, Task
from archloom.methods.relational.settings import RelationalSettings
from archloom.methods.scaling import Scaler
from archloom.networks.architecture import Architecture
from archloom.networks.relational.architecture import Relational
from archloom.networks.relational.layouts import LAYOUTS
from archloom.runs.clock import Duration
from archloom.topology.files import read_graphs
from archloom.topology.generators import generate
from archloom.topology.graph import Graph
from archloom.topology.measures import summary
from archloom.training.checkpoints import Checkpoint
from archloom.training.groups import Group
from archloom.training.recipes import FROM_SCRATCH, SUPERNET

_SCALES = tuple(2 ** (step / 4) for step in range(-20, 7))
_LOOKS = (0.5, 1.0)
_FINALISTS = 3
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 1024
_MOST_EPOCHS, _UNTIMED_SHARE, _TRAINING_SHARE = 10, 0.25, 0.85
_GATHER_FOR_SIZE, _GATHER_FOR_SPEED, _SCALE_BEYOND_THE_CACHE = 0.8, 0.3, 2.3
_DENSITIES = (1 / 8, 3 / 4)


class RelationalSearch(Method):
    """Each graph gets the widest network whose real cost fits. A mask makes no convolution cheaper."""

    name = "relational"
    recipe = FROM_SCRATCH

    def __init__(self, task: Task, settings: RelationalSettings, space: str) -> None:
        self._task, self._settings, self._space = task, settings, space
        self._scaler = Scaler(task.budget, task.scratch_work(task.training_seconds))
        self._given = [graph for name in settings.graphs or () for graph in read_graphs(Path(name), settings.directed)]

    def _gather_below(self, scale: float) -> float:
        """A gathered layer is smaller, but faster only once the dense one no longer fits in the cache."""
        budget = self._task.budget
        if budget.latency_ms is None and (budget.params or budget.macs):
            return _GATHER_FOR_SIZE
        return _GATHER_FOR_SPEED if scale >= _SCALE_BEYOND_THE_CACHE else 0

    def _ladder(self, graph: Graph, size: int | None) -> list[Relational]:
        """Unless the size is fixed, it grows with the width."""
        task, width = self._task, self._settings.width

        def rung(scale: float) -> Relational:
            suited = 32 if self._space == "mlp" else min(224, max(32, 32 * round(4 * scale)))
            pixels = size or max(16, min(task.images.native_size, suited))
            shape = {"space": self._space, "size": pixels, "scale": round(scale, 5), "classes": task.images.classes}
            return Relational.model_validate({"graph": graph.code, "gather_below": self._gather_below(scale), **shape})

        rungs = [rung(scale) for scale in ([width] if width else _SCALES)]
        return [each for each in rungs if each.holds_its_graph()] or [rungs[-1].requiring_its_graph()]

    @cached_property
    def _smallest(self) -> Proposal:
        largest = max(self._given, key=lambda graph: graph.nodes, default=Graph.complete(2))
        lowest = self._ladder(largest, self._task.size)[0]
        return Proposal(lowest, None, self._scaler.measure(lowest), fallback=True)

    def smallest(self) -> Cost:
        return self._smallest.estimate

    def _fitted(self, name: str, ladder: list[Relational], timed: bool) -> Relational:
        return ladder[self._task.remember(name, lambda: ladder.index(self._scaler.largest(ladder, timed)))]

    def _candidates(self) -> list[Relational]:
        dense = self._fitted("dense", self._ladder(Graph.complete(2), self._task.size), timed=True)
        graphs = self._given or self._generated(min(LAYOUTS[self._space].nodes, max(4, dense.narrowest // 2)))
        if self._space not in ("mlp", "efficientnet-b0") and not self._given:  # the graph changes no real cost
            return [each for each in (dense.replace(graph=graph.code) for graph in graphs) if each.holds_its_graph()]
        return [self._fitted(f"graph {at}", self._ladder(each, dense.size), False) for at, each in enumerate(graphs)]

    def _generated(self, nodes: int) -> list[Graph]:
        """The complete graph, and WS-flex graphs from sparse to dense and from regular to random."""
        count, rng = self._settings.candidates - 1, np.random.default_rng(self._task.seed)
        degrees = (nodes * np.geomspace(*_DENSITIES, count)).clip(2)
        rewires = rng.permutation(np.linspace(0.2, 0.8, count) ** 2)
        graphs = [generate("ws-flex", nodes, k, p, self._task.seed) for k, p in zip(degrees, rewires, strict=True)]
        return list({graph.code: graph for graph in (Graph.complete(nodes), *graphs)}.values())

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        self._task.search_left()  # starts the search's clock
        candidates = self._candidates()
        measured = self._race(candidates, checkpoint) if len(candidates) > 1 else np.full((len(_LOOKS), 1, 2), np.nan)
        losses = np.nan_to_num(measured[..., 1], nan=np.inf)
        order = np.lexsort(losses)  # by the last look, then by the ones before
        accuracies = [[float(each) for each in column if not np.isnan(each)] for column in measured[..., 0].T]
        proposals = [
            Proposal(
                candidates[at], accuracies[at][-1] if accuracies[at] else None, self._scaler.estimate(candidates[at])
            )
            for at in order
        ]
        best = candidates[order[0]]
        ladder = self._ladder(Graph.from_code(best.graph), best.size)
        proposals += self._scaler.fallbacks([rung for rung in ladder if rung.scale < best.scale])
        graphs = [
            {**summary(Graph.from_code(each.graph)), "masked_macs": each.masked_macs(), "accuracies": accuracies[at]}
            for at, each in enumerate(candidates)
        ]
        return Proposals.distinct([*proposals, self._smallest], {"graphs": graphs})

    def _race(self, candidates: list[Relational], checkpoint: Checkpoint | None) -> np.ndarray:
        task, size = self._task, candidates[0].size
        held_out, images = task.images.hold_out(_HELD_OUT_SHARE, _MOST_HELD_OUT)
        torch.default_generator.manual_seed(task.seed)
        networks = [each.build() for each in candidates]
        group = Group(networks, size, task.search_trainer(images, SUPERNET, networks[0], size), held_out, _LOOKS)

        def drop_the_worse_half(look: int) -> None:
            order = group.measured[look, :, 1].nan_to_num(torch.inf).argsort(stable=True)
            group.training[order[max(_FINALISTS, len(order) // 2) :]] = False

        epochs = self._settings.search_epochs or (task.epochs * _UNTIMED_SHARE if task.epochs else _MOST_EPOCHS)
        group.train(Duration(epochs, task.search_left(_TRAINING_SHARE)), checkpoint, "Searching", drop_the_worse_half)
        return group.measured.numpy()

    def initialise(self, architecture: Architecture) -> nn.Module:
        return architecture.build()
