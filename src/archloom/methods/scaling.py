"""Making a network as large as the limits and the time allow."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from archloom.cost.budget import LATENCY_MARGIN, Budget, Cost
from archloom.cost.measure import measure_cost
from archloom.methods.contract import Proposal
from archloom.networks.architecture import Architecture

Rung = TypeVar("Rung", bound=Architecture)
_FALLBACKS = 3


class Scaler:
    """Latency is taken to grow with work, from the nearest network that has been timed."""

    def __init__(self, budget: Budget, most_work: float) -> None:
        self._budget, self._most_work = budget, most_work
        self._costs: dict[str, Cost] = {}

    def largest(self, ladder: Sequence[Rung], timed: bool = True) -> Rung:
        """Of architectures in order of cost; the first if none fits. If `timed`, its latency is a measured one."""
        while True:
            fitting = bisect.bisect(range(len(ladder)), False, key=lambda index: not self._fits(ladder[index]))
            rung = ladder[max(0, fitting - 1)]
            if not timed or self._budget.latency_ms is None or self._known(rung).latency_ms is not None:
                return rung
            self.measure(rung)

    def fallbacks(self, smaller: Sequence[Architecture]) -> list[Proposal]:
        """The largest few, in case latency was underestimated."""
        rungs = [] if self._budget.latency_ms is None else smaller[::-1][:_FALLBACKS]
        return [Proposal(rung, None, self.estimate(rung), fallback=True) for rung in rungs]

    def measure(self, rung: Architecture) -> Cost:
        if self._budget.latency_ms is not None and self._known(rung).latency_ms is None:
            self._costs[rung.model_dump_json()] = measure_cost(rung.build(), rung.size)
        return self._known(rung)

    def estimate(self, rung: Architecture) -> Cost:
        cost, timed = self._known(rung), [each for each in self._costs.values() if each.latency_ms]
        if cost.latency_ms is not None or not timed:
            return cost
        nearest = min(timed, key=lambda each: abs(math.log(each.work / cost.work)))
        return replace(cost, latency_ms=(nearest.latency_ms or 0) * cost.work / nearest.work)

    def _known(self, rung: Architecture) -> Cost:
        if (key := rung.model_dump_json()) not in self._costs:
            self._costs[key] = measure_cost(rung.build(), rung.size, timed=False)
        return self._costs[key]

    def _fits(self, rung: Architecture) -> bool:
        cost = self.estimate(rung)
        return cost.work <= self._most_work and not self._budget.exceeded_by(cost, LATENCY_MARGIN)
