"""Networks of NAS-Bench-201 cells."""

import re
from typing import Literal, Self

from pydantic import field_validator
from torch import Tensor, nn

from archloom.networks.cells.graph import Edge, Graph, Nodes, all_edges, choice_name
from archloom.networks.cells.operations import rectified_conv
from archloom.networks.cells.skeleton import CellArchitecture, halving_stem
from archloom.nn.choice import Decisions
from archloom.nn.layers import normalise_photos, pooled_classifier

NB201_OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
BENCHMARK_SKELETON = {"size": 32, "width": 16, "depth": 5}
_NODES, _KIND = 3, "cell"


class _Downsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.main = nn.Sequential(*rectified_conv(inputs, outputs, 3, 2), *rectified_conv(outputs, outputs, 3))
        self.shortcut = nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(inputs, outputs, 1, bias=False))

    def forward(self, maps: Tensor) -> Tensor:
        return self.main(maps) + self.shortcut(maps)


class Nb201(CellArchitecture):
    family: Literal["nb201"] = "nb201"
    cell: str

    @field_validator("cell")
    @classmethod
    def _standard_form(cls, text: str) -> str:
        return _write(_parse(text))

    @property
    def nodes(self) -> Nodes:
        return _parse(self.cell)

    def build(self) -> nn.Module:
        return self._network(self.nodes, affine=True).eval()

    def supernet(self, affine: bool = False) -> nn.Module:
        return self._network(all_edges(1, _NODES, NB201_OPERATIONS), affine)

    def deciding(self, decisions: Decisions) -> Self:
        nodes = tuple(
            tuple(Edge(decisions[choice_name(_KIND, source, state)][0], source) for source in range(state))
            for state in range(1, _NODES + 1)
        )
        return self.replace(cell=_write(nodes))

    def describe(self) -> str:
        return f"{self.cell}, {self._describe_skeleton()}"

    def _network(self, nodes: Nodes, affine: bool) -> nn.Module:
        layers = [normalise_photos(), halving_stem(self.width, self.halvings)]
        for channels in (self.width, 2 * self.width, 4 * self.width):
            if channels > self.width:
                layers.append(_Downsample(channels // 2, channels))
            layers += [Graph(_KIND, nodes, 1, [_NODES], channels, 1, affine) for _ in range(self.depth)]
        return nn.Sequential(*layers, nn.BatchNorm2d(channels), nn.ReLU(), *pooled_classifier(channels, self.classes))


def _write(nodes: Nodes) -> str:
    return "+".join(f"|{'|'.join(f'{operation}~{source}' for operation, source in edges)}|" for edges in nodes)


def _parse(text: str) -> Nodes:
    text = "".join(text.split())
    nodes = tuple(
        tuple(Edge(operation, source) for source, operation in enumerate(re.findall(r"(\w+)~", group)))
        for group in text.split("+")
    )
    if [len(edges) for edges in nodes] != list(range(1, _NODES + 1)) or _write(nodes) != text:
        raise ValueError("a NAS-Bench-201 cell reads |op~0|+|op~0|op~1|+|op~0|op~1|op~2|")
    if unknown := {edge.operation for edges in nodes for edge in edges} - set(NB201_OPERATIONS):
        raise ValueError(f"there is no operation {unknown.pop()!r}; use {', '.join(NB201_OPERATIONS)}")
    return nodes
