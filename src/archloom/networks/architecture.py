"""What every family of networks has in common."""

from abc import abstractmethod

from pydantic import Field
from torch import nn

from archloom.storage import Document


class Architecture(Document):
    """A frozen description that goes to and from JSON and builds an ordinary module."""

    family: str
    size: int = Field(ge=8, le=2048)
    classes: int = Field(ge=2, le=1_000_000)

    @abstractmethod
    def build(self) -> nn.Module:
        """An untrained network from RGB in 0..1, shaped N×3×size×size, to logits."""

    @abstractmethod
    def describe(self) -> str:
        """One line for people."""

    def credits(self) -> list[dict[str, str]]:
        """The name, licence and, if known, revision of each pretrained model that the network draws on."""
        return []
