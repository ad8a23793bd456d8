"""The budget filter: choosing as finalists the first proposals whose exported files really fit."""

import math
from collections.abc import Iterator, Sequence

from archloom.errors import ArchloomError
from archloom.run.stage import Deadline, Stage
from archloom.run.trial import Trial, TrialState
from archloom.stages.images import ImageLearner
from archloom.targets.budget import LATENCY_MARGIN
from archloom.training.recipes import FINE_TUNING


class Admit(Stage):
    """Each method and the stock models get a place, if there is time for a race. The first method gets the rest."""

    name, phase = "admit", "finalists"

    def __init__(self, learner: ImageLearner) -> None:
        self._learner, self._run = learner, learner.run
        self._fitting: list[Trial] = []
        self._last_failure = ""

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        kinds: dict[tuple[str, bool], list[Trial]] = {}
        for trial in trials:
            kinds.setdefault((trial.method, trial.stock), []).append(trial)
        queues = {kind: self._measuring(members) for kind, members in kinds.items()}
        first = next((trial for queue in queues.values() for trial in queue), None)
        if first is None:
            raise ArchloomError(f"No network fits once exported: the last has {self._last_failure}. Raise the limit.")
        wanted = self._plan_the_race(first)
        wanted = max(wanted, len(kinds)) if wanted > 1 else 1
        others = [queue for kind, queue in queues.items() if kind != (first.method, first.stock)]
        rest = [queue for (_, is_stock), queue in queues.items() if not is_stock] or [queues[first.method, True]]
        for queue in [*others, *(queue for queue in rest for _ in range(wanted))]:
            if len(self._fitting) < wanted:
                next(queue, None)
        for trial in self._fitting:
            self._learner.admit(trial, trial.cost)
        self._learner.state.rungs = math.ceil(math.log2(len(self._fitting)))
        return self._fitting

    def _plan_the_race(self, first: Trial) -> int:
        """Sets the race's share of the time, and returns how many finalists like this one it has time for."""
        learner, plan = self._learner, self._run.plan
        seconds_an_image = learner.context.throughput.training_seconds(first.cost.training_cost, 1)
        is_fine_tuned = all(method.recipe is FINE_TUNING for method in learner.methods.values())
        epoch_seconds = seconds_an_image * learner.context.training_images
        learner.state.race_share = plan.race_share(epoch_seconds if is_fine_tuned else None)
        return plan.finalists(seconds_an_image, learner.state.race_share)

    def _measuring(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Measures the trials in turn, and yields those that fit. It gives up early once any finalist is found."""
        budget, spare = self._run.request.budget, self._run.policy.race.spare_measurements
        underestimate, failures, limit = 1.0, 0, budget.limits(LATENCY_MARGIN).get("latency_ms", math.inf)
        for trial in trials:
            if self._fitting and (failures >= 2 * spare or trial.fallback):
                return
            estimate = trial.cost.latency_ms
            if failures >= spare and (estimate or 0) * underestimate > limit and trial is not trials[-1]:
                continue
            trial.cost = self._learner.target.measure(self._learner.networks.get(trial), trial.size)
            trial.measured = True
            if broken := budget.exceeded_by(trial.cost, LATENCY_MARGIN):
                trial.state, trial.failure = TrialState.REJECTED, " and ".join(broken)
                self._learner.networks.forget(trial)
                self._last_failure = trial.failure
                underestimate, failures = (trial.cost.latency_ms or 1) / (estimate or 1), failures + 1
            else:
                self._fitting.append(trial)
                yield trial
