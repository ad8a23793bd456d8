"""What the commands ask of a task. None of it needs torch until there is something to train or to export."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from archloom.clock import Clock
from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.progress import say
from archloom.records.folder import RunFolder
from archloom.records.result import Export, Outcome
from archloom.run.driver import Workload
from archloom.run.run import Run
from archloom.storage import Document, write_bytes

if TYPE_CHECKING:
    from archloom.networks.custom import UserSpace


@dataclass(frozen=True)
class ExportRequest:
    """The options of `archloom export`."""

    format: str = "onnx"
    int8: bool = False
    candidate: int | None = None
    out: Path | None = None
    data: Data | None = None
    space: UserSpace | None = None

    def free_path(self, folder: RunFolder, name: str) -> Path:
        """Where to write the file that has this name by default. A file outside the run is never overwritten."""
        if self.out is None:
            return folder.path / name
        path, suffix = self.out / name if self.out.is_dir() or not self.out.suffix else self.out, Path(name).suffix
        if path.suffix != suffix:
            raise ArchloomError(f"This format is written as {suffix}, not {path.suffix}. Change --format or --out.")
        if path.exists():
            raise ArchloomError(f"{path} exists. Delete it, or give another --out.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class Task(Workload[Any], ABC):
    """An instance holds the data of one run. Its `stages` are built around a `Learner`."""

    result_type: ClassVar[type[Outcome]]

    @abstractmethod
    def __init__(self, data: Data, run: Run) -> None:
        """Reads the data."""

    @staticmethod
    @abstractmethod
    def claims(space: str | None, architecture: str | Path | None) -> bool:
        """Whether a search of this space, or else a network of this name or file, is one of this task."""

    @classmethod
    @abstractmethod
    def check(cls, data: Data, run: Run) -> Document:
        """What `archloom check` finds. The run is set up, and never started."""

    @staticmethod
    @abstractmethod
    def report(folder: RunFolder, result: Any) -> Path:
        """Writes the report of a finished run."""

    @classmethod
    @abstractmethod
    def export(cls, folder: RunFolder, result: Any, request: ExportRequest) -> Export:
        """Writes a further file from a finished run that has trained its network."""

    @staticmethod
    @abstractmethod
    def open_model(model: bytes) -> object:
        """Opens the task's ONNX file, or raises `ArchloomError` if that is damaged."""

    def is_finished(self) -> bool:
        return self.run.folder.result.exists()

    def outcome(self) -> Outcome:
        return self.run.folder.read_result(self.result_type)

    @classmethod
    def restore_onnx(cls, folder: RunFolder, result: Outcome, export_weights: Callable[[], bytes]) -> None:
        """If a finished run's model.onnx is missing or damaged, replaces it by what `export_weights` returns."""
        if result.request.get("search_only"):
            return
        with suppress(FileNotFoundError, ArchloomError):
            cls.open_model(folder.onnx.read_bytes())
            return
        from archloom.exports.onnx import with_metadata
        from archloom.networks.weights import is_whole
        from archloom.run.runtime import working

        if not is_whole(folder.weights):
            raise ArchloomError(
                f"{folder.onnx} and {folder.weights.name} are both missing or damaged. "
                "Put one of them back, or start a new run with another --out."
            )
        with working(Clock()):
            write_bytes(folder.onnx, with_metadata(export_weights(), latency_ms=result.latency_ms))
        say(f"{folder.onnx} was missing or damaged, and has been written again from the weights.")
