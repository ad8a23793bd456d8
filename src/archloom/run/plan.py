"""How the time is shared between the stages of a run. Each figure is None if there is no time limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from archloom.clock import Clock, Duration
from archloom.errors import ArchloomError
from archloom.run.policy import Policy
from archloom.run.request import Request


@dataclass(frozen=True)
class Plan:
    request: Request
    policy: Policy
    clock: Clock

    @property
    def seconds_left(self) -> float | None:
        limit = self.request.budget.seconds
        return None if limit is None else limit - self.clock.seconds

    @property
    def _spare_seconds(self) -> float | None:
        left = self.seconds_left
        return None if left is None else left - self.policy.time.reserve_seconds

    def count_first_use(self) -> None:
        """Takes the downloads, compilation and timings so far out of the training time, if the run can spare that."""
        if (spare := self._spare_seconds) is not None and not self.request.search_only:
            self.clock.count_first_use(self.policy.time.first_use_share * spare)

    def require(self, seconds: float, purpose: str, spare: float | None = None) -> None:
        """Refuses a time limit that leaves less than `seconds` and `spare`, which is the reserve by default."""
        left, needed = self.seconds_left, seconds + (self.policy.time.reserve_seconds if spare is None else spare)
        if left is not None and left < needed:
            least = math.ceil((self.clock.seconds + needed) * 1.2 / 5) * 5
            raise ArchloomError(
                f"--time {self.request.budget.seconds:g}s is too short to start up, {purpose} and export a model. "
                f"Give at least --time {least}s."
            )

    def search_seconds(self, method: str, among: Sequence[str]) -> float | None:
        """The time for one of the methods that search in this run."""
        if (left := self.seconds_left) is None:
            return None
        time = self.policy.time
        if self.request.search_only:
            return max(1, (left - time.reserve_seconds / 2) / len(among))
        longest = math.inf if self._trains(method) else time.longest_search_seconds
        return max(1, min(left * self._search_share(method) / len(among), longest))

    def training_seconds(self, methods: Sequence[str]) -> float | None:
        """Roughly what the winner will get after these searches."""
        share = self.policy.time.search_and_training_share - sum(map(self._search_share, methods)) / len(methods)
        return None if (spare := self._spare_seconds) is None else max(1, share * spare)

    def _trains(self, method: str) -> bool:
        return method in self.policy.time.search_shares and not self.request.from_

    def _search_share(self, method: str) -> float:
        return self.policy.time.search_shares[method] if self._trains(method) else self.policy.time.search_share

    def race_share(self, fine_tuning_epoch_seconds: float | None = None) -> float:
        """The race's share of the time.

        Short trainings add little to the winner's accuracy. So the race gets less while the winner is short of time,
        and also the time that the winner could not use.
        """
        race, left = self.policy.race, self.seconds_left
        if left is None or fine_tuning_epoch_seconds is None or self.request.epochs:
            return race.share
        (least, most), left = race.shares, max(left, 1)
        wanted, enough = (epochs * fine_tuning_epoch_seconds for epochs in race.winner_epochs)
        if left < wanted:
            return max(least, race.share * left / wanted)
        needed = (enough + self.policy.time.reserve_seconds) / (1 - self.policy.teacher.share)
        return min(max(race.share, 1 - needed / left), most)

    def finalists(self, seconds_an_image: float, race_share: float) -> int:
        """How many networks can get a first rung that is long enough to tell them apart."""
        race = self.policy.race
        if self.request.search_only:
            return 1
        for count, images in sorted(race.images_by_finalists.items(), reverse=True):
            share = max(race_share, race.share) if count == 2 else race_share  # the stock model keeps its place
            seconds = self.rung(int(math.log2(count)), count, share).seconds
            if seconds is None:
                return race.untimed_finalists
            if seconds >= max(race.shortest_rung_seconds, images * seconds_an_image):
                return count
        return 1

    def rung(self, rungs: int, survivors: int, race_share: float) -> Duration:
        """The average training of a survivor in one rung. Every rung gets the same time."""
        left, epochs, share = self.seconds_left, self.request.epochs, race_share / rungs / survivors
        return Duration(epochs and 4 * epochs * share, None if left is None else left * share)

    def teacher_seconds(self) -> float | None:
        return None if (spare := self._spare_seconds) is None else spare * self.policy.teacher.share
