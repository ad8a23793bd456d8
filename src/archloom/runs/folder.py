"""The layout of a run folder, and who may write to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from archloom.errors import ArchloomError
from archloom.progress import say

if TYPE_CHECKING:
    from archloom.runs.result import Outcome  # --help does not wait for pydantic

Kind = TypeVar("Kind", bound="Outcome")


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
        self.work = path / "work"
        self.journal = self.work / "journal.json"
        self.hints = self.work / "hints.safetensors"

    def stage_weights(self, stage: str) -> Path:
        return self.work / f"weights-{stage}.safetensors"

    def checkpoint(self, stage: str) -> Path:
        return self.work / f"checkpoint-{stage}.safetensors"

    def refuse_if_unfinished(self) -> None:
        if self.journal.exists() and not self.result.exists():
            raise ArchloomError(f"The run in {self.path} is not finished. Repeat its command to resume it.")

    def read_result(self, kind: type[Kind]) -> Kind:
        self.refuse_if_unfinished()
        if not self.result.is_file():
            raise ArchloomError(f"There is no run at {self.path}. Give a run folder.")
        return kind.read(self.result)

    def refuse_other_contents(self) -> None:
        if not (self.journal.exists() or self.result.exists()):
            self.refuse_any_contents()

    def refuse_any_contents(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise ArchloomError(f"{self.path} is a file. Give a new folder for --out.")
        # A run that was killed before its first journal entry leaves hidden files only.
        if any(not entry.name.startswith(".") for entry in self.path.rglob("*") if entry != self.work):
            raise ArchloomError(f"{self.path} holds other files. Give a new folder for --out.")

    @contextmanager
    def resumable(self) -> Iterator[None]:
        """Tell a user who interrupts the block how to go on."""
        try:
            yield
        except KeyboardInterrupt:
            say(f"Stopped. The same command resumes {self.path}.")
            raise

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
