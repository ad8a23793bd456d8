"""The relational family: one of the paper's networks, a graph, and the widths of its stages."""

import functools
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from torch import nn

from archloom.errors import ArchloomError
from archloom.networks.architecture import Architecture
from archloom.networks.relational.builder import Builder
from archloom.networks.relational.layouts import LAYOUTS, Widths
from archloom.nn.layers import normalise_photos
from archloom.progress import count
from archloom.topology.graph import Graph
from archloom.topology.measures import position


class Relational(Architecture):
    family: Literal["relational"] = "relational"
    space: Literal["cnn", "mlp", "resnet34", "resnet34-sep", "resnet50", "efficientnet-b0"]
    graph: str  # see `Graph.code`
    scale: float = Field(default=1, ge=1 / 64, le=8)  # of the paper's widths: stem, head, and the stages by default
    widths: tuple[Annotated[int, Field(ge=1, le=32768)], ...] = ()
    gather_below: float = 0  # a linear layer is gathered if that leaves less than this share of its weights

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        Graph.from_code(self.graph)
        if len(self.stages) != len(self._base):
            raise ValueError(f"{self.space} has {len(self._base)} widths, not {len(self.stages)}")
        return self

    @property
    def _base(self) -> tuple[int, ...]:
        return tuple(max(2, round(width * self.scale)) for width in LAYOUTS[self.space].base)

    @property
    def stages(self) -> tuple[int, ...]:
        return self.widths or self._base

    @property
    def narrowest(self) -> int:
        return min(self.stages) // LAYOUTS[self.space].squeeze

    def holds_its_graph(self) -> bool:
        """Whether every node gets a channel in every stage."""
        graph = Graph.from_code(self.graph)
        return graph.is_complete or self.narrowest >= graph.nodes

    def requiring_its_graph(self) -> Self:
        if not self.holds_its_graph():
            nodes = Graph.from_code(self.graph).nodes
            raise ArchloomError(f"A stage has {self.narrowest} channels, too few for {nodes} nodes. Raise the width.")
        return self

    def _layers(self, counting_only: bool) -> tuple[list[nn.Module], int]:
        layout = LAYOUTS[self.space]
        builder = Builder(Graph.from_code(self.graph), self.size, self.gather_below, counting_only)
        widths = Widths(self.stages, self._base, max(4, round(layout.stem * self.scale)), self.scale)
        return list(layout.layers(builder, widths, self.classes)), builder.masked_macs

    def build(self) -> nn.Module:
        return nn.Sequential(normalise_photos(), *self._layers(counting_only=False)[0]).eval()

    def masked_macs(self) -> int:
        """The paper's count of MACs, in which a masked weight is free. The network really executes more."""
        return self._layers(counting_only=True)[1]

    def describe(self) -> str:
        graph = Graph.from_code(self.graph)
        kind = (
            "the complete graph" if graph.is_complete else "a graph with C {:.2f} and L {:.2f}".format(*position(graph))
        )
        widths = "/".join(map(str, self.stages))
        return f"{self.space} on {kind}, widths {widths}, at {self.size} px ({count(self.masked_macs())} masked MACs)"

    def matched(self) -> Self:
        """A copy whose widths bring its masked MACs to those of the dense network, by the paper's procedure."""
        target = self.replace(graph=Graph.complete(2).code, widths=()).masked_macs()
        excess = functools.cache(lambda widths: self.replace(widths=widths).masked_macs() - target)

        def rescaled(widths: tuple[int, ...], first: int) -> tuple[int, ...]:
            return tuple(max(1, round(first * width / widths[0])) for width in widths)

        widths = self._base
        for _ in range(LAYOUTS[self.space].matching_rounds):
            widths = rescaled(widths, round(widths[0] * round((target / (target + excess(widths))) ** 0.5, 2)))
        step = -1 if excess(widths) > 0 else 1
        while excess(widths) * step < 0 and widths[0] + step:
            widths = rescaled(widths, widths[0] + step)
        if excess(widths) < 0:
            widths = rescaled(widths, widths[0] + 1)
        for stage in range(1, len(widths)):
            step = -1 if excess(widths) > 0 else 1
            for _ in range(round(widths[stage] / widths[0])):
                changed = (*widths[:stage], max(1, widths[stage] + step), *widths[stage + 1 :])
                if excess(changed) * step > 0:
                    break
                widths = changed
        return self.replace(widths=widths)
