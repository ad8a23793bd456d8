"""How the time is shared between the steps of a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from archloom.errors import ArchloomError
from archloom.pipeline.request import Request
from archloom.runs.clock import Clock, Duration

if TYPE_CHECKING:
    from archloom.networks.custom import UserSpace

# Each share is of the time that is left when its step begins. MixPath's finalists inherit what its search has learned.
_SEARCH_SHARES = {"gdas": 0.25, "mixpath": 0.5, "relational": 0.25}
_USUAL_SEARCH_SHARE, _LONGEST_USUAL_SEARCH = 0.11, 900
_BESIDE_ANOTHER = 0.5  # of a search's share, when it is one of two
_SHORTEST_RACE_SHARE, _RACE_SHARE, _LONGEST_RACE_SHARE = 0.06, 0.14, 0.35
_HUNGRY_EPOCHS, _SATURATING_EPOCHS = (
    10,
    15,
)  # of fine-tuning, by an estimate of the speed that is about half the real one
_TEACHING_SHARE = 0.16
_FIRST_USE_SHARE = 0.2
_AFTER_THE_RACE = 0.83  # about what the search and the winner share
_FIELDS, _UNTIMED_FIELD = (8, 4, 2), 4
_SHORTEST_HEAT, _FEWEST_HEAT_IMAGES = 1.5, {8: 2000, 4: 600, 2: 0}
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

    def make_up_for_first_use(self) -> None:
        """Take the downloads, compilation and timings so far out of the time left, if the run can spare that."""
        if (left := self.seconds_left) is not None and not self.request.search_only:  # it comes out of the training
            self.clock.count_first_use(_FIRST_USE_SHARE * (left - _LEAST_SECONDS))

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

    def search_seconds(self, method: str, among: Sequence[str]) -> float | None:
        left = self.seconds_left
        if left is None:
            return None
        if self.request.search_only:
            return max(1, (left - _LEAST_SECONDS / 2) / len(among))
        longest = _LONGEST_USUAL_SEARCH if self._search_share(method, [method]) == _USUAL_SEARCH_SHARE else math.inf
        return max(1, min(left * self._search_share(method, among), longest))

    def training_seconds(self, methods: Sequence[str]) -> float | None:
        """Roughly what the winner will get."""
        left, searching = self.seconds_left, sum(self._search_share(method, methods) for method in methods)
        return None if left is None else max(1, (_AFTER_THE_RACE - searching) * (left - _LEAST_SECONDS))

    def _search_share(self, method: str, among: Sequence[str]) -> float:
        share = _USUAL_SEARCH_SHARE if self.request.from_ else _SEARCH_SHARES.get(method, _USUAL_SEARCH_SHARE)
        return share * (_BESIDE_ANOTHER if len(among) > 1 else 1)

    def race_share(self, fine_tuning_epoch_seconds: float | None = None) -> float:
        """Heats teach the winner little. They get less while it is short of time, and whatever it cannot use."""
        if (left := self.seconds_left) is None or fine_tuning_epoch_seconds is None or self.request.epochs:
            return _RACE_SHARE
        if (hunger := max(left, 1) / fine_tuning_epoch_seconds / _HUNGRY_EPOCHS) < 1:
            return max(_SHORTEST_RACE_SHARE, _RACE_SHARE * hunger)
        needed = _SATURATING_EPOCHS * fine_tuning_epoch_seconds + _LEAST_SECONDS
        return min(max(_RACE_SHARE, 1 - needed / (1 - _TEACHING_SHARE) / max(left, 1)), _LONGEST_RACE_SHARE)

    def finalists(self, seconds_an_image: float, race_share: float = _RACE_SHARE) -> int:
        """As many as get a first heat that is long enough to tell them apart."""
        if self.request.search_only:
            return 1
        for entrants in _FIELDS:
            share = max(race_share, _RACE_SHARE) if entrants == 2 else race_share  # the stock model keeps its place
            seconds = self.heat(int(math.log2(entrants)), entrants, share).seconds
            if seconds is None:
                return _UNTIMED_FIELD
            if seconds >= max(_SHORTEST_HEAT, _FEWEST_HEAT_IMAGES[entrants] * seconds_an_image):
                return entrants
        return 1

    def heat(self, rounds: int, entrants: int, race_share: float) -> Duration:
        """Every round gets the same time."""
        left, epochs, share = self.seconds_left, self.request.epochs, race_share / rounds / entrants
        return Duration(epochs and 4 * epochs * share, None if left is None else left * share)

    def teaching_seconds(self) -> float | None:
        left = self.seconds_left
        return None if left is None else (left - _LEAST_SECONDS) * _TEACHING_SHARE

    def final(self, closing_seconds: float) -> Duration:
        left = self.seconds_left
        return Duration(self.request.epochs, None if left is None else left - closing_seconds)
