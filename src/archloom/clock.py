"""The wall clock that --time is held against."""

import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

OffTheClock = Callable[[], AbstractContextManager[None]]  # such as `Clock.paused`
WAITING = "waiting for another run"


@dataclass(frozen=True)
class Duration:
    """Training ends with whichever comes first, and the learning rate reaches its end just then."""

    epochs: float | None = None
    seconds: float | None = None


def fastest_seconds(work: Callable[[], object], repeats: int) -> float:
    """The time of the fastest of a few calls. The first pays for setting up, and other load only ever slows one."""
    return min(timeit.repeat(work, number=1, repeat=repeats))


class Clock:
    """The seconds that count against --time, and by cause those that do not."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._paused_at: float | None = None
        self.uncounted: dict[str, float] = {}

    @property
    def seconds(self) -> float:
        return (time.monotonic() if self._paused_at is None else self._paused_at) - self._started

    def add(self, seconds: float) -> None:
        self._started -= seconds

    def resume(self, seconds: float, uncounted: Mapping[str, float]) -> None:
        """Add the times of a run's earlier attempts."""
        self.add(seconds)
        for cause, each in uncounted.items():
            self.uncounted[cause] = self.uncounted.get(cause, 0) + each

    @contextmanager
    def paused(self, cause: str = "downloading") -> Iterator[None]:
        """Stop the clock, for work that a machine does once and keeps, or for a wait. The outermost cause counts."""
        if self._paused_at is not None:
            yield
            return
        self._paused_at = since = time.monotonic()
        try:
            yield
        finally:
            self._paused_at, passed = None, time.monotonic() - since
            self.resume(-passed, {cause: passed})

    def count_first_use(self, most_seconds: float) -> None:
        """Put the one-time work so far on the clock after all, if it took no longer than this."""
        causes = [cause for cause in self.uncounted if cause != WAITING]
        if sum(self.uncounted[cause] for cause in causes) <= most_seconds:
            self.add(sum(self.uncounted.pop(cause) for cause in causes))
