"""How the time is shared between the steps of a run."""

import math
import os
from dataclasses import dataclass

from archloom.cost.budget import Cost
from archloom.data.dataset import Dataset
from archloom.errors import ArchloomError
from archloom.pipeline.request import Request
from archloom.runs.clock import Clock
from archloom.training.evaluation import CALIBRATION_IMAGES
from archloom.training.loop import Length
from archloom.training.throughput import Throughput

_SEARCH_SHARE, _LONGEST_SEARCH = 0.18, 900
_HEAT_SHARE = 0.06  # of the remaining time, for each finalist
_FINALISTS = 3
_SHORTEST_USEFUL_HEAT = 3
_LEAST_SECONDS = 10  # to load the donors, then score, start and export a small network
_TIMED_CALLS = 100  # of a slow network; a fast one's fit in the fixed allowance
_OPENING_PASSES = 9  # the probe, the norms, and one for each augmentation to test
_FEWEST_TRAINING_IMAGES = 1000


@dataclass(frozen=True)
class Plan:
    request: Request
    clock: Clock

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
        return max(
            1, left - _LEAST_SECONDS / 2 if self.request.search_only else min(left * _SEARCH_SHARE, _LONGEST_SEARCH)
        )

    def training_seconds(self) -> float | None:
        """Roughly what the winner will get. Only the length of a timed search depends on it."""
        left = self.seconds_left
        return None if left is None else max(1, 0.7 * (left - _LEAST_SECONDS))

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


def testing_seconds(dataset: Dataset, latency_ms: float) -> float:
    # Decoding holds Python's lock for much of its time, so it is not shared out among the cores.
    per_image = dataset.decode_seconds_per_image + latency_ms / 1e3 / (os.cpu_count() or 1)
    return len(dataset.test_files) * per_image


def closing_seconds(
    dataset: Dataset, latency_ms: float | None, params: int, work: float, throughput: Throughput
) -> float:
    """For calibrating, validating, exporting, timing and testing the winner, and for leaving."""
    latency_ms = latency_ms or 1e3 * throughput.forward_seconds(work, os.cpu_count() or 1)
    forward = throughput.forward_seconds(work, len(dataset.validation) + min(len(dataset.train), CALIBRATION_IMAGES))
    export = 2.5 + params / 5e6 + latency_ms / 1e3 * _TIMED_CALLS
    return export + 1.2 * (forward + testing_seconds(dataset, latency_ms))


def shortest_run_seconds(dataset: Dataset, cost: Cost, work: float, throughput: Throughput) -> float:
    """To start one network, choose its augmentation, train it for a few steps and close."""
    opening = throughput.forward_seconds(work, _OPENING_PASSES * min(len(dataset.train), CALIBRATION_IMAGES))
    training = throughput.training_seconds(work, min(_FEWEST_TRAINING_IMAGES, 2 * len(dataset.train)))
    return opening + training + closing_seconds(dataset, cost.latency_ms, cost.params, work, throughput)
