"""How the time is shared between the steps of a run."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from archloom.errors import ArchloomError
from archloom.pipeline.request import Request
from archloom.runs.clock import Clock, Length

if TYPE_CHECKING:
    from archloom.networks.custom import UserSpace

# A share of the time, and the most seconds. MixPath's finalists inherit what its search has learned.
_SEARCH = {"gdas": (0.25, math.inf), "mixpath": (0.5, math.inf), "relational": (0.25, math.inf)}
_USUAL_SEARCH = (0.18, 900)
_HEAT_SHARE = 0.06  # of the remaining time, for each finalist
_AFTER_HEATS = 0.88  # about what the search and the winner share
_FINALISTS = 3
_SHORTEST_USEFUL_HEAT = 3
_LEAST_SECONDS = 10  # to load the donors, then score, start and export a small network


@dataclass(frozen=True)
class Plan:
    request: Request
    clock: Clock
    own_space: "UserSpace | None" = None

    @property
    def seconds_left(self) -> float | None:
        limit = self.request.budget.seconds
        return None if limit is None else limit - self.clock.seconds

    def require(self, seconds: float, purpose: str, spare: float = _LEAST_SECONDS) -> None:
        """Refuse at once a time limit that cannot be kept."""
        left = self.seconds_left
        needed = seconds + spare
        if left is not None and left < needed:
            least = math.ceil((self.clock.seconds + needed) * 1.2 / 5) * 5
            raise ArchloomError(
                f"--time {self.request.budget.seconds:g}s is too short to start up, {purpose} and export a model. "
                f"Give at least --time {least}s."
            )

    def search_seconds(self) -> float | None:
        left = self.seconds_left
        if left is None:
            return None
        share, longest = self._search
        return max(1, left - _LEAST_SECONDS / 2 if self.request.search_only else min(left * share, longest))

    def training_seconds(self) -> float | None:
        """Roughly what the winner will get."""
        left = self.seconds_left
        return None if left is None else max(1, (_AFTER_HEATS - self._search[0]) * (left - _LEAST_SECONDS))

    @property
    def _search(self) -> tuple[float, float]:
        return _USUAL_SEARCH if self.request.from_ else _SEARCH.get(self.request.method, _USUAL_SEARCH)

    def finalists(self) -> int:
        left = self.seconds_left
        too_short = left is not None and left * _HEAT_SHARE < _SHORTEST_USEFUL_HEAT
        return 1 if too_short or self.request.search_only else _FINALISTS

    def heat(self) -> Length:
        left, epochs = self.seconds_left, self.request.epochs
        return Length(epochs and epochs * _HEAT_SHARE * 2, None if left is None else left * _HEAT_SHARE)

    def final(self, closing_seconds: float) -> Length:
        left = self.seconds_left
        return Length(self.request.epochs, None if left is None else left - closing_seconds)
