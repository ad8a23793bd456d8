"""What the user asked for."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from archloom.data.layout import Layout
from archloom.run.policy import Policy
from archloom.storage import Value, digest
from archloom.targets.budget import Budget
from archloom.training.settings import TrainingSettings


class MethodSettings(Value):
    """A method's table in a settings file."""

    table: ClassVar[str]

    def identity(self, space: str | None) -> dict[str, Any]:
        """Its entries in `Request.identity`."""
        changed = self.model_dump(mode="json", exclude_defaults=True)
        return {self.table: changed} if changed else {}


class Request(Layout):
    architecture: str | None = None  # set by `train`, which searches nothing
    method: str = "auto"
    space: str | None = None  # a built-in one
    own_space: str | None = None  # the fingerprint of the user's own
    from_: str | None = None  # a run whose supernet is searched again, or whose weights `train` starts from
    budget: Budget
    size: int | None = Field(default=None, ge=16, le=1024)
    epochs: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray: str | None = None
    search_only: bool = False
    tables: tuple[MethodSettings, ...] = ()
    training: TrainingSettings = TrainingSettings()
    policy: Policy = Field(default_factory=Policy)

    def settings[Settings: MethodSettings](self, kind: type[Settings]) -> Settings:
        return next((each for each in self.tables if isinstance(each, kind)), None) or kind()

    def identity(self) -> dict[str, Any]:
        """What makes two commands the same run.

        The hardware is left out, as a run may go on elsewhere. So are defaults, or a new setting would change it.
        """
        identity = self.model_dump(mode="json", exclude={"device", "ray", "tables"}, exclude_defaults=True)
        if self.architecture is not None and Path(self.architecture).is_file():
            identity["architecture"] = f"file with digest {digest(Path(self.architecture).read_bytes())}"
        for table in self.tables:
            identity |= table.identity(self.space)
        return identity


def absolute_if_folder(model: str) -> str:
    """A pretrained model's name, or the full path of its folder, so that an architecture finds it from anywhere."""
    path = Path(model).expanduser()
    return str(path.resolve()) if (path / "config.json").is_file() else model
