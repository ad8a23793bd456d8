"""The decisions of a run so far. Some come from timing and cannot be made again, so a resumed run reads them here."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import model_validator

from archloom.progress import say
from archloom.runs.result import Candidate, TrainingSummary
from archloom.storage import Document, Value

Decision = TypeVar("Decision")


class Decided(dict[str, Any]):
    """Decisions by name. They go into the journal."""

    def remember(self, name: str, decide: Callable[[], Decision]) -> Decision:
        """For one that comes from timing, so that a resumed run keeps it. It must be plain JSON."""
        if name not in self:
            self[name] = decide()
        return self[name]

    @property
    def notes(self) -> list[str]:
        return list(self.get("notes", ()))

    def note(self, message: str) -> None:
        """Says something that bears on the result, and keeps it for the result's notes."""
        say(message)
        self["notes"] = list(dict.fromkeys([*self.notes, message]))


class Teacher(Value):
    name: str
    size: int
    is_tuned: bool = False


class Journal(Document):
    request: dict[str, Any]
    data_digest: str
    data_sample: int | None = None  # see `DataSummary.sample`
    seconds: float = 0
    stage_seconds: dict[str, float] = {}  # noqa: RUF012  # pydantic copies defaults
    uncounted_seconds: dict[str, float] = {}  # noqa: RUF012  # see `Clock.uncounted`
    decided: dict[str, Any] = {}  # noqa: RUF012  # see `Decided`
    searches: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # the record of each method that has proposed
    candidates: tuple[Candidate, ...] = ()
    finalists: tuple[int, ...] = ()
    rounds: int = 1
    fields: tuple[tuple[int, ...], ...] = ()  # who takes part in each round that has begun
    teacher: Teacher | None = None
    augmentation: tuple[str, ...] | None = None
    trainings: dict[str, TrainingSummary] = {}  # noqa: RUF012

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Up to 0.2, a run had one method."""
        current = {name: value for name, value in stored.items() if name != "search"}
        if stored.get("search") is not None:
            current["searches"] = {stored["candidates"][0]["method"]: stored["search"]}
            current["decided"] = {"methods": (list(current["searches"]), []), **stored.get("decided", {})}
        return current
