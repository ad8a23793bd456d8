"""Keeping a search inside the budget and away from collapse, while it runs and when its result is read."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax

from archloom.cost.budget import Budget
from archloom.cost.choices import MACS, WORK, limits
from archloom.errors import ArchloomError
from archloom.methods.gdas.spaces import Space
from archloom.nn.choice import Selection

_HIGHEST_PRICE = 60.0  # in logits, for the dearest option
_DERIVATIONS = 3000

_Bound = tuple[np.ndarray, Callable[[np.ndarray], float]]  # a price for each option, and by how much a table breaks it


class Steering:
    """Each bound that the expected network breaks puts a price on the options, just high enough to restore it.

    A penalty in the loss would need a weight that suits the data. This needs none, and does nothing within bounds.
    """

    def __init__(self, space: Space, budget: Budget, least_spent: float) -> None:
        """Against collapse, each group of choices must spend that share of the MACs that the limits leave it."""
        self._space, self._costs, self._limits = space, space.costs, limits(budget)
        self._offered = self._costs.choices.offered
        prices = self._costs.prices()
        if budget.latency_ms is not None:
            rng = np.random.default_rng(0)
            others = [space.derive(self._masked(rng.random(self._offered.shape))) for _ in range(20)]
            self._costs.fit_latency(self._cheapest(prices[..., WORK]), others)
            prices = self._costs.prices()
        limited = np.flatnonzero(np.isfinite(self._limits))
        self.price = _unit((prices / self._limits).sum(-1) if limited.size else prices[..., WORK])
        self.cheapest, dearest = self._cheapest(self.price), space.derive(self._masked(prices[..., MACS]))

        low, high = self._costs.vector(self.cheapest), self._costs.vector(dearest)
        affordable = float(np.min((self._limits - low) / np.maximum(high - low, 1e-12)).clip(0, 1))
        self._floors: list[_Bound] = []
        for group in space.groups():
            macs = prices[..., MACS] * np.isin(np.arange(len(prices)), group)[:, None]
            most = max(float((self._costs.choices.indicate(dearest) * macs).sum()), 1)
            self._floors.append((-_unit(macs), partial(_shortfall, macs / most, least_spent * affordable)))
        ceilings = [(_unit(prices[..., kind]), partial(self._excess, int(kind))) for kind in limited]
        self._bounds: list[_Bound] = [*self._floors, *ceilings]  # the limits have the last word

    def _masked(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self._offered, scores, -np.inf)

    def _cheapest(self, price: np.ndarray) -> Selection:
        """Among options that cost the same, it prefers a connection to none."""
        return self._space.derive(self._masked(-_unit(price) - 1e-9 * self._costs.choices.absent))

    def _excess(self, kind: int, kept: np.ndarray) -> float:
        return self._costs.expected(kept)[kind] / self._limits[kind] - 1

    def steer(self, logits: np.ndarray) -> np.ndarray:
        logits = self._masked(logits)
        for price, excess in self._bounds:
            logits = logits - price * self._level(logits, price, excess)
        return logits

    def _level(self, logits: np.ndarray, price: np.ndarray, excess: Callable[[np.ndarray], float]) -> float:
        def left_over(level: float) -> float:
            return excess(self._space.kept_chances(softmax(logits - level * price, axis=1)))

        if left_over(0) <= 0:
            return 0
        return _HIGHEST_PRICE if left_over(_HIGHEST_PRICE) >= 0 else brentq(left_over, 0, _HIGHEST_PRICE, xtol=1e-3)

    def most_likely(self, logits: np.ndarray, count: int, seed: int) -> list[Selection]:
        """The likeliest results that fit the limits; those that also spend enough come first."""
        rng, scores = np.random.default_rng(seed), log_softmax(self.steer(logits), axis=1)
        spread = float(scores[self._offered].std()) + 1e-6
        found = [self._space.derive(scores), self.cheapest]
        for _ in range(_DERIVATIONS):
            noise, price = spread * 10 ** rng.uniform([-2, -1.5], [0.3, 1.5]) * [1, rng.choice([-1, 1])]
            found.append(self._space.derive(scores + noise * rng.gumbel(size=scores.shape) - price * self.price))

        def rank(selection: Selection) -> tuple[float, float]:
            kept = self._costs.choices.indicate(selection)
            return sum(max(0, shortfall(kept)) for _, shortfall in self._floors), -float(scores[kept > 0].sum())

        fitting = [each for each in dict.fromkeys(found) if (self._costs.vector(each) <= self._limits).all()]
        ranked = sorted(fitting or [self.cheapest], key=rank)
        if best := list(itertools.islice(filter(self._space.is_connected, ranked), count)):
            return best
        raise ArchloomError("Every network that fits the limits ignores its input. Raise the limit.")


def _shortfall(shares: np.ndarray, floor: float, kept: np.ndarray) -> float:
    return floor - float((kept * shares).sum())


def _unit(price: np.ndarray) -> np.ndarray:
    return price / max(price.max(), 1e-12)
