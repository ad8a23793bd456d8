"""Which sub-networks a training step runs."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from archloom.nn.choice import Selection
from archloom.searching.settings import SamplerName

Sets = Sequence[Sequence[tuple[int, ...]]]  # for each choice, its legal sets of active options


class Sampler:
    """The samplers are:

    count: the number of paths is uniform, and then the set.
    bernoulli: each path is on with chance one half, and an illegal set is drawn again, so all sets are equally likely.
    fair: as in FairNAS, one step runs several networks, which between them use every set equally often.
    """

    def __init__(self, name: SamplerName, sets: Sets) -> None:
        self._name, self._sets = name, sets
        self._probabilities = [_probabilities(each, by_count=name == "count") for each in sets]

    def draw(self, rng: np.random.Generator) -> list[Selection]:
        if self._name != "fair":
            return [self.one(rng)]
        networks = math.lcm(*map(len, self._sets))
        columns = [[sets[turn % len(sets)] for turn in rng.permutation(networks)] for sets in self._sets]
        return list(zip(*columns, strict=True))

    def one(self, rng: np.random.Generator) -> Selection:
        return tuple(sets[rng.choice(len(sets), p=p)] for sets, p in zip(self._sets, self._probabilities, strict=True))


def _probabilities(sets: Sequence[tuple[int, ...]], by_count: bool) -> np.ndarray:
    with_size = Counter(map(len, sets))
    weights = np.array([1 / with_size[len(active)] if by_count else 1 for active in sets])
    return weights / weights.sum()
