"""The study of relational graphs, in Python: `archloom.graphs.sample`, `measure`, `sweep` and `analyse`."""

from __future__ import annotations  # or `inspect.signature` would need the names that are not imported yet

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archloom.clock import Clock
from archloom.errors import ArchloomError
from archloom.progress import progress_bar
from archloom.records.folder import RunFolder
from archloom.storage import digest
from archloom.targets.budget import Budget
from archloom.topology.files import read_graphs
from archloom.topology.generators import generate
from archloom.topology.graph import Graph
from archloom.topology.measures import further_measures, summary
from archloom.topology.plane import cover

if TYPE_CHECKING:
    from archloom.data.sources import Data
    from archloom.topology.analysis import Analysis

PathLike = str | os.PathLike[str]
Graphs = Graph | PathLike | Sequence[Graph | PathLike]

_PAPER_SEEDS, _QUICK_SEEDS = 30, 3


def sample(
    generator: str = "ws-flex",
    nodes: int = 64,
    *,
    set: str = "coarse",
    degree: float | None = None,
    rewire: float | None = None,
    clustering: float | None = None,
    path_length: float | None = None,
    seed: int = 0,
    seeds: int | None = None,
) -> list[Graph]:
    """One graph of a `degree`; one near a `clustering` and `path_length`; or else a `set` that covers that plane.

    The set is "coarse" or "fine", and is picked from `seeds` graphs for each degree and rewiring probability.
    """
    if (clustering is None) != (path_length is None) or (degree is not None and clustering is not None):
        raise ArchloomError("Give a degree, or a clustering together with a path length, or neither.")
    if set not in ("coarse", "fine") or seed < 0 or (rewire is not None and degree is None):
        raise ArchloomError(
            "The set is coarse or fine, the seed is 0 or more, and a rewiring probability needs a degree."
        )
    if rewire and not generator.startswith("ws"):
        raise ArchloomError(f"Only ws and ws-flex rewire, not {generator}.")
    if degree is not None or generator == "complete":
        return _numbered([generate(generator, nodes, degree or 0, rewire or 0, seed)])
    usual = _PAPER_SEEDS if clustering is None else _QUICK_SEEDS
    with progress_bar("Covering the plane") as update:
        candidates = cover(generator, nodes, usual if seeds is None else seeds, update)
    if clustering is not None and path_length is not None:
        return _numbered([candidates.nearest(clustering, path_length)])
    fine, coarse = candidates.binned(seed)
    graphs = [(candidates.graph(index), index in coarse) for index in (fine if set == "fine" else coarse)]
    return _numbered([_noting(graph, set="coarse" if is_coarse else "fine") for graph, is_coarse in graphs])


def table(graphs: Sequence[Graph]) -> list[dict[str, Any]]:
    """The rows that `archloom graphs sample` prints."""
    return [{**graph.origin, **summary(graph), "adjacency": graph.code} for graph in graphs]


def measure(graphs: Graphs, directed: bool | None = None) -> list[dict[str, Any]]:
    """A row of measures for each graph, or each graph in a file."""
    return [
        {"graph": each.origin["graph"], **summary(each), **further_measures(each)} for each in _read(graphs, directed)
    ]


def sweep(
    data: Data,
    *,
    out: PathLike,
    graphs: Graphs | None = None,
    directed: bool | None = None,
    space: str | None = None,
    width: float | None = None,
    size: int | None = None,
    epochs: int | None = None,
    time: str | timedelta | None = None,
    seeds: int | None = None,
    device: str | None = None,
    ray: str | None = None,
    labels: str | None = None,
    group: str | None = None,
    split: str | None = None,
    ignore: str | Sequence[str] | None = None,
    training: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Train a network on each graph and on the complete one, and return the rows of `out`/results.csv.

    By default: the MLP, a coarse set of WS-flex graphs, one seed, and the epochs that ten minutes allow.
    """
    clock = Clock()
    from archloom.arguments import make_sweep_request
    from archloom.data.sources import refuse_missing

    refuse_missing(data)
    options = {"space": space, "width": width, "size": size, "epochs": epochs, "seeds": seeds, "device": device}
    layout = {"labels": labels, "group": group, "split": split, "ignore": ignore}
    request = make_sweep_request(Budget(time=time), {**options, **layout, "ray": ray, "training": training})
    given = None if graphs is None else _read(graphs, directed)
    from archloom.networks.relational.layouts import LAYOUTS
    from archloom.run.driver import as_a_command, carry_out, is_under_torchrun
    from archloom.run.run import Run
    from archloom.tasks.study import GraphStudy

    if is_under_torchrun():
        raise ArchloomError(
            "A sweep uses all local GPUs by itself, or a cluster with --ray. Start it without torchrun."
        )
    nodes = min(LAYOUTS[request.space].nodes, max(4, int(LAYOUTS[request.space].narrowest * request.width)))
    chosen = given or sample(nodes=nodes, seeds=_QUICK_SEEDS)
    if given is not None and not given:
        raise ArchloomError("There is no graph in what was given for graphs.")
    if not any(graph.is_complete for graph in chosen):
        chosen.insert(0, _noting(Graph.complete(chosen[0].nodes), graph="complete"))
    request = request.replace(graphs=digest(" ".join(graph.code for graph in chosen).encode()))
    with as_a_command():
        return carry_out(Run.open(request, RunFolder(Path(out)), clock), partial(GraphStudy, data, chosen, request))


def analyse(tables: PathLike | Sequence[PathLike], out: PathLike | None = None) -> Analysis:
    """Sweet spots, fits, correlations and seed noise. With `out`, the figures are written to that folder."""
    from archloom.topology import analysis, results

    families = results.read_families(
        [Path(each) for each in ([tables] if isinstance(tables, str | os.PathLike) else tables)]
    )
    found = analysis.analyse(families)
    if out is not None:
        from archloom.reports.graph_figures import write_figures

        write_figures(families, found, Path(out))
    return found


def _read(graphs: Graphs, directed: bool | None) -> list[Graph]:
    sources = [graphs] if isinstance(graphs, Graph | str | os.PathLike) else graphs
    return _numbered(
        [g for each in sources for g in ([each] if isinstance(each, Graph) else read_graphs(Path(each), directed))]
    )


def _noting(graph: Graph, /, **notes: object) -> Graph:
    """The graph with these entries in its origin, where they come first."""
    return replace(graph, origin=notes | graph.origin | notes)


def _numbered(graphs: list[Graph]) -> list[Graph]:
    """The graphs, each with a name of its own."""
    names = [graph.origin.get("graph", str(number)) for number, graph in enumerate(graphs)]
    uses = Counter(names)
    names = [name if uses[name] == 1 else f"{name} ({number + 1})" for number, name in enumerate(names)]
    return [_noting(graph, graph=name) for graph, name in zip(graphs, names, strict=True)]
