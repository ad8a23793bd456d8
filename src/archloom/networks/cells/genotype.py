"""The standard text form of a pair of DARTS cells."""

import ast
from dataclasses import dataclass
from typing import Any

from archloom.networks.cells.graph import Edge, Nodes

DARTS_OPERATIONS = (
    "none", "skip_connect", "max_pool_3x3", "avg_pool_3x3",
    "sep_conv_3x3", "sep_conv_5x5", "dil_conv_3x3", "dil_conv_5x5",
)  # fmt: skip
INPUTS = EDGES_PER_NODE = 2
_FIELDS = ("normal", "normal_concat", "reduce", "reduce_concat")
_MOST_NODES = 16


@dataclass(frozen=True)
class CellGenes:
    nodes: Nodes
    outputs: tuple[int, ...]  # the states that are concatenated

    @classmethod
    def of(cls, nodes: Nodes) -> CellGenes:
        return cls(nodes, tuple(range(INPUTS, INPUTS + len(nodes))))


@dataclass(frozen=True)
class Genotype:
    normal: CellGenes
    reduction: CellGenes | None  # None: the fixed reduction cell, written as an empty `reduce`

    def __str__(self) -> str:
        values: list[list[Any]] = []
        for cell in (self.normal, self.reduction or CellGenes((), ())):
            values += [[tuple(edge) for edges in cell.nodes for edge in edges], list(cell.outputs)]
        return f"Genotype({', '.join(f'{field}={value}' for field, value in zip(_FIELDS, values, strict=True))})"

    @classmethod
    def parse(cls, text: str) -> Genotype:
        """Reads the Python expression without running it. Raises ValueError."""
        try:
            call = ast.parse(text.strip(), mode="eval").body
            assert isinstance(call, ast.Call)
            given = dict(zip(_FIELDS, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
            normal, normal_outputs, reduction, reduction_outputs = (_literal(given[field]) for field in _FIELDS)
            return cls(_cell(normal, normal_outputs), _cell(reduction, reduction_outputs) if reduction else None)
        except SyntaxError, AssertionError, KeyError, TypeError, RecursionError:
            raise ValueError(
                "a genotype reads Genotype(normal=[('sep_conv_3x3', 0), ...], normal_concat=[2, 3, 4, 5], "
                "reduce=[...], reduce_concat=[2, 3, 4, 5])"
            ) from None


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "range":
        return range(*map(_literal, node.args))[: _MOST_NODES + 1]
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise TypeError from None


def _cell(pairs: Any, outputs: Any) -> CellGenes:
    edges = [Edge(*pair) for pair in pairs]
    if len(edges) % EDGES_PER_NODE or not 0 < len(edges) <= EDGES_PER_NODE * _MOST_NODES:
        raise ValueError(f"a cell has two edges for each of 1 to {_MOST_NODES} nodes, not {len(edges)} edges")
    nodes = tuple(tuple(edges[first : first + EDGES_PER_NODE]) for first in range(0, len(edges), EDGES_PER_NODE))
    for position, edge in enumerate(edges):
        state = INPUTS + position // EDGES_PER_NODE
        if edge.operation not in DARTS_OPERATIONS:
            raise ValueError(f"there is no operation {edge.operation!r}; use {', '.join(DARTS_OPERATIONS)}")
        if type(edge.source) is not int or not 0 <= edge.source < state:
            raise ValueError(f"state {state} can read states 0 to {state - 1}, not {edge.source!r}")
    states = CellGenes.of(nodes).outputs
    if not outputs or len(set(outputs)) < len(outputs) or not set(outputs) <= set(states):
        raise ValueError(f"a cell concatenates some of its states {list(states)}, not {list(outputs)}")
    return CellGenes(nodes, tuple(map(int, outputs)))
