"""The assemblies that a zoo and a budget allow, with their estimated costs."""

from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from archloom.methods.assemble.zoo import UnitTable
from archloom.networks.assembly import Block
from archloom.networks.stitch import Shape, Stitch
from archloom.searching.routes import Route
from archloom.targets.budget import Budget
from archloom.targets.cost import Cost
from archloom.targets.vectors import LATENCY, MACS, TRAINING_COST, Limits, accumulated, as_cost, as_vector

_LEAST_REDUCTION = 8  # features of a finer grid see too little of the image to classify it

CutProbabilities = Mapping[str, np.ndarray]  # for each donor, of a cut before each unit and after the last


class _Parts(NamedTuple):
    """The cost vectors of one donor at one size."""

    units: np.ndarray
    heads: np.ndarray  # of a classifier after each unit
    ms_per_mac: float


class Space:
    def __init__(
        self,
        tables: Mapping[str, Mapping[int, UnitTable]],
        classes: int,
        budget: Budget,
        affordable_cost: float,
        max_blocks: int,
        whole_only: bool = False,
        reference_ms: float = 0,
    ) -> None:
        """`reference_ms` is the latency of the target's reference model, or zero if latency is not estimated."""
        self.tables, self.classes, self.max_blocks, self.whole_only = tables, classes, max_blocks, whole_only
        self.donors = list(tables)
        self.sizes = sorted({size for by_size in tables.values() for size in by_size})
        self.stems = [Route(size, (Block(donor, 0, 1),)) for donor in tables for size in tables[donor]]
        self._parts = {
            (stem.last.donor, stem.size): self._costed(self._table(stem), reference_ms) for stem in self.stems
        }
        self._entries = cache(self._find_entries)
        self.limits = Limits(budget)
        # Training time is no hard limit: however short it is, the cheapest networks stay in.
        self._cost_ceiling = max(affordable_cost, 1.5 * self.cost_vector(self.smallest())[TRAINING_COST])

    def unit_count(self, donor: str) -> int:
        return len(next(iter(self.tables[donor].values())).shapes)

    def output_shape(self, route: Route) -> Shape:
        return self._table(route).shapes[route.last.stop - 1]

    def is_whole(self, route: Route) -> bool:
        return len(route.blocks) == 1 and route.last.stop == self.unit_count(route.last.donor)

    def cost_vector(self, route: Route) -> np.ndarray:
        return self._costs_by_stop(route)[route.last.stop - route.last.start - 1]

    def cost(self, route: Route) -> Cost:
        return as_cost(self.cost_vector(route))

    def smallest(self) -> Route:
        """Of each donor's shortest route, the one that goes least over the hard limits, and then the cheapest."""

        def excess_then_training_cost(route: Route) -> tuple[float, float]:
            costs = self.cost_vector(route)
            return max(1, self.limits.share_used(costs)), costs[TRAINING_COST]

        return min((stem.stopping_at(self._least_stop(stem)) for stem in self.stems), key=excess_then_training_cost)

    def endings(self, route: Route) -> list[Route]:
        """Every way to end the route's last block that fits the limits."""
        return [route.stopping_at(stop) for stop in self._affordable_stops(route) if stop >= self._least_stop(route)]

    def draw(self, rng: np.random.Generator, cuts: CutProbabilities, front: Route | None = None) -> Route | None:
        """A random assembly that fits, with cuts drawn from `cuts`, or None at a dead end.

        `front` fixes the first blocks, except for where the last of them stops.
        """
        route = front or self.stems[rng.integers(len(self.stems))]
        for _ in range(rng.integers(self.max_blocks - len(route.blocks) + 1)):
            exits = [stop for stop in self._affordable_stops(route) if stop < self.unit_count(route.last.donor)]
            if not exits:
                return None
            route = route.stopping_at(_pick(rng, exits, cuts[route.last.donor]))
            donor = self.donors[rng.integers(len(self.donors))]
            # A donor may come back, which skips some of its units, but no unit serves twice.
            used = max((block.stop for block in route.blocks if block.donor == donor), default=0)
            starts = [
                start for start in self._entries(donor, route.size, self.output_shape(route).side) if start > used
            ]
            if not starts:
                return None
            route = route.then(donor, _pick(rng, starts, cuts[donor]))
        stops = [ending.last.stop for ending in self.endings(route)]
        return route.stopping_at(_pick(rng, stops, cuts[route.last.donor])) if stops else None

    def holds(self, route: Route) -> bool:
        return all(route.size in self.tables.get(block.donor, ()) for block in route.blocks)

    def joins(self, route: Route) -> bool:
        """Whether each block exists at the route's size and can follow the one before."""
        return self.holds(route) and all(
            rear.start in self._entries(rear.donor, route.size, self._shape_at(route, front.donor, front.stop).side)
            for front, rear in pairwise(route.blocks)
        )

    def _find_entries(self, donor: str, size: int, side: int) -> list[int]:
        """The units that read a grid of this side, or of half of it."""
        shapes = self.tables[donor][size].shapes[:-1] if size in self.tables[donor] else []
        return [unit + 1 for unit, shape in enumerate(shapes) if shape.side in (side, (side + 1) // 2)]

    def _table(self, route: Route) -> UnitTable:
        return self.tables[route.last.donor][route.size]

    def _shape_at(self, route: Route, donor: str, cut: int) -> Shape:
        return self.tables[donor][route.size].shapes[cut - 1]

    def _least_stop(self, route: Route) -> int:
        shapes = self._table(route).shapes
        if self.whole_only:
            return len(shapes)
        return next(unit + 1 for unit, shape in enumerate(shapes) if shape.side <= -(-route.size // _LEAST_REDUCTION))

    def _affordable_stops(self, route: Route) -> list[int]:
        costs = self._costs_by_stop(route)
        fitting = np.flatnonzero(self.limits.admit(costs) & (costs[:, TRAINING_COST] <= self._cost_ceiling))
        return (route.last.start + 1 + fitting).tolist()

    def _costs_by_stop(self, route: Route) -> np.ndarray:
        """The cost of the finished network for each stop that the last block could have, from its first unit on."""
        before = []
        for front, rear in pairwise(route.blocks):
            shapes = self._shape_at(route, front.donor, front.stop), self._shape_at(route, rear.donor, rear.start)
            stitch = _dense_layer(*Stitch.params_and_macs(*shapes), self._parts[rear.donor, route.size].ms_per_mac)
            before += [*self._parts[front.donor, route.size].units[front.start : front.stop], stitch]
        last, start = self._parts[route.last.donor, route.size], route.last.start
        bodies = accumulated(np.array([*before, *last.units[start:]]))[len(before) :]
        return accumulated(np.array([bodies, last.heads[start:]]))[-1]

    def _costed(self, table: UnitTable, reference_ms: float) -> _Parts:
        units = np.stack([as_vector(each) for each in table.counts])
        units[:, LATENCY] = np.multiply(table.latency or 0.0, reference_ms)
        ms_per_mac = units[:, LATENCY].sum() / units[:, MACS].sum()
        weights = [shape.channels * self.classes for shape in table.shapes]
        heads = np.stack([_dense_layer(each + self.classes, each, ms_per_mac) for each in weights])
        return _Parts(units, heads, ms_per_mac)


def _dense_layer(params: int, macs: int, ms_per_mac: float) -> np.ndarray:
    """The cost vector of a stitch or a head, at the speed of its donor."""
    return as_vector(Cost(params, macs, macs * ms_per_mac, training_cost=macs))


def _pick(rng: np.random.Generator, cuts: list[int], probabilities: np.ndarray) -> int:
    running = probabilities[cuts].cumsum()
    return cuts[running.searchsorted(rng.random() * running[-1])]
