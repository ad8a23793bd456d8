"""Searching the trained supernet: NSGA-II, and random search as its baseline."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.config import Config
from pymoo.core.mutation import Mutation
from pymoo.core.problem import Problem
from pymoo.core.termination import NoTermination
from pymoo.operators.crossover.pntx import SinglePointCrossover
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from archloom.nn.choice import Selection
from archloom.searching.sampling import Sets
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.targets.budget import Budget
from archloom.targets.vectors import MACS, Limits

POPULATION, _CHILDREN = 16, 8
_PATIENCE = 200  # draws in a row that bring nothing new, after which the space is taken to be exhausted

Config.warnings["not_compiled"] = False  # it would print to stdout


class Region:
    """The sub-networks that fit the limits. A genome holds, for each choice, the position of one of its sets."""

    def __init__(self, sets: Sets, costs: ChoiceCosts, budget: Budget) -> None:
        self.sets, self.costs, self._limits = sets, costs, Limits(budget)
        self.lengths = np.array([len(each) for each in sets])
        self.objectives = self._limits.metrics if self._limits.metrics.size else np.array([MACS])
        self.cheapest = self._cheapest(costs.priced(self._limits, self._samples))

    def _samples(self, training_cost: np.ndarray) -> list[Selection]:
        drawn = np.random.default_rng(0).integers(self.lengths, size=(9, len(self.sets)))
        return [self.selection(genome) for genome in (self._cheapest(training_cost), self.lengths - 1, *drawn)]

    def _cheapest(self, prices: np.ndarray) -> np.ndarray:
        return np.array(
            [
                np.argmin([row[list(active)].sum() for active in sets])
                for row, sets in zip(prices, self.sets, strict=True)
            ]
        )

    def selection(self, genome: np.ndarray) -> Selection:
        return tuple(sets[int(gene)] for sets, gene in zip(self.sets, genome, strict=True))

    def fits(self, genome: np.ndarray) -> bool:
        return bool(self._limits.admit(self.costs.vector(self.selection(genome))))

    def shrunk(self, genome: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The genome with choices made cheapest, in random order, until it fits."""
        genome = genome.copy()
        for position in rng.permutation(len(genome)):
            if self.fits(genome):
                break
            genome[position] = self.cheapest[position]
        return genome

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A random genome that fits. Half the draws lean to the cheapest, or nearly all would have the mean cost."""
        leaning = rng.random(len(self.lengths)) < rng.uniform(-1, 1)
        return self.shrunk(np.where(leaning, self.cheapest, rng.integers(self.lengths)), rng)

    def goals(self, selection: Selection, score: float) -> np.ndarray:
        """The objectives to minimise: the negated score, and each limited cost."""
        return np.r_[-score, self.costs.vector(selection)[self.objectives]]

    def front(self, scores: dict[Selection, float]) -> list[Selection]:
        """The Pareto front of score and the limited costs, with the best score first."""
        scored, goals = list(scores), np.stack([self.goals(*each) for each in scores.items()])
        best = NonDominatedSorting().do(goals, only_non_dominated_front=True)
        return sorted((scored[index] for index in best), key=lambda selection: -scores[selection])


Scoring = Callable[[list[Selection]], Iterable[float]]  # several at once, so that workers can share them


def _distinct_draws(region: Region, rng: np.random.Generator) -> Iterator[np.ndarray]:
    misses, seen = 0, set[Selection]()
    while misses < _PATIENCE:
        genome = region.draw(rng)
        misses += 1
        if region.selection(genome) not in seen:
            seen.add(region.selection(genome))
            misses = 0
            yield genome


def random_search(region: Region, score: Scoring, seed: int) -> Iterator[tuple[Selection, float]]:
    """Yields each new network with its score, for as long as it is asked."""
    draws = map(region.selection, _distinct_draws(region, np.random.default_rng(seed)))
    while selections := list(islice(draws, POPULATION)):
        yield from zip(selections, score(selections), strict=True)


class _FittingMutation(Mutation):
    """Redraws one gene on average, and shrinks the child to the limits, so that nothing is scored in vain."""

    def __init__(self, region: Region, rng: np.random.Generator, seen: Container[Selection]) -> None:
        super().__init__()
        self._region, self._rng, self._seen = region, rng, seen

    def _do(self, problem: Problem, genomes: np.ndarray, **_: Any) -> np.ndarray:
        return np.stack([self._mutant(genome) for genome in genomes])

    def _mutant(self, genome: np.ndarray) -> np.ndarray:
        region, rng = self._region, self._rng
        for attempt in range(1, len(genome) + 4):
            redrawn = rng.random(len(genome)) < attempt / len(genome)
            mutant = region.shrunk(np.where(redrawn, rng.integers(region.lengths), genome), rng)
            if region.selection(mutant) not in self._seen:
                break
        return mutant


def nsga2(region: Region, score: Scoring, seed: int) -> Iterator[tuple[Selection, float]]:
    """Yields each new network with its score, for as long as it is asked."""
    rng, scores = np.random.default_rng(seed), dict[Selection, float]()
    founders = list(islice(_distinct_draws(region, rng), POPULATION))
    if len(founders) < POPULATION or len(region.lengths) < 2:  # nothing to cross
        yield from random_search(region, score, seed)
        return
    algorithm = NSGA2(
        POPULATION,
        np.stack(founders),
        crossover=SinglePointCrossover(),  # a child keeps a parent's first stages, whose outputs are cached
        mutation=_FittingMutation(region, rng, scores),
        n_offsprings=_CHILDREN,
    )
    problem = Problem(n_var=len(region.lengths), n_obj=1 + len(region.objectives), xl=0, xu=region.lengths - 1)
    algorithm.setup(problem, termination=NoTermination(), seed=seed)
    barren = 0
    while barren < _PATIENCE // _CHILDREN and (generation := algorithm.ask()) is not None:
        selections = [region.selection(genome) for genome in generation.get("X")]
        new = sorted(set(selections) - set(scores))
        barren = 0 if new else barren + 1
        for selection, found in zip(new, score(new), strict=True):
            scores[selection] = found
            yield selection, found
        generation.set("F", np.stack([region.goals(selection, scores[selection]) for selection in selections]))
        algorithm.tell(infills=generation)
