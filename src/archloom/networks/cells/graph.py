"""The graph inside a cell. Supernets and finished networks use the same one."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from archloom.networks.cells.operations import OPERATIONS
from archloom.nn.choice import Choice, Zero, probed_sum
from archloom.nn.layers import DropsPaths


class Edge(NamedTuple):
    operation: str | tuple[str, ...]  # several make a choice
    source: int  # the cell's inputs come first, then its nodes


Nodes = tuple[tuple[Edge, ...], ...]  # for each node, the edges that it sums


def all_edges(inputs: int, nodes: int, operations: tuple[str, ...]) -> Nodes:
    return tuple(tuple(Edge(operations, source) for source in range(inputs + node)) for node in range(nodes))


def choice_name(kind: str, source: int, state: int) -> str:
    return f"{kind} {source}>{state}"


def parse_choice_name(name: str) -> tuple[str, int, int]:
    kind, source, state = name.replace(">", " ").split()
    return kind, int(source), int(state)


class Graph(DropsPaths):
    """A cell's nodes and edges. It runs only the edges that lead from an input to an output."""

    def __init__(
        self, kind: str, nodes: Nodes, inputs: int, outputs: Sequence[int], channels: int, stride: int, affine: bool
    ) -> None:
        super().__init__()

        def build(state: int, edge: Edge) -> nn.Module:
            step = stride if edge.source < inputs else 1
            if isinstance(edge.operation, str):
                return OPERATIONS[edge.operation](channels, step, affine)
            options = {name: OPERATIONS[name](channels, step, affine) for name in edge.operation}
            return Choice(choice_name(kind, edge.source, state), options)

        self.ends = [(edge.source, state) for state, edges in enumerate(nodes, inputs) for edge in edges]
        self.edges = nn.ModuleList(build(state, edge) for state, edges in enumerate(nodes, inputs) for edge in edges)
        self.outputs, self.nothing = tuple(outputs), Zero(stride)

    def forward(self, *inputs: Tensor) -> Tensor:
        states, needed = dict(enumerate(inputs)), self._needed_states()
        for state, edges in itertools.groupby(zip(self.ends, self.edges, strict=True), key=lambda each: each[0][1]):
            if state not in needed:
                continue
            parts = []
            for (source, _), edge in edges:
                probe = edge.probe if isinstance(edge, Choice) else None
                if source in states and not _is_absent(edge):
                    parts += [(output, probe) for output in self._run(edge, states[source])]
                elif probe is not None and len(probe) > 1:  # an edge that adds nothing still has an offset gradient
                    parts.append((self.nothing(inputs[0]), probe))
            if parts:
                states[state] = probed_sum(parts)
        outputs = [states[state] if state in states else self.nothing(inputs[0]) for state in self.outputs]
        return outputs[0] if len(inputs) == len(outputs) == 1 else torch.cat(outputs, 1)

    def _needed_states(self) -> set[int]:
        needed = set(self.outputs)
        for (source, state), edge in reversed(list(zip(self.ends, self.edges, strict=True))):
            if state in needed and not _is_absent(edge):
                needed.add(source)
        return needed

    def _run(self, edge: nn.Module, maps: Tensor) -> list[Tensor]:
        if isinstance(edge, Choice):
            return edge.outputs(maps)
        return [maps if isinstance(edge, nn.Identity) else self.drop(edge(maps))]


def _is_absent(edge: nn.Module) -> bool:
    active = [edge.options[index] for index in edge.active] if isinstance(edge, Choice) else [edge]
    return all(isinstance(option, Zero) for option in active)
