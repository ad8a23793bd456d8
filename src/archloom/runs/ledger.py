"""A run's journal while it is being written."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from archloom.runs.clock import Clock
from archloom.runs.folder import Kind, RunFolder
from archloom.runs.journal import Decided, Journal


class Ledger:
    def __init__(self, folder: RunFolder, journal: Journal, clock: Clock, decided: Decided) -> None:
        self.folder, self.journal, self._clock, self.decided = folder, journal, clock, decided
        self._stage = "start"

    def record(self, **changes: object) -> None:
        """Save the changes, and charge the time since the last entry to the current stage."""
        now, stages = self._clock.seconds, dict(self.journal.stage_seconds)
        stages[self._stage] = round(stages.get(self._stage, 0) + now - self.journal.seconds, 3)
        times = {"seconds": now, "stage_seconds": stages, "uncounted_seconds": self._clock.uncounted}
        self.journal = self.journal.replace(**times, decided=dict(self.decided), **changes)
        self.journal.write(self.folder.journal)

    def account(self) -> dict[str, Any]:
        """The fields of a result that say what was asked for, and where all the time went, on the clock or off it."""
        self.record()
        uncounted = {cause: round(each, 3) for cause, each in self.journal.uncounted_seconds.items()}
        return {
            "request": self.journal.request,
            "stage_seconds": self.journal.stage_seconds | uncounted,
            "seconds": round(self.journal.seconds + sum(uncounted.values()), 2),
        }

    def finish(self, result: Kind, write_report: Callable[[Kind, RunFolder], object]) -> Kind:
        """Write the report and then result.json, which marks the run as finished and includes the report's time."""
        result = result.replace(notes=[*result.notes, *self._notes_on_time()])
        write_report(result, self.folder)
        result = result.replace(**self.account())
        result.write(self.folder.result)
        return result

    def _notes_on_time(self) -> list[str]:
        causes = [f"{each:.0f} s {cause}" for cause, each in self._clock.uncounted.items() if each >= 1]
        if not causes or self.journal.request["budget"]["seconds"] is None:
            return []
        return [f"On top of --time came {', '.join(causes)}."]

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
