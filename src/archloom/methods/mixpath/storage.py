"""A supernet on disk, and whether another search may use it."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path

from archloom.errors import ArchloomError
from archloom.methods.mixpath.settings import MixPathSettings
from archloom.networks.weights import is_whole
from archloom.searching.own import OwnNetwork
from archloom.searching.supernet_record import SupernetRecord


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
