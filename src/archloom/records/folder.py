"""The layout of a run folder, and who may write to it."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from archloom.errors import ArchloomError

if TYPE_CHECKING:
    from archloom.records.result import Outcome  # --help does not wait for pydantic

SAVING_INTERVAL_SECONDS = 30  # the most work that a kill can cost


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.result = path / "result.json"
        self.architecture = path / "architecture.json"
        self.weights = path / "model.safetensors"
        self.onnx = path / "model.onnx"
        self.supernet = path / "supernet.safetensors"
        self.split = path / "split.json"
        self.mistakes = path / "mistakes.json"
        self.report = path / "report.html"
        self.table = path / "results.csv"  # of a sweep
        self.work = path / "work"
        self.journal = self.work / "journal.json"
        self.teacher_targets = self.work / "teacher-targets.safetensors"

    def weights_after(self, training: str) -> Path:
        return self.work / f"weights-{training}.safetensors"

    def checkpoint(self, training: str) -> Path:
        return self.work / f"checkpoint-{training}.safetensors"

    def refuse_if_unfinished(self) -> None:
        if self.result.exists():
            return
        if self.table.exists():
            command = f"archloom graphs analyse {shlex.quote(str(self.path))}"
            raise ArchloomError(f"{self.path} holds a sweep, which has no model. See: {command}")
        if self.journal.exists():
            raise ArchloomError(f"The run in {self.path} is not finished. Repeat its command to resume it.")

    def read_result[Kind: Outcome](self, kind: type[Kind]) -> Kind:
        self.refuse_if_unfinished()
        if not self.result.is_file():
            raise ArchloomError(f"There is no run at {self.path}. Give a run folder.")
        return kind.read(self.result)

    def refuse_any_contents(self) -> None:
        """Refuses to start a run in a folder that holds something."""
        if not self.path.exists():
            return
        if self.result.exists():
            raise ArchloomError(f"{self.path} holds a finished run. Give a new folder for --out.")
        if not self.path.is_dir():
            raise ArchloomError(f"{self.path} is a file. Give a new folder for --out.")
        # A run that was killed before its first journal entry leaves hidden files only.
        if any(not entry.name.startswith(".") for entry in self.path.rglob("*") if entry != self.work):
            raise ArchloomError(f"{self.path} holds other files. Give a new folder for --out.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        import filelock  # it imports asyncio, which `predict` should not wait for

        self.work.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.work / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ArchloomError(f"Another archloom is working in {self.path}. Wait, or give another --out.") from None
        with lock:
            for draft in [*self.path.glob(".*.draft"), *self.work.glob(".*.draft")]:  # of a process that was killed
                draft.unlink()
            yield
