"""What the two families of cell networks share: everything but the cell."""

from abc import abstractmethod
from typing import Self

from pydantic import Field
from torch import nn

from archloom.networks.architecture import Architecture
from archloom.nn.choice import Decisions
from archloom.nn.layers import conv_norm


class CellArchitecture(Architecture):
    width: int = Field(ge=4, le=512)  # channels of a node in the first of the three stages
    depth: int = Field(ge=1, le=32)  # normal cells in each stage
    halvings: int = Field(default=0, ge=0, le=8)  # how often the stem halves the image

    @abstractmethod
    def supernet(self, affine: bool = False) -> nn.Module:
        """The same skeleton with a choice on every possible edge. A search leaves the cells' norms without weights."""

    @abstractmethod
    def deciding(self, decisions: Decisions) -> Self:
        """The same skeleton with the cell that was chosen in the supernet."""

    def _describe_skeleton(self) -> str:
        return f"width {self.width}, depth {self.depth}, at {self.size} px"


def halving_stem(outputs: int, halvings: int) -> nn.Sequential:
    """3×3 convolutions that end in a norm, each with stride 2 unless `halvings` is zero."""
    layers: list[nn.Module] = []
    channels = 3
    for _ in range(halvings - 1):
        layers += [*conv_norm(channels, outputs // 2, 3, 2), nn.ReLU()]
        channels = outputs // 2
    return nn.Sequential(*layers, *conv_norm(channels, outputs, 3, 2 if halvings else 1))
