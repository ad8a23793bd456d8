"""Making a network as large as the limits and the time allow."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace

from archloom.networks.architecture import Architecture
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.targets.budget import LATENCY_MARGIN, Budget
from archloom.targets.cost import Cost


class Scaler:
    """The cost model of a ladder of architectures. Latency is scaled from the nearest one that has been timed."""

    def __init__(self, context: SearchContext, cost_ceiling: float, budget: Budget | None = None) -> None:
        """It keeps to the run's limits, unless it is given another `budget`."""
        self._budget, self._cost_ceiling = budget or context.budget, cost_ceiling
        self._target, self._fallbacks = context.target, context.policy.search.proposals
        self._costs: dict[str, Cost] = {}

    def largest[Scaled: Architecture](self, ladder: Sequence[Scaled], timed: bool = True) -> Scaled:
        """The last of a ladder in order of cost that fits, or else its first. If `timed`, it has been measured."""
        while True:
            fitting = bisect.bisect(range(len(ladder)), False, key=lambda index: not self._fits(ladder[index]))
            architecture = ladder[max(0, fitting - 1)]
            if not timed or self._budget.latency_ms is None or self._known(architecture).latency_ms is not None:
                return architecture
            self.measure(architecture)

    def fallbacks(self, smaller: Sequence[Architecture]) -> list[Proposal]:
        """The largest few of these as fallbacks, in case latency was underestimated."""
        architectures = [] if self._budget.latency_ms is None else smaller[::-1][: self._fallbacks]
        return [
            Proposal(architecture, None, self.estimate(architecture), fallback=True) for architecture in architectures
        ]

    def measure(self, architecture: Architecture) -> Cost:
        if self._budget.latency_ms is not None and self._known(architecture).latency_ms is None:
            self._costs[architecture.model_dump_json()] = self._target.measure(architecture.build(), architecture.size)
        return self._known(architecture)

    def estimate(self, architecture: Architecture) -> Cost:
        cost, timed = self._known(architecture), [each for each in self._costs.values() if each.latency_ms]
        if cost.latency_ms is not None or not timed:
            return cost
        nearest = min(timed, key=lambda each: abs(math.log(each.training_cost / cost.training_cost)))
        return replace(cost, latency_ms=(nearest.latency_ms or 0) * cost.training_cost / nearest.training_cost)

    def _known(self, architecture: Architecture) -> Cost:
        if (key := architecture.model_dump_json()) not in self._costs:
            self._costs[key] = self._target.measure(architecture.build(), architecture.size, timed=False)
        return self._costs[key]

    def _fits(self, architecture: Architecture) -> bool:
        cost = self.estimate(architecture)
        return cost.training_cost <= self._cost_ceiling and not self._budget.exceeded_by(cost, LATENCY_MARGIN)
