"""The plane of clustering and path length: covering it with graphs, and picking a few."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from archloom.cores import usable_cores
from archloom.errors import ArchloomError
from archloom.topology.generators import check_family, generate, lattice_edges
from archloom.topology.graph import Graph
from archloom.topology.kernels import ws_flex_grid
from archloom.topology.measures import position

_FINE = 9  # fine cells along a coarse one
_SLIVER = 0.75  # above this clustering the reachable region is too thin to meet the centres of coarse cells
_REWIRES = np.linspace(0, 1, 300) ** 2
_FARTHEST = 0.05  # from a requested point, in sides of the plane


@dataclass(frozen=True)
class Grid:
    """The cells of the plane: the paper's for 16 and for 64 nodes, continued to other counts."""

    nodes: int

    @property
    def bins(self) -> int:
        return round(6 + 1.5 * math.log2(self.nodes))

    @property
    def longest_path(self) -> float:
        return (math.sqrt(self.nodes) + 1) / 2

    def scaled(self, points: np.ndarray) -> np.ndarray:
        """(C, L) to the unit square."""
        return (points - np.array([0, 1])) / np.array([1, self.longest_path - 1])

    def cells(self, points: np.ndarray) -> np.ndarray:
        """Each point's coarse cell. As in the paper, a cell includes its upper edge in C and its lower edge in L."""
        scaled = self.scaled(points) * self.bins
        return np.stack([np.ceil(scaled[:, 0]).clip(1) - 1, np.floor(scaled[:, 1])], 1).astype(int)

    def centres(self, cells: np.ndarray) -> np.ndarray:
        return (cells + 0.5) / self.bins * np.array([1, self.longest_path - 1]) + np.array([0, 1])


@dataclass(frozen=True)
class Candidates:
    """A generator's graphs over a grid of its arguments. Only their positions are kept."""

    generator: str
    nodes: int
    degrees: np.ndarray
    rewires: np.ndarray
    points: np.ndarray  # degrees × rewires × seeds × (C, L); NaN where no graph was connected

    def graph(self, index: int) -> Graph:
        degree, rewire, seed = np.unravel_index(index, self.points.shape[:3])
        return generate(self.generator, self.nodes, float(self.degrees[degree]), float(self.rewires[rewire]), int(seed))

    def nearest(self, clustering: float, path_length: float) -> Graph:
        grid, points = Grid(self.nodes), self.points.reshape(-1, 2)
        distances = np.hypot(*(grid.scaled(points) - grid.scaled(np.array([clustering, path_length]))).T)
        if not np.nanmin(distances) <= _FARTHEST:
            found = points[np.nan_to_num(distances, nan=np.inf).argmin()]
            raise ArchloomError(
                f"No {self.generator} graph of {self.nodes} nodes comes near clustering {clustering:g} and path "
                f"length {path_length:g}. The nearest has {found[0]:.3f} and {found[1]:.3f}."
            )
        return self.graph(int(np.nanargmin(distances)))

    def binned(self, seed: int = 0) -> tuple[list[int], list[int]]:
        """A random candidate from each fine cell; and of those, the ones that stand for the coarse cells."""
        grid, points = Grid(self.nodes), self.points.reshape(-1, 2)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(np.isfinite(points[:, 1])))
        cells = (grid.scaled(points[order]) * grid.bins * _FINE).astype(np.int32)
        firsts = np.unique(cells[:, 0] << 16 | cells[:, 1], return_index=True)[1]
        fine = {(int(c), int(l)): int(index) for (c, l), index in zip(cells[firsts], order[firsts], strict=True)}  # noqa: E741
        coarse = []
        for across, up in sorted({(c // _FINE, length // _FINE) for c, length in fine}):
            if self.generator != "ws-flex":  # the others lie along curves, which miss most centres
                reach = (_FINE // 2, _FINE // 2)
            else:
                reach = (1, 3) if (across * _FINE + _FINE // 2 + 1) / (grid.bins * _FINE) > _SLIVER else (0, 0)
            steps = [(0, 0), *((x, y) for x in range(-reach[0], reach[0] + 1) for y in range(-reach[1], reach[1] + 1))]
            near = [(across * _FINE + _FINE // 2 + x, up * _FINE + _FINE // 2 + y) for x, y in steps]
            coarse += [fine[cell] for cell in near if cell in fine][:1]
        return list(fine.values()), coarse or list(fine.values())  # very small graphs miss every centre


def cover(generator: str, nodes: int, seeds: int, update: Callable[[float], None] = lambda _: None) -> Candidates:
    """Candidates over all of a generator's range. For WS-flex, 64 nodes and 30 seeds give the paper's 2.7 million."""
    check_family(generator, nodes)
    if seeds < 1:
        raise ArchloomError("Give at least one seed.")
    low, high = max(2.0, math.sqrt(nodes)), max(2, nodes - 2)
    if generator == "ws-flex":
        degrees = np.linspace(math.sqrt(low), math.sqrt(high), 300 if nodes >= 32 else 200) ** 2
    elif generator in ("er", "harary"):
        degrees = np.linspace(low, nodes - 1, 300)
    else:
        degrees = np.arange(2 * (low // 2), high + 1, 2.0)[: 1 if generator == "complete" else None]
    degrees, rewires = degrees.clip(2, nodes), _REWIRES if generator.startswith("ws") else np.zeros(1)
    seeds = 1 if generator in ("harary", "ring", "complete") else seeds

    def positions(degree: float) -> np.ndarray:
        if generator.startswith("ws"):
            return ws_flex_grid(nodes, lattice_edges(generator, nodes, degree), rewires, seeds)
        return np.array([[position(generate(generator, nodes, degree, 0, seed)) for seed in range(seeds)]])

    points = np.empty((len(degrees), len(rewires), seeds, 2))
    # Only the Watts-Strogatz kernel releases the GIL for long.
    with ThreadPoolExecutor(usable_cores() if generator.startswith("ws") else 1) as threads:
        for index, found in enumerate(threads.map(positions, degrees)):
            points[index] = found
            update((index + 1) / len(degrees))
    return Candidates(generator, nodes, degrees, rewires, points)
