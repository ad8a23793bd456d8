"""Recurrent cells: a fixed one, the one that is searched, and an LSTM to compare with."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.nn.choice import Choice, Zero, probed_sum
from archloom.tasks.language.naming import ACTIVATIONS, NODES, Nodes

_MODULES = dict(zip(ACTIVATIONS, (nn.Tanh, nn.ReLU, nn.Sigmoid, nn.Identity), strict=True))


class Cell(nn.Module, ABC):
    state_width: int

    @abstractmethod
    def forward(self, inputs: Tensor, state: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From steps × batch × width to outputs of that shape and the last state. `mask` is the state's dropout."""


class _GatedNodes(Cell):
    """A cell whose nodes each mix an earlier node with a function of it, by a gate. The state is the nodes' mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.state_width = width
        self.from_input, self.from_state, *nodes = (nn.Linear(width, 2 * width, bias=False) for _ in range(NODES + 2))
        self.nodes = nn.ModuleList(nodes)

    def forward(self, inputs: Tensor, state: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs = []
        for entering in self.from_input(inputs).unbind():
            gate, value = (entering + self.from_state(_masked(state, mask))).float().chunk(2, -1)
            state = torch.stack(self.later_nodes(state.lerp(value.tanh(), gate.sigmoid()), mask)).mean(0)
            outputs.append(state)
        return torch.stack(outputs), state

    @abstractmethod
    def later_nodes(self, first: Tensor, mask: Tensor | None) -> list[Tensor]: ...


class FixedCell(_GatedNodes):
    def __init__(self, width: int, nodes: Nodes) -> None:
        super().__init__(width)
        self.activations = nn.ModuleList(_MODULES[activation]() for activation, _ in nodes)
        self.sources = [source for _, source in nodes]

    def later_nodes(self, first: Tensor, mask: Tensor | None) -> list[Tensor]:
        states, read = [first], dict[int, Tensor]()
        for linear, activation, source in zip(self.nodes, self.activations, self.sources, strict=True):
            if source not in read:
                read[source] = _masked(states[source], mask)
            gate, value = linear(read[source]).float().chunk(2, -1)
            states.append(states[source].lerp(activation(value), gate.sigmoid()))
        return states[1:]


def edge_name(source: int, node: int) -> str:
    return f"{source}-{node}"


class SearchedCell(_GatedNodes):
    """A choice on each of the 36 edges. A node sums its edges, which share its matrix, and is normalised."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.edges: Any = nn.ModuleList(
            nn.ModuleList(
                Choice(edge_name(source, node), {"none": Zero(), **{name: make() for name, make in _MODULES.items()}})
                for source in range(node)
            )
            for node in range(1, NODES + 1)
        )

    def later_nodes(self, first: Tensor, mask: Tensor | None) -> list[Tensor]:
        states = [_normalised(first)]
        for linear, edges in zip(self.nodes, self.edges, strict=True):
            present = [(edge, states[source]) for source, edge in enumerate(edges) if edge.active != (0,)]
            if not present:
                states.append(torch.zeros_like(first))
                continue
            sources = torch.stack([state for _, state in present])
            gates, values = linear(_masked(sources, mask)).float().chunk(2, -1)
            activated = [edge.outputs(value)[0] for (edge, _), value in zip(present, values.unbind(), strict=True)]
            moved = sources.lerp(torch.stack(activated), gates.sigmoid())
            probes = [edge.probe for edge, _ in present]
            total = moved.sum(0) if probes[0] is None else probed_sum(list(zip(moved.unbind(), probes, strict=True)))
            states.append(_normalised(total))
        return states[1:]


class Lstm(Cell):
    """torch's LSTM as a cell. Its state has no dropout."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.state_width, self.lstm = 2 * width, nn.LSTM(width, width)

    def forward(self, inputs: Tensor, state: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        with torch.autocast(inputs.device.type, enabled=False):  # the other cells keep a float32 state too
            outputs, last = self.lstm(inputs, tuple(each.contiguous() for each in state[None].chunk(2, -1)))
        return outputs, torch.cat(last, -1)[0]


def _masked(state: Tensor, mask: Tensor | None) -> Tensor:
    return state if mask is None else state * mask


def _normalised(state: Tensor) -> Tensor:
    return F.batch_norm(state, None, None, training=True)
