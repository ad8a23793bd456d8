"""A supernet on disk, and whether another search may use it."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from archloom.errors import ArchloomError
from archloom.methods.mixpath.settings import MixPathSettings
from archloom.networks.weights import is_whole, read_tensors, write_tensors
from archloom.nn.choice import NormKey
from archloom.records.folder import RunFolder
from archloom.searching.own import OwnNetwork
from archloom.storage import Document


class SupernetRecord(Document):
    """The description that is stored with a supernet's weights."""

    architecture: dict[str, Any]  # without decisions
    norm: NormKey
    paths: int | None = None
    data_digest: str
    layers_digest: str | None = None  # of a user's own space
    images: int | None = None  # that the search saw; None stands for all
    epochs: float
    losses: list[float]

    @classmethod
    def of(cls, path: Path) -> SupernetRecord:
        run = path.parent
        if not path.is_file() and RunFolder(run).weights.is_file():
            raise ArchloomError(
                f"To go on from the weights of {run}, use: archloom train {run} DATA --from {run} --out NEW. "
                "`search --from` takes only a run of --method mixpath."
            )
        if not path.is_file():
            raise ArchloomError(
                f"{run} holds no supernet and no trained weights. "
                "Give `search --from` a run of --method mixpath, or `train --from` any finished run."
            )
        return cls.parse(read_tensors(path)[1].get("supernet", ""), path)

    def write_with(self, supernet: nn.Module, path: Path) -> None:
        write_tensors(path, supernet.state_dict(), supernet=self.model_dump_json())


@dataclass(frozen=True)
class Storage:
    path: Path  # where this run keeps its supernet
    data_digest: str
    earlier: Path | None = None  # another run's
    former_digests: Callable[[], Container[str]] = set  # that the data had in 0.4.0, if that run's split is known

    def trained(self) -> Path | None:
        """The file of a supernet that is trained already, if there is one."""
        return self.path if is_whole(self.path) else self.earlier

    def refuse_a_misfit(self, size: int | None, settings: MixPathSettings, space: str | OwnNetwork) -> None:
        if self.earlier is None or self.trained() != self.earlier:
            return
        record, subject = SupernetRecord.of(self.earlier), f"The supernet in {self.earlier.parent}"
        if record.data_digest != self.data_digest and record.data_digest not in self.former_digests():
            raise ArchloomError(
                f"{subject} was trained on other images, which may include test images of these. "
                "Give the same data, or leave out --from."
            )
        stored = {**record.architecture, "norm": record.norm, "paths": record.architecture.get("most", record.paths)}
        if record.layers_digest != (None if isinstance(space, str) else space.layers_digest):
            raise ArchloomError(f"{subject} is from another space, {stored['space']}. Give that one.")
        asked = {"space": space, "size": size} if isinstance(space, str) else {"size": space.size}
        asked |= settings.model_dump(include={"norm", "width", "depth", "paths"}, exclude_unset=True)
        for name, value in asked.items():
            if value and stored.get(name, value) != value:
                raise ArchloomError(f"{subject} has {name} {stored[name]}, not {value}. Leave that setting out.")
