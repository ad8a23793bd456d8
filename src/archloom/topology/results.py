"""Tables of errors: the tidy one that a sweep writes, or one with a row for each graph, as the paper's authors' has."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archloom.errors import ArchloomError
from archloom.tables import Row, read_rows, refuse_respellings, under_header
from archloom.topology.graph import MOST_NODES

MEASURES = (
    "edges", "degree", "transitivity", "diameter", "radius", "global_efficiency", "local_efficiency",
    "algebraic_connectivity", "betweenness", "closeness", "width",
)  # fmt: skip
_USUAL_NODES = 64


@dataclass(frozen=True)
class Family:
    """One kind of network on many graphs. Errors are in percent."""

    name: str
    nodes: int
    graphs: list[str]
    points: np.ndarray  # C and L
    errors: list[np.ndarray]  # at the last epoch, for each graph one a seed
    early: dict[float, np.ndarray]  # by epoch, each graph's mean
    is_coarse: np.ndarray
    is_complete: np.ndarray
    measures: dict[str, np.ndarray]

    @property
    def means(self) -> np.ndarray:
        return np.array([each.mean() for each in self.errors])


def read_families(paths: Sequence[Path]) -> list[Family]:
    families: dict[str, Family] = {}
    for path in paths:
        path = path / "results.csv" if path.is_dir() else path
        rows = under_header(read_rows(path), ["clustering", "path_length"])
        if not rows:
            raise ArchloomError(f"{path} needs a header with clustering, path_length and error, and rows below it.")
        grouped, has_families = defaultdict(list), any(row.text("family") for row in rows)
        for row in rows:
            if has_families and not row.text("family"):
                raise ArchloomError(f"{path}, line {row.line} has no family. Fill it in on every row.")
            grouped[row.text("family") or path.stem].append(row)
        refuse_respellings({name: members[0] for name, members in grouped.items()})
        for name, members in grouped.items():
            name = f"{name} ({path})" if name in families else name
            families[name] = _family(name, members)
    return list(families.values())


def _family(name: str, rows: list[Row]) -> Family:
    by_graph = defaultdict(list)
    for row in rows:
        point = (row.number("clustering"), row.number("path_length"))
        if not (0 <= point[0] <= 1 and (point[1] >= 1 or point == (0, 0))):
            raise row.refusal("clustering is 0 to 1, and a path length 1 or more")
        by_graph[row.text("graph") or row.text("graph_id"), point].append(row)
    refuse_respellings({graph: members[0] for (graph, _), members in by_graph.items()})
    histories = [_history(members) for members in by_graph.values()]
    last = max(max(history) for history in histories)
    firsts = [members[0] for members in by_graph.values()]
    for row, history in zip(firsts, histories, strict=True):
        if last not in history:
            raise ArchloomError(f"{row.path}: the graph of line {row.line} has no error at the last epoch, {last:g}.")
    shared = sorted(set.intersection(*map(set, histories)) - {last})
    return Family(
        name=name,
        nodes=_nodes(rows[0]),
        graphs=[graph for graph, _ in by_graph],
        points=np.array([point for _, point in by_graph]),
        errors=[np.array(history[last]) for history in histories],
        early={epoch: np.array([np.mean(history[epoch]) for history in histories]) for epoch in shared},
        is_coarse=np.array([_is_coarse(row) for row in firsts]),
        # Separate cliques have the complete graph's C and L too.
        is_complete=np.array(
            [row.number("path_length") == 1 and row.text("connected").lower() != "false" for row in firsts]
        ),
        measures={
            measure: np.array([row.number(measure) for row in firsts])
            for measure in MEASURES
            if all(row.text(measure) for row in firsts)
        },
    )


def _nodes(row: Row) -> int:
    """The node count. A column n gives it only beside the generator's k, as n may also count runs."""
    column = "nodes" if row.text("nodes") else "n" if row.text("n") and row.text("k") else None
    if column and not 2 <= row.number(column) <= MOST_NODES:
        raise row.refusal(f"a graph has 2 to {MOST_NODES} nodes")
    return int(row.number(column)) if column else _USUAL_NODES


def _is_coarse(row: Row) -> bool:
    return row.text("set").lower() == "coarse" or bool(
        row.text("small_set_index") and row.number("small_set_index") >= 0
    )


def _history(rows: list[Row]) -> dict[float, list[float]]:
    """One graph's errors by epoch, where a table without epochs has only the last, infinity."""
    history, seen = defaultdict(list), set()
    for row in rows:
        if "error" in (row.columns or ()):
            epoch = row.number("epoch") if "epoch" in (row.columns or ()) else np.inf
            if (row.text("seed"), epoch) in seen:
                raise row.refusal("this row repeats an earlier row in the columns graph, seed and epoch")
            seen.add((row.text("seed"), epoch))
            history[epoch].append(row.number("error"))
        for column in row.columns or ():
            if (wide := re.fullmatch(r"top1_(run|epoch)(\d+)", column)) and row.text(column):
                history[np.inf if wide[1] == "run" else float(wide[2])].append(row.number(column))
    if not history:
        raise rows[0].refusal("this row has no error. It needs a column named error")
    return history
