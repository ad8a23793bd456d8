"""Graphs from files: edge lists, adjacency matrices, GraphML, and the tables that `graphs sample` writes."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from archloom.errors import ArchloomError
from archloom.tables import Row, as_number, column_name, read_rows, under_header
from archloom.topology.graph import MOST_NODES, Graph

_EDGE_HEADERS = (("source", "target"), ("from", "to"), ("src", "dst"), ("pre", "post"), ("node1", "node2"), ("u", "v"))
_LARGEST_AMBIGUOUS = 3  # a square table up to this size could be an edge list too


def read_graphs(path: Path, directed: bool | None = None) -> list[Graph]:
    """GraphML says whether it is directed, a matrix is unless it is symmetric, and an edge list is not by default."""
    if not path.is_file():
        raise ArchloomError(f"There is no file {path}. Give an edge list, an adjacency matrix or GraphML.")
    if path.suffix.lower() in (".graphml", ".xml"):
        links = _graphml(path)
    elif path.suffix.lower() == ".npy":
        links = _array(path)
    else:
        rows = read_rows(path)
        if table := under_header(rows, ["adjacency"]):
            return [_from_table(row) for row in table]
        matrix = _matrix(rows)
        links, directed = (_edge_list(path, rows), bool(directed)) if matrix is None else (matrix, directed)
    if not 2 <= len(links) <= MOST_NODES:
        raise ArchloomError(f"{path} has {len(links)} nodes. A graph may have 2 to {MOST_NODES}.")
    adjacency = (links | links.T if directed is False else links.T) & ~np.eye(len(links), dtype=bool)
    return [Graph(adjacency, {"graph": path.stem})]


def _from_table(row: Row) -> Graph:
    try:
        adjacency = Graph.from_code(row.text("adjacency")).adjacency
    except ValueError as error:
        raise ArchloomError(f"{row.path}, line {row.line}: {error}. Sample the graphs again.") from None
    return Graph(adjacency, {name: row.text(name) for name in ("graph", "generator", "set") if row.text(name)})


def _graphml(path: Path) -> np.ndarray:
    import networkx

    try:
        network = networkx.read_graphml(path)
    except (networkx.NetworkXError, ParseError, ValueError, KeyError) as error:
        raise ArchloomError(f"Cannot read {path} as GraphML: {error}.") from None
    return _links(path, list(network), [edge[:2] for edge in networkx.DiGraph(network).edges])


def _array(path: Path) -> np.ndarray:
    try:
        matrix = np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ArchloomError(f"Cannot read {path}: {error}") from None
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or matrix.dtype.kind not in "biuf" or np.isnan(matrix).any():
        raise ArchloomError(f"{path} must hold a square matrix of numbers, without NaN; its shape is {matrix.shape}.")
    return matrix != 0


def _trimmed(rows: Sequence[Row]) -> list[Row]:
    """Without empty columns at either side, and without titles and notes, which have a single cell."""
    body = [row for row in rows if sum(map(bool, row.cells)) > 1]
    used = [at for row in body for at, cell in enumerate(row.cells) if cell]
    return [Row(row.path, row.line, row.cells[min(used) : max(used) + 1]) for row in body]


def _matrix(rows: Sequence[Row]) -> np.ndarray | None:
    """With or without names along the top and down the side. None if the table is not a matrix."""
    rows = _trimmed(rows)
    width = max((len(row.cells) for row in rows), default=0)
    if not rows or (width <= _LARGEST_AMBIGUOUS and (len(rows) != width or _has_edge_header(rows))):
        return None
    names = rows[0].cells[-(len(rows) - 1) :]
    down_the_side = [row.cells[0] for row in rows[1:]]
    is_number = [as_number(cell) is not None for cell in rows[0].cells]
    top = width + 1 == len(rows) or (width == len(rows) and not all(is_number)) or len(rows[0].cells) < width
    side = width == len(rows) - top + 1
    if side and top and names != down_the_side:
        if set(names) == set(down_the_side):
            raise ArchloomError(f"The rows and columns of {rows[0].path} are in different orders. Sort both alike.")
        return None
    if width - side != len(rows) - top or _has_edge_header(rows):
        return None
    cells = [[row.number(at) if row.text(at) else 0 for at in range(side, width)] for row in rows[top:]]
    if width <= _LARGEST_AMBIGUOUS and not (set(np.ravel(cells)) <= {0, 1} and not np.trace(cells)):
        raise ArchloomError(
            f"{rows[0].path} could be a matrix or a list of edges. Give a list the header source,target."
        )
    return np.array(cells) != 0


def _has_edge_header(rows: Sequence[Row]) -> bool:
    return any(set(header) <= set(map(column_name, row.cells)) for header in _EDGE_HEADERS for row in rows[:5])


def _edge_list(path: Path, rows: Sequence[Row]) -> np.ndarray:
    ends: tuple[str, str] | tuple[int, int]
    for ends in _EDGE_HEADERS:
        if (body := under_header(rows, ends)) is not None:
            weight: str | int = "weight"
            break
    else:
        body, ends, weight = _trimmed(rows), (0, 1), 2
        if body and any(len(row.cells) > _LARGEST_AMBIGUOUS for row in body):
            raise ArchloomError(
                f"{path} is not a square matrix. If it lists edges, name the columns source and target."
            )
        first, rest = (
            {cell for row in body[:1] for cell in row.cells[:2]},
            {c for row in body[1:] for c in row.cells[:2]},
        )
        if rest and not first & rest and any(as_number(cell) is None for cell in first):
            raise ArchloomError(f"{path}: line {body[0].line} may be a header. Start with the header source,target.")
    edges = []
    for row in body:
        pair = [unicodedata.normalize("NFC", row.text(end)) for end in ends]
        if not all(pair):
            raise ArchloomError(f"{path}, line {row.line}: an edge needs two nodes.")
        edges.append((pair, not row.text(weight) or row.text(weight) == "{}" or row.number(weight) != 0))
    names = sorted({name for pair, _ in edges for name in pair}, key=lambda name: (as_number(name) or 0, name))
    return _links(path, names, [pair for pair, present in edges if present])


def _links(path: Path, names: Sequence[str], edges: Sequence[Sequence[str]]) -> np.ndarray:
    """[u, v] is true for an edge from u to v."""
    if len(names) > MOST_NODES:
        raise ArchloomError(f"{path} has {len(names)} nodes. A graph may have 2 to {MOST_NODES}.")
    links, index = np.zeros((len(names), len(names)), bool), {name: at for at, name in enumerate(names)}
    for source, target in edges:
        links[index[source], index[target]] = True
    return links
