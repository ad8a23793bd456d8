"""The [relational] table of a settings file."""

from pydantic import Field

from archloom.storage import Value

RELATIONAL_SPACES = ("cnn", "mlp", "resnet34", "resnet34-sep", "resnet50", "efficientnet-b0")


class RelationalSettings(Value):
    """None stands for a value that follows the images, the limits and the time."""

    graphs: tuple[str, ...] | None = Field(default=None, min_length=1)  # files, in place of generated graphs
    directed: bool | None = None
    candidates: int = Field(default=8, ge=1, le=256)
    width: float | None = Field(default=None, ge=1 / 64, le=8)
    search_epochs: float | None = Field(default=None, gt=0)
