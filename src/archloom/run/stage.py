"""One step of a run: trials and a deadline in, trials out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from archloom.clock import Clock
from archloom.run.trial import Trial
from archloom.storage import Mutable


@dataclass(frozen=True)
class Deadline:
    """The time that a stage has, over all attempts at the run. By default there is no limit."""

    seconds: float | None = None
    started: float = 0
    clock: Clock = field(default_factory=Clock)

    def left(self, share: float = 1) -> float | None:
        """The seconds until this share of the time has passed, or None without a limit."""
        return None if self.seconds is None else self.started + share * self.seconds - self.clock.seconds

    def is_within(self, seconds: float, share: float = 1) -> bool:
        """Whether this share of the time will have passed after so many more seconds."""
        return (left := self.left(share)) is not None and left < seconds


class State(Mutable):
    """The decisions and progress of one stage, method or task; see `Run.track`. Every field has a default.

    Many decisions come from timing and would not come out the same again, so a resumed run reads them here.
    """

    key: ClassVar[str]  # its name in the journal


class Stage(ABC):
    name: str  # in the journal; no two stages of a run share one
    phase: str  # the entry of result.json's `stage_seconds` that its time goes to

    def seconds(self, trials: list[Trial]) -> float | None:
        """How long it may take, or None for no limit. It is asked once in a run, when the stage first begins."""
        return None

    @abstractmethod
    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        """Returns the trials for the next stage, the best first.

        After an interruption it is called again with the same trials, and goes on from the state that it had saved.
        """

    def is_intact(self) -> bool:
        """Whether the files that it made are still whole. If not, a resumed run repeats the stage."""
        return True

    def on_interrupt(self, trials: list[Trial]) -> None:  # noqa: B027
        """Leaves the user what it can, when this stage or an earlier one was stopped while it had these trials."""
