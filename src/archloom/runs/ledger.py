"""A run's journal while it is being written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from archloom.runs.clock import Clock
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Journal
from archloom.runs.result import Candidate


class Ledger:
    def __init__(self, folder: RunFolder, journal: Journal, clock: Clock, decided: dict[str, Any]) -> None:
        self.folder, self.journal, self._clock, self._decided = folder, journal, clock, decided
        self._stage = "start"

    def record(self, **changes: object) -> None:
        """Save the changes, and charge the time since the last entry to the current stage."""
        now, stages = self._clock.seconds, dict(self.journal.stage_seconds)
        stages[self._stage] = round(stages.get(self._stage, 0) + now - self.journal.seconds, 3)
        self.journal = self.journal.replace(seconds=now, stage_seconds=stages, decided=dict(self._decided), **changes)
        self.journal.write(self.folder.journal)

    def with_candidate(self, number: int, **changes: object) -> tuple[Candidate, ...]:
        return tuple(each.replace(**changes) if each.id == number else each for each in self.journal.candidates)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.record()
        self._stage = name
        yield
        self.record()
