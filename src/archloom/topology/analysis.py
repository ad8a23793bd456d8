"""The paper's analysis of errors over the plane of clustering and path length, with the seed noise beside it."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.stats import ttest_ind

from archloom.storage import Document, Value
from archloom.topology.plane import Grid
from archloom.topology.results import Family

_SIGNIFICANCE = 0.05
_FEWEST_FITTED = 5
# Each of the two is fitted within a band of the other.
_BANDS = {"path_length": (0, 0.4, 0.6), "clustering": (1, 2.0, 2.5)}


class Rectangle(Value):
    clustering: tuple[float, float]
    path_length: tuple[float, float]

    def holds(self, points: np.ndarray) -> np.ndarray:
        low, high = np.transpose([self.clustering, self.path_length])
        return ((points >= low) & (points <= high)).all(1)


class Fit(Value):
    """Error as a quadratic in one measure."""

    coefficients: tuple[float, float, float]  # the highest power first
    minimum: float | None  # None unless it is a U whose lowest point lies within the data
    r_squared: float
    graphs: int


class FamilyAnalysis(Value):
    """Errors and gains are in points. What the table cannot tell, as seed noise from one seed, is None."""

    graphs: int
    best_graph: str
    best_error: float
    complete_error: float | None
    sweet_spot: Rectangle | None
    seed_deviation: float | None
    spread_between_graphs: float | None  # with the seed noise taken out
    gain_of_the_best: float | None  # over the complete graph; flattered by the choice
    held_out_gain: float | None  # of the graph that is best on the other seeds
    mean_gain: float | None
    gain_in_the_sweet_spot: float | None
    fits: dict[str, Fit]
    epoch_correlations: dict[float, float]  # of the errors after so many epochs with the final ones
    coarse_correlation: float | None  # of the coarse set's errors with the means of their cells


class Analysis(Document):
    families: dict[str, FamilyAnalysis]
    common_sweet_spot: Rectangle | None
    family_correlations: dict[str, float]


def analyse(families: Sequence[Family]) -> Analysis:
    analysed = {family.name: _analyse_family(family) for family in families}
    pairs = {f"{a.name} and {b.name}": _between(a, b) for a, b in itertools.combinations(families, 2)}
    return Analysis(
        families=analysed,
        common_sweet_spot=_intersection([each.sweet_spot for each in analysed.values()]),
        family_correlations={pair: value for pair, value in pairs.items() if value is not None},
    )


def is_pooled(family: Family) -> bool:
    """Whether the graphs outnumber the cells of the plane. The cells are then compared in their place."""
    return len(family.points) > Grid(family.nodes).bins ** 2


def pooled(family: Family) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """The occupied cells, all the runs in each, and the cell of every graph."""
    cells, of_graph = np.unique(Grid(family.nodes).cells(family.points), axis=0, return_inverse=True)
    runs = [
        np.concatenate([family.errors[at] for at in np.flatnonzero(of_graph == cell)]) for cell in range(len(cells))
    ]
    return cells, runs, of_graph


def fitted_values(family: Family, measure: str) -> tuple[np.ndarray, np.ndarray]:
    """The measure and the mean error of the graphs that a fit uses."""
    if measure not in _BANDS:
        return family.measures[measure], family.means
    other, low, high = _BANDS[measure]
    inside = (family.points[:, other] >= low) & (family.points[:, other] <= high)
    return family.points[inside, 1 - other], family.means[inside]


def _analyse_family(family: Family) -> FamilyAnalysis:
    means, sparse, spot = family.means, ~family.is_complete, _sweet_spot(family)
    complete = None if sparse.all() else float(means[~sparse].mean())
    repeated = [each for each in family.errors if len(each) > 1]
    variance = float(np.mean([each.var(ddof=1) for each in repeated])) if repeated else None
    spread = None
    if variance is not None and sparse.sum() > 1:
        spread = max(0, means[sparse].var(ddof=1) - variance / np.mean([len(each) for each in family.errors])) ** 0.5

    def gain(errors: np.ndarray) -> float | None:
        return None if complete is None or not errors.size else complete - float(errors.mean())

    fits = {measure: _fit(*fitted_values(family, measure)) for measure in (*_BANDS, *family.measures)}
    correlations = {epoch: _correlation(errors, means) for epoch, errors in family.early.items()}
    coarse = family.is_coarse
    return FamilyAnalysis(
        graphs=len(means),
        best_graph=family.graphs[means.argmin()],
        best_error=means.min(),
        complete_error=complete,
        sweet_spot=spot,
        seed_deviation=None if variance is None else variance**0.5,
        spread_between_graphs=spread,
        gain_of_the_best=gain(np.sort(means[sparse])[:1]),
        held_out_gain=gain(_held_out_errors([each for each, keep in zip(family.errors, sparse, strict=True) if keep])),
        mean_gain=gain(means[sparse]),
        gain_in_the_sweet_spot=gain(means[spot.holds(family.points)]) if spot else None,
        fits={measure: fit for measure, fit in fits.items() if fit},
        epoch_correlations={epoch: value for epoch, value in correlations.items() if value is not None},
        coarse_correlation=_correlation(means[coarse], _representative(family)[coarse]) if is_pooled(family) else None,
    )


def _sweet_spot(family: Family) -> Rectangle | None:
    """The rectangle around every graph, or cell, that a one-sided t-test does not find worse than the best."""
    points, runs = family.points, family.errors
    if is_pooled(family):
        cells, runs, _ = pooled(family)
        points = Grid(family.nodes).centres(cells)
    best = min(runs, key=np.mean)
    if len(best) < 2:
        return None
    kept = points[[not ttest_ind(each, best, alternative="greater").pvalue < _SIGNIFICANCE for each in runs]]
    clustering, path_length = zip(kept.min(0), kept.max(0), strict=True)
    return Rectangle(clustering=clustering, path_length=path_length)


def _intersection(spots: Sequence[Rectangle | None]) -> Rectangle | None:
    sides = np.array([[spot.clustering, spot.path_length] for spot in spots if spot])
    if len(sides) < 2 or (sides[..., 0].max(0) > sides[..., 1].min(0)).any():
        return None
    clustering, path_length = zip(sides[..., 0].max(0), sides[..., 1].min(0), strict=True)
    return Rectangle(clustering=clustering, path_length=path_length)


def _held_out_errors(errors: list[np.ndarray]) -> np.ndarray:
    """For each seed, its error on the graph that is best on the other seeds."""
    seeds = max(map(len, errors), default=0)
    if seeds < 2:
        return np.empty(0)
    table = np.array([each for each in errors if len(each) == seeds])
    return table[(table.sum(1, keepdims=True) - table).argmin(0), np.arange(seeds)]


def _fit(values: np.ndarray, errors: np.ndarray) -> Fit | None:
    if len(np.unique(values)) < _FEWEST_FITTED or not errors.var():
        return None
    a, b, c = np.polyfit(values, errors, 2)
    return Fit(
        coefficients=(a, b, c),
        minimum=-b / (2 * a) if a > 0 and values.min() <= -b / (2 * a) <= values.max() else None,
        r_squared=1 - (errors - np.polyval((a, b, c), values)).var() / errors.var(),
        graphs=len(values),
    )


def _representative(family: Family) -> np.ndarray:
    """For each graph, its cell's mean error if the family is pooled, and else its own."""
    if not is_pooled(family):
        return family.means
    _, runs, of_graph = pooled(family)
    return np.array([each.mean() for each in runs])[of_graph]


def _between(first: Family, second: Family) -> float | None:
    """The correlation of two families' errors over the graphs that both have, which are matched by position."""
    a, b = (dict(zip(map(tuple, each.points.round(6)), _representative(each), strict=True)) for each in (first, second))
    shared = [point for point in a if point in b]
    return _correlation(np.array([a[point] for point in shared]), np.array([b[point] for point in shared]))


def _correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if len(first) > 2 and first.var() and second.var() else None
