"""Costs and limits as vectors with an entry for each metric, for searches that weigh thousands of networks."""

from dataclasses import fields

import numpy as np

from archloom.targets.budget import LATENCY_MARGIN, Budget
from archloom.targets.cost import Cost

METRICS = [field.name for field in fields(Cost)]
PARAMS, MACS, LATENCY, TRAINING_COST = map(METRICS.index, ("params", "macs", "latency_ms", "training_cost"))


def as_vector(cost: Cost) -> np.ndarray:
    return np.array([getattr(cost, name) or 0 for name in METRICS], float)


def as_cost(vector: np.ndarray) -> Cost:
    """A latency of zero stands for one that is unknown."""
    params, macs, training_cost = (round(vector[each]) for each in (PARAMS, MACS, TRAINING_COST))
    return Cost(params, macs, float(vector[LATENCY]) or None, training_cost)


def accumulated(parts: np.ndarray) -> np.ndarray:
    """The cost up to and including each of the parts, which run in turn and lie along the first axis.

    This is the only place that combines the parts of a chain, and every metric so far adds up.
    """
    return parts.cumsum(0)


class Limits:
    """A budget's limits on a cost vector, with the margin on timings."""

    def __init__(self, budget: Budget) -> None:
        given = budget.limits(LATENCY_MARGIN)
        self.vector = np.array([given.get(name, np.inf) for name in METRICS])
        self.metrics = np.flatnonzero(np.isfinite(self.vector))  # those that are limited

    def admit(self, costs: np.ndarray) -> np.ndarray:
        """Whether each cost vector along the last axis fits."""
        return np.asarray((costs <= self.vector).all(-1))

    def share_used(self, cost: np.ndarray) -> float:
        """The largest share of any limit that the cost takes."""
        return float((cost / self.vector).max())

    def price(self, costs: np.ndarray) -> np.ndarray:
        """One figure for each cost vector: the sum of its shares of the limits, or without any its training cost."""
        return (costs / self.vector).sum(-1) if self.metrics.size else costs[..., TRAINING_COST]
