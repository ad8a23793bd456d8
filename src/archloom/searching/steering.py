"""Keeping a Gumbel search inside the budget and away from collapse, while it runs and when its result is read."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax

from archloom.errors import ArchloomError
from archloom.nn.choice import Selection
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.targets.budget import Budget
from archloom.targets.vectors import MACS, Limits

_HIGHEST_PRICE = 60.0  # in logits, for the dearest option
_DERIVATIONS = 3000

_Bound = tuple[np.ndarray, Callable[[np.ndarray], float]]  # a price for each option, and by how much a table breaks it


class SteeredSpace:
    """What steering must know of a space. By default, every choice takes its most likely option."""

    costs: ChoiceCosts  # of the delivered network, not of the supernet

    def derive(self, scores: np.ndarray) -> Selection:
        """The network that a table of scores for the options stands for."""
        return tuple((int(index),) for index in scores.argmax(1))

    def kept_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """How likely each option is to be in the derived network, given how likely it is to be sampled."""
        return probabilities

    def groups(self) -> list[list[int]]:
        """The groups of choices, each of which must not collapse as a whole."""
        return [list(range(len(self.costs.choices.names)))]

    def is_connected(self, selection: Selection) -> bool:
        """Whether the network's output depends on its input."""
        return True


class Steering:
    """Each bound that the expected network breaks puts a price on the options, just high enough to restore it.

    A penalty in the loss would need a weight that suits the data. This needs none, and does nothing within bounds.
    """

    def __init__(self, space: SteeredSpace, budget: Budget, least_spent: float) -> None:
        """Against collapse, each group of choices must spend that share of the MACs that the limits leave it."""
        self._space, self._costs, self._limits = space, space.costs, Limits(budget)
        self._offered = self._costs.choices.offered
        self.price = _unit(self._costs.priced(self._limits, self._samples))
        prices = self._costs.prices()
        self.cheapest, dearest = self._cheapest(self.price), space.derive(self._masked(prices[..., MACS]))

        low, high = self._costs.vector(self.cheapest), self._costs.vector(dearest)
        affordable = float(np.min((self._limits.vector - low) / np.maximum(high - low, 1e-12)).clip(0, 1))
        self._floors: list[_Bound] = []
        for group in space.groups():
            macs = prices[..., MACS] * np.isin(np.arange(len(prices)), group)[:, None]
            most = max(float((self._costs.choices.indicate(dearest) * macs).sum()), 1)
            self._floors.append((-_unit(macs), partial(_shortfall, macs / most, least_spent * affordable)))
        ceilings = [(_unit(prices[..., kind]), partial(self._excess, int(kind))) for kind in self._limits.metrics]
        self._bounds: list[_Bound] = [*self._floors, *ceilings]  # the limits have the last word

    def _samples(self, training_cost: np.ndarray) -> list[Selection]:
        rng = np.random.default_rng(0)
        drawn = [self._space.derive(self._masked(rng.random(self._offered.shape))) for _ in range(20)]
        return [self._cheapest(training_cost), *drawn]

    def _masked(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self._offered, scores, -np.inf)

    def _cheapest(self, price: np.ndarray) -> Selection:
        """The cheapest network. Among options that cost the same, it prefers a connection to none."""
        return self._space.derive(self._masked(-_unit(price) - 1e-9 * self._costs.choices.absent))

    def _excess(self, kind: int, kept: np.ndarray) -> float:
        return self._costs.expected(kept)[kind] / self._limits.vector[kind] - 1

    def steer(self, logits: np.ndarray) -> np.ndarray:
        """The logits, less the prices that bring the expected network within the bounds."""
        logits = self._masked(logits)
        for price, excess in self._bounds:
            logits = logits - price * self._level(logits, price, excess)
        return logits

    def _level(self, logits: np.ndarray, price: np.ndarray, excess: Callable[[np.ndarray], float]) -> float:
        def left_over(level: float) -> float:
            return excess(self._space.kept_probabilities(softmax(logits - level * price, axis=1)))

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

        fitting = [each for each in dict.fromkeys(found) if self._limits.admit(self._costs.vector(each))]
        ranked = sorted(fitting or [self.cheapest], key=rank)
        if best := list(itertools.islice(filter(self._space.is_connected, ranked), count)):
            return best
        raise ArchloomError("Every network that fits the limits ignores its input. Raise the limit.")


def _shortfall(shares: np.ndarray, floor: float, kept: np.ndarray) -> float:
    return floor - float((kept * shares).sum())


def _unit(price: np.ndarray) -> np.ndarray:
    return price / max(price.max(), 1e-12)
