"""Graphs from files: edge lists, adjacency matrices, GraphML, and the tables that `graphs sample` writes."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from archloom.errors import ArchloomError
from archloom.tables import COMMENT, Row, read_rows, under_header
from archloom.topology.graph import MOST_NODES, Graph
from archloom.topology.text_forms import read_edges, read_matrix, without_numbered_header

_ATTRIBUTES = r" \{.*\} *$"  # as networkx writes them after an edge
_SPACED = rb"(?m)^\W*0 +1"


def read_graphs(path: Path, directed: bool | None = None) -> list[Graph]:
    """The graphs in a file.

    Unless `directed` is given, GraphML says which it is, a matrix is directed if asymmetric, and an edge list is not.
    """
    if not path.is_file():
        raise ArchloomError(f"There is no file {path}. Give an edge list, an adjacency matrix or GraphML.")
    if path.suffix.lower() in (".graphml", ".xml"):
        links = _graphml(path)
    elif path.suffix.lower() == ".npy":
        links = _array(path)
    else:
        rows = read_rows(path, f"{COMMENT}|{_ATTRIBUTES}")
        if table := under_header(rows, ["adjacency"]):
            return [_from_table(row) for row in table]
        rows = without_numbered_header(rows, is_spaced=bool(re.search(_SPACED, path.read_bytes())))
        matrix = read_matrix(rows)
        links, directed = (_links(path, *read_edges(rows)), bool(directed)) if matrix is None else (matrix, directed)
    if not 2 <= len(links) <= MOST_NODES:
        raise ArchloomError(f"{path} has {len(links)} nodes. A graph may have 2 to {MOST_NODES}.")
    adjacency = (links | links.T if directed is False else links.T) & ~np.eye(len(links), dtype=bool)
    return [Graph(adjacency, {"graph": path.stem})]


def _from_table(row: Row) -> Graph:
    try:
        adjacency = Graph.from_code(row.text("adjacency")).adjacency
    except ValueError as error:
        raise row.refusal(f"{error}. Sample the graphs again") from None
    return Graph(adjacency, {name: row.text(name) for name in ("graph", "generator", "set") if row.text(name)})


def _graphml(path: Path) -> np.ndarray:
    import networkx

    try:
        network = networkx.read_graphml(path)
    except (networkx.NetworkXError, ParseError, ValueError, LookupError) as error:
        raise ArchloomError(f"Cannot read {path} as GraphML: {error}.") from None
    edges = list(network.to_directed().edges(data="weight", default=1))
    if any(isinstance(weight, float) and not np.isfinite(weight) for *_, weight in edges):
        raise ArchloomError(f"{path} has a weight that is NaN or infinite. Write 0 where there is no edge.")
    return _links(path, list(network), [ends for *ends, weight in edges if weight != 0])


def _array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            matrix = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ArchloomError(f"Cannot read {path}: {error}") from None
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ArchloomError(f"{path} must hold a square matrix of numbers, not {matrix.dtype} of shape {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ArchloomError(f"{path} holds NaN or infinity. Write 0 where there is no edge.")
    return matrix != 0


def _links(path: Path, names: Sequence[str], edges: Sequence[Sequence[str]]) -> np.ndarray:
    """[u, v] is true for an edge from u to v."""
    if len(names) > MOST_NODES:
        raise ArchloomError(f"{path} has {len(names)} nodes. A graph may have 2 to {MOST_NODES}.")
    links, index = np.zeros((len(names), len(names)), bool), {name: at for at, name in enumerate(names)}
    for source, target in edges:
        links[index[source], index[target]] = True
    return links
