"""The race: successive halving among the finalists."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pydantic import Field

from archloom.clock import Duration
from archloom.errors import ArchloomError, TrainingError
from archloom.progress import say
from archloom.records.result import rung_name
from archloom.run.stage import Deadline, Stage, State
from archloom.run.trial import Trial, TrialState
from archloom.stages.images import ImageLearner
from archloom.stages.ranking import by_loss, validation_loss
from archloom.storage import Mutable
from archloom.training.jobs import TrainingJob, TrainingResult


class _Rung(Mutable):
    survivors: list[int]
    duration: Duration  # of an average survivor's training
    ends: dict[int, float] = Field(default_factory=dict)  # on the run's clock, of the trainings that have begun here


class HalvingState(State):
    key = "halve"
    rungs: list[_Rung] = Field(default_factory=list)  # those that have begun
    is_cut_short: bool = False


class Halve(Stage):
    """Trains the finalists briefly, prunes the worse half by validation loss, and repeats until one is left."""

    name, phase = "halve", "finalists"

    def __init__(self, learner: ImageLearner) -> None:
        self._learner, self._run, self._executor = learner, learner.run, learner.context.executor
        self._state, self._policy = learner.run.track(HalvingState), learner.run.policy.race

    def seconds(self, trials: list[Trial]) -> float | None:
        """The race's share covers only its steps. Validation comes on top, and with many classes it takes longer."""
        left = self._run.plan.seconds_left
        return None if left is None else self._policy.latest_end * (left - self._learner.closing_seconds(trials[0]))

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        state = self._state
        for number in range(self._learner.state.rungs):
            if len(state.rungs) == number and not state.is_cut_short:
                self._begin_rung(trials)
            if state.is_cut_short or len(state.rungs[number].survivors) == 1:
                break
            self._run_rung(number, deadline)
            self._require_a_survivor(trials)
        self._executor.close()  # a worker may hold memory on the GPU that the winner needs
        standings = self._learner.standings(trials)
        self._explain(trials, standings)
        return standings

    def _begin_rung(self, trials: list[Trial]) -> None:
        learner, survivors = self._learner, trials
        if number := len(self._state.rungs):
            standings = learner.standings(trials)
            hopeless = self._policy.hopeless_loss * validation_loss(standings[0])
            ahead = standings[: math.ceil(len(trials) / 2**number)]
            survivors = [trial for trial in ahead if validation_loss(trial) <= hopeless]
            for trial in standings:
                trial.state = TrialState.ADMITTED if trial in survivors else TrialState.PRUNED
        duration = self._run.plan.rung(learner.state.rungs, len(survivors), learner.state.race_share)
        self._state.rungs.append(_Rung(survivors=[trial.id for trial in survivors], duration=duration))

    def _run_rung(self, number: int, deadline: Deadline) -> None:
        rung = self._state.rungs[number]
        survivors = [self._run.trials[each] for each in rung.survivors]
        waiting = [
            (trial, share, f"Round {number + 1}, {place} of {len(survivors)}")
            for place, (trial, share) in enumerate(zip(survivors, self._shares(survivors), strict=True), 1)
            if len(trial.rungs) <= number and trial.is_finalist
        ]

        def jobs() -> Iterator[TrainingJob]:
            for trial, share, description in waiting:
                seconds, now = rung.duration.seconds and rung.duration.seconds * share, self._run.clock.seconds
                if seconds and self._executor.is_local:  # it may be half done
                    seconds = rung.ends.setdefault(trial.id, now + seconds) - now
                if deadline.is_within(seconds or 0):
                    self._state.is_cut_short = True
                    self._run.note("The race was cut short, to leave time for the final training.")
                    return
                trial.begin_training(rung_name(trial.id, len(trial.rungs)))
                yield self._learner.rung_job(trial, replace(rung.duration, seconds=seconds), description)

        for outcome, (trial, _, description) in zip(self._executor.run(jobs()), waiting, strict=False):
            rung.ends.pop(trial.id, None)
            self._take_in(trial, outcome, description)

    def _shares(self, survivors: list[Trial]) -> list[float]:
        """Each one's time, relative to the average. In equal time a small network would lead by more than it ends."""
        weights, count = [trial.cost.training_cost**self._policy.cost_power for trial in survivors], len(survivors)
        if (workers := self._executor.width) > 1:  # the rung lasts as long as its longest trainings
            return [weight / max(weights) * count / math.ceil(count / workers) for weight in weights]
        return [weight * count / sum(weights) for weight in weights]

    def _take_in(self, trial: Trial, outcome: TrainingResult | TrainingError, description: str) -> None:
        if isinstance(outcome, TrainingError):
            self._learner.networks.forget(trial)
            trial.state, trial.failure = TrialState.FAILED, str(outcome)
            self._run.save()
            say(f"{description}: dropped {trial.description}. {outcome}")
        else:
            self._learner.networks.keep(trial, outcome)
            say(f"{description}: {trial.rungs[-1].accuracy:.1%} on validation images with {trial.description}")

    def _require_a_survivor(self, trials: list[Trial]) -> None:
        if any(trial.is_finalist for trial in trials):
            return
        cause = trials[0].failure
        for trial in trials:  # the cause may pass, so the same command tries them again
            trial.state, trial.failure = TrialState.ADMITTED, None
        self._run.save()
        raise ArchloomError(f"No finalist could be trained. {cause}")

    def _explain(self, trials: list[Trial], standings: list[Trial]) -> None:
        """Notes why the winner may not be the best of the finalists."""
        if failures := [trial.failure for trial in trials if trial.failure]:
            self._run.note(f"{len(failures)} of the {len(trials)} finalists could not be trained. {failures[0]}")
        if (lowest := by_loss(trial for trial in trials if trial.is_finalist)[0]) is not standings[0]:
            standings[0].note(
                f"The validation images could not tell this network from candidate {lowest.id}, so the cheaper one won."
            )
