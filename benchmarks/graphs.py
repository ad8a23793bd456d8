"""Generating and measuring WS-flex graphs against networkx, and the paper's whole sweep."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import networkx
import numpy as np

from archloom.topology.generators import lattice_edges
from archloom.topology.kernels import ws_flex_grid
from archloom.topology.plane import cover
from benchmarks.comparison import ratio, show, sides

_NODES, _PAPER_SEEDS, _ROUNDS = 64, 30, 5
_DEGREES, _REWIRES = np.linspace(8**0.5, 62**0.5, 6) ** 2, np.linspace(0, 1, 6) ** 2
_OUR_SEEDS = 300  # for each graph of the peer's, so that a round is long enough to time


def reference_ws_flex(nodes: int, degree: float, rewire: float, seed: int) -> networkx.Graph:
    """The paper's generator on networkx and Python's random numbers, which gives the paper's own graphs."""
    rng, (least, extra) = random.Random(seed), divmod(round(degree * nodes / 2), nodes)
    owned = [(u, (u + step) % nodes) for u in range(nodes) for step in range(1, least + (u < extra) + 1)]
    for _ in range(100):
        network = networkx.Graph(owned)
        for u, v in owned:
            if rng.random() < rewire:
                w, hopeless = rng.choice(range(nodes)), False
                while not hopeless and (w == u or network.has_edge(u, w)):
                    w, hopeless = rng.choice(range(nodes)), network.degree(u) == nodes - 1
                if not hopeless:
                    network.remove_edge(u, v)
                    network.add_edge(u, w)
        if networkx.is_connected(network):
            return network
    raise ValueError("no connected graph was found")


@contextmanager
def peer() -> Iterator[Callable[[], None]]:
    def work() -> None:
        for degree in _DEGREES:
            for rewire in _REWIRES:
                network = reference_ws_flex(_NODES, degree, rewire, seed=0)
                networkx.average_clustering(network)
                networkx.average_shortest_path_length(network)

    yield work


@contextmanager
def ours() -> Iterator[Callable[[], None]]:
    def work() -> None:
        for degree in _DEGREES:
            ws_flex_grid(_NODES, lattice_edges("ws-flex", _NODES, degree), _REWIRES, _OUR_SEEDS)

    yield work


@contextmanager
def whole_sweep() -> Iterator[Callable[[], dict[str, float]]]:
    seeds = iter([1, _PAPER_SEEDS])  # the first call only warms up

    def work() -> dict[str, float]:
        candidates = cover("ws-flex", _NODES, next(seeds))
        fine, coarse = candidates.binned()
        return {"candidates": candidates.points.size // 2, "fine": len(fine), "coarse": len(coarse)}

    yield work


def run(data: Path | None, only: str) -> dict[str, Any]:
    results: dict[str, Any] = {}
    if only in "networkx":
        with sides() as opened:
            timed = opened.compare({"networkx": peer, "ours": ours}, _ROUNDS)
        timed["ours"]["seconds"] = [each / _OUR_SEEDS for each in timed["ours"]["seconds"]]
        each = {
            side: 1e6 * np.median(times["seconds"]) / (len(_DEGREES) * len(_REWIRES)) for side, times in timed.items()
        }
        speed_up = ratio(timed["networkx"], timed["ours"])
        print(f"A graph with C and L: networkx {each['networkx']:.0f} µs, ours {each['ours']:.1f} µs; {show(speed_up)}")
        results |= {"ratios": {"ws-flex": speed_up["median"]}, "sides": timed}
    if only in "whole":
        with sides() as opened:
            results["whole"] = whole = opened.compare({"ours": whole_sweep}, 1)["ours"]
        sets = f"{whole['fine']} fine and {whole['coarse']} coarse graphs"
        print(f"{whole['candidates']:,} candidates to {sets}: {whole['seconds'][0]:.1f} s, {whole['peak_mb']:.0f} MB")
    return results
