"""A run's journal while it is being written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from archloom.runs.clock import Clock
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Decided, Journal


class Ledger:
    def __init__(self, folder: RunFolder, journal: Journal, clock: Clock, decided: Decided) -> None:
        self.folder, self.journal, self._clock, self.decided = folder, journal, clock, decided
        self._stage = "start"

    def record(self, **changes: object) -> None:
        """Save the changes, and charge the time since the last entry to the current stage."""
        now, stages = self._clock.seconds, dict(self.journal.stage_seconds)
        stages[self._stage] = round(stages.get(self._stage, 0) + now - self.journal.seconds, 3)
        self.journal = self.journal.replace(seconds=now, stage_seconds=stages, decided=dict(self.decided), **changes)
        self.journal.write(self.folder.journal)

    def account(self) -> dict[str, Any]:
        """The fields of a result that say what was asked for, and where the time went."""
        self.record()
        return {
            **self.journal.model_dump(include={"stage_seconds", "request"}),
            "seconds": round(self.journal.seconds, 2),
        }

    def update(self, candidate: int, **changes: object) -> None:
        listed = self.journal.candidates
        self.record(candidates=tuple(each.replace(**changes) if each.id == candidate else each for each in listed))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.record()
        self._stage = name
        try:
            with self.folder.resumable():
                yield
        except KeyboardInterrupt:
            self.record()
            raise
        self.record()
