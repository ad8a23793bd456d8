"""The winner's final training, with the time that is left."""

from archloom.clock import Duration
from archloom.errors import DivergedError, TrainingError
from archloom.inference.headline import counted
from archloom.progress import say
from archloom.records.result import FINAL
from archloom.run.stage import Deadline, Stage, State
from archloom.run.trial import Trial, TrialState
from archloom.stages.learner import Learner


class TrainState(State):
    key = "train"
    divergences: int = 0


class Train(Stage):
    """Trains the first trial. If that diverges, it tries again at a lower learning rate."""

    name, phase = "train", "training"

    def __init__(self, learner: Learner) -> None:
        self._learner, self._run, self._state = learner, learner.run, learner.run.track(TrainState)
        self._rate_shares = learner.run.policy.training.rate_shares

    def seconds(self, trials: list[Trial]) -> float | None:
        left = self._run.plan.seconds_left
        return None if left is None else left - self._learner.closing_seconds(trials[0])

    def is_intact(self) -> bool:
        return FINAL in self._run.journal.trainings

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        winner = trials[0]
        winner.begin_training(FINAL)
        self._run.count_first_use()
        if not (self.is_intact() or self._train_until_stable(winner, deadline)):
            if self._learner.needs_training:
                raise DivergedError(
                    "Training keeps diverging. Try a new run with a lower learning_rate, or another --seed."
                )
            self._train(winner, 1, Duration(seconds=0))  # which only calibrates its norms
        winner.state = TrialState.COMPLETE
        for note in self._notes():
            winner.note(note)
        return trials

    def _train_until_stable(self, trial: Trial, deadline: Deadline) -> bool:
        """Returns whether an attempt came to its end."""
        run, state = self._run, self._state
        for rate_share in self._rate_shares[state.divergences :]:
            try:
                self._train(trial, rate_share, Duration(run.request.epochs, deadline.left()))
                return True
            except DivergedError:
                say("Training diverged; going back to earlier weights.")
                if state.divergences:  # the checkpoint itself may be past saving
                    run.folder.checkpoint(FINAL).unlink(missing_ok=True)
                state.divergences += 1
                run.save()
        return False

    def _train(self, trial: Trial, rate_share: float, duration: Duration) -> None:
        learner, recipe = self._learner, self._learner.recipe(trial)
        job = learner.final_job(trial, recipe.replace(learning_rate=recipe.learning_rate * rate_share), duration)
        if isinstance(outcome := job(learner.device), TrainingError):
            learner.networks.forget(trial)
            raise outcome
        learner.networks.keep(trial, outcome)

    def _notes(self) -> list[str]:
        training, divergences, notes = self._run.journal.trainings[FINAL], self._state.divergences, []
        if divergences == len(self._rate_shares):
            return [
                "The network is delivered without its final training, which diverged at every attempt. "
                "Try a lower learning_rate in the [training] settings."
            ]
        if divergences:
            times = counted(divergences, "time")
            notes.append(f"The final training diverged {times} and went on at a lower learning rate.")
        if not training.epochs:
            notes.append("The network is delivered without its final training, as no time was left. Give more --time.")
        elif training.epochs < 1:
            notes.append("The final training had time for less than one epoch. More --time may give a better model.")
        if training.epochs and (batch_size := training.reduced_batch_size):
            notes.append(f"For lack of memory it trained on batches of {batch_size}, which may cost accuracy.")
        return notes
