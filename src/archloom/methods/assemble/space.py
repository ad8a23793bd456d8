"""The assemblies that a zoo and a budget allow, with their estimated costs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from archloom.cost.budget import Budget, Cost
from archloom.cost.choices import LATENCY, MACS, PARAMS, WORK, limits
from archloom.methods.assemble.zoo import UnitTable
from archloom.networks.assembly import Block
from archloom.networks.stitch import Shape, Stitch

_LEAST_REDUCTION = 8  # features of a finer grid see too little of the image to classify it

CutChances = Mapping[str, np.ndarray]  # for each donor, the probability of a cut before each unit and after the last


@dataclass(frozen=True)
class Route:
    """An assembly as the search sees it: an input size and a path through the zoo."""

    size: int
    blocks: tuple[Block, ...]

    @property
    def last(self) -> Block:
        return self.blocks[-1]

    @property
    def key(self) -> str:
        return json.dumps([self.size, *((block.donor, block.start, block.stop) for block in self.blocks)])

    @classmethod
    def from_key(cls, key: str) -> "Route":
        size, *blocks = json.loads(key)
        return cls(size, tuple(Block(*block) for block in blocks))

    def stopping_at(self, stop: int) -> "Route":
        return Route(self.size, (*self.blocks[:-1], Block(self.last.donor, self.last.start, stop)))

    def then(self, donor: str, start: int) -> "Route":
        return Route(self.size, (*self.blocks, Block(donor, start, start + 1)))


class Space:
    def __init__(
        self,
        tables: Mapping[str, Mapping[int, UnitTable]],
        classes: int,
        budget: Budget,
        affordable_work: float,
        max_blocks: int,
        whole_only: bool = False,
        yardstick_ms: float | None = None,
    ) -> None:
        self.tables, self.classes, self.max_blocks, self.whole_only = tables, classes, max_blocks, whole_only
        self.donors = list(tables)
        self.sizes = sorted({size for by_size in tables.values() for size in by_size})
        self.stems = [Route(size, (Block(donor, 0, 1),)) for donor in tables for size in tables[donor]]
        self._timed = yardstick_ms is not None
        self._totals = {
            (stem.last.donor, stem.size): _running_totals(self._table(stem), yardstick_ms) for stem in self.stems
        }
        self._entries = cache(self._find_entries)
        self.limits = limits(budget)
        # Training time is no hard limit: however short it is, the cheapest networks stay in.
        self.limits[WORK] = max(affordable_work, 1.5 * self.cost_vector(self.smallest())[WORK])

    def unit_count(self, donor: str) -> int:
        return len(next(iter(self.tables[donor].values())).shapes)

    def output_shape(self, route: Route) -> Shape:
        return self._table(route).shapes[route.last.stop - 1]

    def is_whole(self, route: Route) -> bool:
        return len(route.blocks) == 1 and route.last.stop == self.unit_count(route.last.donor)

    def cost_vector(self, route: Route) -> np.ndarray:
        return self._costs_by_stop(route)[route.last.stop]

    def cost(self, route: Route) -> Cost:
        vector = self.cost_vector(route)
        latency_ms = float(vector[LATENCY]) if self._timed else None
        return Cost(int(vector[PARAMS]), int(vector[MACS]), latency_ms, int(vector[WORK]))

    def smallest(self) -> Route:
        """Of each donor's shortest route, the one that goes least over the hard limits, and then the cheapest."""

        def excess_then_work(route: Route) -> tuple[float, float]:
            costs = self.cost_vector(route)
            return max(1, *(costs[:WORK] / self.limits[:WORK])), costs[WORK]

        return min((stem.stopping_at(self._least_stop(stem)) for stem in self.stems), key=excess_then_work)

    def endings(self, route: Route) -> list[Route]:
        """Every way to end the route's last block that fits the limits."""
        return [route.stopping_at(stop) for stop in self._affordable_stops(route) if stop >= self._least_stop(route)]

    def draw(self, rng: np.random.Generator, cuts: CutChances, front: Route | None = None) -> Route | None:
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
        fitting = np.flatnonzero((self._costs_by_stop(route) <= self.limits).all(1))
        return fitting[fitting > route.last.start].tolist()

    def _costs_by_stop(self, route: Route) -> np.ndarray:
        """The cost of the finished network for each place where the last block could stop."""
        before = np.zeros(4)
        for front, rear in pairwise(route.blocks):
            totals, rear_totals = self._totals[front.donor, route.size], self._totals[rear.donor, route.size]
            shapes = self._shape_at(route, front.donor, front.stop), self._shape_at(route, rear.donor, rear.start)
            params, macs = Stitch.params_and_macs(*shapes)
            ms_per_mac = rear_totals[-1, LATENCY] / rear_totals[-1, MACS]
            before += totals[front.stop] - totals[front.start] + (params, macs, macs * ms_per_mac, macs)
        totals = self._totals[route.last.donor, route.size]
        costs = before + totals - totals[route.last.start]
        head = np.array([0] + [shape.channels for shape in self._table(route).shapes]) * self.classes
        costs += np.outer(head, (1, 1, totals[-1, LATENCY] / totals[-1, MACS], 1))
        costs[:, PARAMS] += self.classes
        return costs


def _running_totals(table: UnitTable, yardstick_ms: float | None) -> np.ndarray:
    latencies = np.multiply(table.latency or [0.0] * len(table.counts), yardstick_ms or 0)
    rows = [(each.params, each.macs, ms, each.work) for each, ms in zip(table.counts, latencies, strict=True)]
    return np.cumsum([(0, 0, 0, 0), *rows], axis=0)


def _pick(rng: np.random.Generator, cuts: list[int], chances: np.ndarray) -> int:
    running = chances[cuts].cumsum()
    return cuts[running.searchsorted(rng.random() * running[-1])]
