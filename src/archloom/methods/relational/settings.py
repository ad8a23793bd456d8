"""The [relational] table of a settings file."""

from pathlib import Path
from typing import Any

from pydantic import Field

from archloom.run.request import MethodSettings
from archloom.storage import digest

RELATIONAL_SPACES = ("cnn", "mlp", "resnet34", "resnet34-sep", "resnet50", "efficientnet-b0")


class RelationalSettings(MethodSettings):
    """None stands for a value that follows the images, the limits and the time."""

    table = "relational"
    graphs: tuple[str, ...] | None = Field(default=None, min_length=1)  # files, in place of generated graphs
    directed: bool | None = None
    candidates: int = Field(default=8, ge=1, le=256)
    width: float | None = Field(default=None, ge=1 / 64, le=8)
    search_epochs: float | None = Field(default=None, gt=0)

    def identity(self, space: str | None) -> dict[str, Any]:
        """A graph's file counts by its content."""
        identity = super().identity(space)
        if self.graphs:
            identity[self.table]["graphs"] = [digest(Path(name).read_bytes()) for name in self.graphs]
        return identity
