"""Choosing the finalists: the first proposals whose exported files really fit."""

import math
from collections.abc import Iterator, Sequence

from archloom.cost.budget import LATENCY_MARGIN, Cost
from archloom.cost.measure import measure_cost
from archloom.errors import ArchloomError
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.ranking import tie_breaker
from archloom.runs.result import Candidate
from archloom.training.recipes import FINE_TUNING

_SPARE_MEASUREMENTS = 4  # after so many failures, only those that are likely to fit are timed


class Admission:
    def __init__(self, finalists: Finalists) -> None:
        self._finalists, self._budget = finalists, finalists.setup.task.budget
        self._costs: dict[int, Cost] = {}
        self._last_failure = ""

    def choose(self) -> dict[int, Cost]:
        """Each method and the stock models get a place, if there is time for a race; the first method gets the rest."""
        setup, candidates = self._finalists.setup, self._finalists.ledger.journal.candidates
        lanes: dict[tuple[str, bool], list[Candidate]] = {}
        for candidate in candidates:
            lanes.setdefault((candidate.method, candidate.stock), []).append(candidate)
        queues = {key: self._fitting(lane) for key, lane in lanes.items()}
        first = next((each for queue in queues.values() for each in queue), None)
        if first is None:
            raise ArchloomError(f"No network fits once exported: the last has {self._last_failure}. Raise the limit.")
        setup.task.remember("tie-breaker", lambda: tie_breaker(setup.plan.request))
        seconds_an_image = setup.task.throughput.training_seconds(self._costs[first.id].work, 1)
        is_fine_tuned = all(method.recipe is FINE_TUNING for method in setup.methods.values())
        share = setup.plan.race_share(seconds_an_image * setup.task.training_images if is_fine_tuned else None)
        share = setup.task.remember("race share", lambda: share)
        wanted, own = setup.plan.finalists(seconds_an_image, share), (first.method, first.stock)
        wanted = max(wanted, len(lanes)) if wanted > 1 else 1
        others = [queue for key, queue in queues.items() if key != own]
        rest = [queue for (_, is_stock), queue in queues.items() if not is_stock] or [queues[own]]
        for queue in [*others, *(queue for queue in rest for _ in range(wanted))]:
            if len(self._costs) < wanted:
                next(queue, None)
        return self._costs

    def _fitting(self, lane: Sequence[Candidate]) -> Iterator[Candidate]:
        underestimate, failures, limit = 1.0, 0, LATENCY_MARGIN * (self._budget.latency_ms or math.inf)
        for candidate in lane:
            is_tired = failures >= _SPARE_MEASUREMENTS
            if self._costs and (failures >= 2 * _SPARE_MEASUREMENTS or candidate.fallback):
                return
            if is_tired and (candidate.latency_ms or 0) * underestimate > limit and candidate is not lane[-1]:
                continue
            cost = measure_cost(self._finalists.network(candidate), candidate.size)
            failure = " and ".join(self._budget.exceeded_by(cost, LATENCY_MARGIN)) or None
            self._finalists.ledger.update(candidate.id, **cost.limited(), measured=True, failure=failure)
            if failure:
                self._finalists.forget(candidate)
                underestimate, failures = (cost.latency_ms or 1) / (candidate.latency_ms or 1), failures + 1
                self._last_failure = failure
            else:
                self._costs[candidate.id] = cost
                yield candidate
