"""The partition and the router: one differentiable distribution over assemblies, learned from held-out scores.

    logit(assembly) = Σ log p(cut | donor) over its cuts  +  w · (its units, joins, ending, size and cost)

The first term is the partition and the second the router. The distribution that maximises the expected score plus an
entropy bonus has logit = score / temperature + constant, so both descend the variance of the difference.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from archloom.methods.assemble.space import Space
from archloom.searching.routes import Route
from archloom.targets.vectors import MACS

_TEMPERATURE = 0.3  # in standard deviations of the scores seen
_PRIOR = 1.0  # the pull towards zero, worth about this many scored assemblies
_STEPS = 30


class Router(nn.Module):
    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        self._places = max(map(space.unit_count, space.donors)) + 1
        places = torch.arange(self._places)
        self._is_cut = torch.stack([(places > 0) & (places <= space.unit_count(donor)) for donor in space.donors])
        self._encode = cache(self._encode_route)
        self.cut_logits = nn.Parameter(torch.zeros(self._is_cut.shape))
        self.route_weights = nn.Parameter(torch.zeros(len(self._encode(space.stems[0])[1])))
        self._optimiser = torch.optim.Adam(self.parameters(), lr=0.03, fused=True)

    def partition(self) -> dict[str, np.ndarray]:
        """For each donor, the probability of a cut at each place."""
        probabilities = self._log_partition().detach().exp().numpy()
        return {
            donor: row[: self.space.unit_count(donor) + 1]
            for donor, row in zip(self.space.donors, probabilities, strict=True)
        }

    def forward(self, cuts: Tensor, choices: Tensor) -> Tensor:
        # Relative to a uniform partition, so that a cut as such is neither good nor bad.
        evidence = (self._log_partition() + self._is_cut.sum(1, keepdim=True).log()).where(self._is_cut, 0)
        return cuts @ evidence.flatten() + choices @ self.route_weights

    @torch.enable_grad()
    def learn(self, scores: Mapping[Route, float]) -> None:
        # Without a floor, a few ruined assemblies would hide the differences among good ones.
        values = torch.tensor(list(scores.values()))
        values = values.clamp(min=values.quantile(0.2))
        wanted = (values - values.mean()) / (values.std(correction=0) + 1e-6)
        encoded = self._encode_all(list(scores))
        for _ in range(_STEPS):
            errors = self(*encoded) - wanted
            prior = 4 * self.cut_logits.square().sum() + self.route_weights.square().sum()
            self._optimiser.zero_grad()
            (((errors - errors.mean()).square().sum() + _PRIOR * prior) / len(scores)).backward()
            self._optimiser.step()

    @torch.no_grad()
    def choose(self, routes: Sequence[Route], count: int, rng: np.random.Generator) -> list[Route]:
        """A sample without replacement from the softmax over `routes`, by Gumbel noise."""
        perturbed = self(*self._encode_all(routes)).numpy() / _TEMPERATURE + rng.gumbel(size=len(routes))
        return [routes[index] for index in np.argsort(-perturbed)[:count]]

    def _log_partition(self) -> Tensor:
        return self.cut_logits.masked_fill(~self._is_cut, -math.inf).log_softmax(1)

    def _encode_all(self, routes: Sequence[Route]) -> tuple[Tensor, Tensor]:
        cuts, choices = zip(*map(self._encode, routes), strict=True)
        return torch.from_numpy(np.stack(cuts)), torch.from_numpy(np.stack(choices))

    def _encode_route(self, route: Route) -> tuple[np.ndarray, np.ndarray]:
        space, donors = self.space, len(self.space.donors)
        cuts, units, ending = np.zeros((3, donors, self._places), np.float32)
        joins = np.zeros((donors, donors))
        number = space.donors.index
        for block in route.blocks:
            cuts[number(block.donor), [block.start, block.stop]] += 1
            units[number(block.donor), block.start : block.stop] = 0.5
        ending[number(route.last.donor), route.last.stop] = 0.5

        def depth(donor: str, cut: int) -> float:
            return cut / space.unit_count(donor)

        leaps = []
        for front, rear in pairwise(route.blocks):
            joins[number(front.donor), number(rear.donor)] += 0.5
            leaps.append(depth(rear.donor, rear.start) - depth(front.donor, front.stop))
        costs, shape = space.cost_vector(route), space.output_shape(route)
        scale = math.log2(route.size / space.sizes[len(space.sizes) // 2])
        reached = 4 * depth(route.last.donor, route.last.stop) - 2.5
        summary = [
            *(scale, scale**2, reached, reached**2, scale * reached),
            math.log2(costs[MACS] / 1e7),
            math.log2(shape.channels / 128),
            2 * space.limits.share_used(costs),
            len(leaps),
            4 * sum(max(leap, 0) for leap in leaps),
            4 * sum(max(-leap, 0) for leap in leaps),
        ]
        sizes = [0.5 * (route.size == size) for size in space.sizes]
        choices = np.concatenate([units.ravel(), ending.ravel(), joins.ravel(), sizes, summary], dtype=np.float32)
        return cuts.ravel(), choices
