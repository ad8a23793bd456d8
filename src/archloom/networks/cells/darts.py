"""Networks of DARTS cells, each of which reads the two cells before it."""

from collections import Counter
from typing import Literal, Self

import torch
from pydantic import field_validator, model_validator
from torch import Tensor, nn

from archloom.networks.cells.genotype import DARTS_OPERATIONS, INPUTS, CellGenes, Genotype
from archloom.networks.cells.graph import Edge, Graph, all_edges, choice_name
from archloom.networks.cells.operations import FactorisedReduce, rectified_conv
from archloom.networks.cells.skeleton import CellArchitecture, halving_stem
from archloom.nn.choice import Decisions
from archloom.nn.layers import DropsPaths, batch_norm, conv_norm, normalise_photos, pooled_classifier

_NODES = 4
_FIXED_GROUPS, _FIXED_BRANCHES = 8, 4
_SEARCHED = CellGenes.of(all_edges(INPUTS, _NODES, DARTS_OPERATIONS))


class FixedReduction(DropsPaths):
    """GDAS's hand-made reduction cell: a convolution and a pool on each input, concatenated."""

    def __init__(self, channels: int, affine: bool) -> None:
        super().__init__()

        def convolution() -> nn.Module:
            across = nn.Conv2d(channels, channels, (1, 3), (1, 2), (0, 1), groups=_FIXED_GROUPS, bias=False)
            down = nn.Conv2d(channels, channels, (3, 1), (2, 1), (1, 0), groups=_FIXED_GROUPS, bias=False)
            mix = rectified_conv(channels, channels, 1, affine=affine)
            return nn.Sequential(nn.ReLU(), across, down, batch_norm(channels, affine), *mix)

        pools = [nn.Sequential(nn.MaxPool2d(3, 2, 1), batch_norm(channels, affine)) for _ in range(INPUTS)]
        self.branches = nn.ModuleList([convolution(), convolution(), *pools])

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat([self.drop(branch(maps)) for branch, maps in zip(self.branches, inputs * 2, strict=True)], 1)


class Cell(nn.Module):
    def __init__(self, earlier: nn.Module, later: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.earlier, self.later, self.body = earlier, later, body

    def forward(self, earlier: Tensor, later: Tensor) -> Tensor:
        return self.body(self.earlier(earlier), self.later(later))


class DartsNetwork(nn.Module):
    def __init__(self, skeleton: CellArchitecture, genotype: Genotype, affine: bool) -> None:
        super().__init__()
        width, depth = skeleton.width, skeleton.depth
        # With a large image the stem's last step is the later input, as if it had been a reduction cell.
        after_reduction = skeleton.halvings >= 2
        earlier = later = width if after_reduction else 3 * width
        self.normalise = normalise_photos()
        self.stem = halving_stem(earlier, skeleton.halvings - after_reduction).append(nn.ReLU())
        self.stem_end = nn.Sequential(*conv_norm(width, width, 3, 2), nn.ReLU()) if after_reduction else nn.Identity()
        self.cells = nn.ModuleList()
        for position in range(3 * depth + 2):
            reduces = position in (depth, 2 * depth + 1)
            width *= 1 + reduces
            genes, kind = (genotype.reduction, "reduce") if reduces else (genotype.normal, "normal")
            self.cells.append(
                Cell(
                    FactorisedReduce(earlier, width, affine)
                    if after_reduction
                    else nn.Sequential(*conv_norm(earlier, width, 1, affine=affine)),
                    nn.Sequential(*conv_norm(later, width, 1, affine=affine)),
                    Graph(kind, genes.nodes, INPUTS, genes.outputs, width, 1 + reduces, affine)
                    if genes
                    else FixedReduction(width, affine),
                )
            )
            earlier, later, after_reduction = later, width * (len(genes.outputs) if genes else _FIXED_BRANCHES), reduces
        self.auxiliary_source = f"cells.{2 * depth + 1}"
        self.head = nn.Sequential(*pooled_classifier(later, skeleton.classes))

    def forward(self, images: Tensor) -> Tensor:
        earlier = self.stem(self.normalise(images))
        later = self.stem_end(earlier)
        *inner, last = self.cells
        for cell in inner:  # both cells that read a result begin with a ReLU, so it is applied once
            earlier, later = later, cell(earlier, later).relu_()
        return self.head(last(earlier, later))


class Darts(CellArchitecture):
    family: Literal["darts"] = "darts"
    genotype: str

    @field_validator("genotype")
    @classmethod
    def _standard_form(cls, text: str) -> str:
        return str(Genotype.parse(text))

    @model_validator(mode="after")
    def _width_suits_the_groups(self) -> Self:
        if self.genes.reduction is None and 2 * self.width % _FIXED_GROUPS:
            raise ValueError(f"the fixed reduction cell needs a width that {_FIXED_GROUPS // 2} divides")
        return self

    @property
    def genes(self) -> Genotype:
        return Genotype.parse(self.genotype)

    def build(self) -> nn.Module:
        return DartsNetwork(self, self.genes, affine=True).eval()

    def supernet(self, affine: bool = False) -> nn.Module:
        return DartsNetwork(self, Genotype(_SEARCHED, self.genes.reduction and _SEARCHED), affine)

    def deciding(self, decisions: Decisions) -> Self:
        def cell(kind: str) -> CellGenes:
            def edges(state: int) -> tuple[Edge, ...]:
                labels = [decisions[choice_name(kind, source, state)] for source in range(state)]
                return tuple(Edge(label, source) for source, active in enumerate(labels) for label in active)

            return CellGenes.of(tuple(map(edges, _SEARCHED.outputs)))

        return self.replace(genotype=str(Genotype(cell("normal"), self.genes.reduction and cell("reduce"))))

    def describe(self) -> str:
        def tally(cell: CellGenes | None) -> str:
            counts = Counter(edge.operation for edges in (cell.nodes if cell else ()) for edge in edges)
            return ", ".join(f"{count} {operation}" for operation, count in counts.most_common()) or "fixed"

        cells = f"normal: {tally(self.genes.normal)}; reduction: {tally(self.genes.reduction)}"
        return f"DARTS cells ({cells}), {self._describe_skeleton()}"
