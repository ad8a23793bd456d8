"""The networks of a run's trials, each with its latest weights."""

from collections.abc import Callable

from torch import nn

from archloom.networks.weights import is_whole, load_weights, write_tensors
from archloom.run.run import Run
from archloom.run.trial import Trial
from archloom.training.jobs import TrainingResult


class Networks:
    def __init__(self, run: Run, untrained: Callable[[Trial], nn.Module]) -> None:
        """Trainings whose weights have been damaged since an earlier attempt are struck from the journal."""
        self._run, self._untrained, self._held = run, untrained, dict[int, nn.Module]()
        if damaged := [name for name in run.journal.trainings if not is_whole(run.folder.weights_after(name))]:
            run.note(f"The weights of {' and '.join(damaged)} were damaged, so earlier ones were used.")
        for name in damaged:
            del run.journal.trainings[name]

    def last_training(self, trial: Trial) -> str | None:
        """The name of the trial's latest finished training."""
        return next((name for name in reversed(trial.trainings) if name in self._run.journal.trainings), None)

    def get(self, trial: Trial) -> nn.Module:
        """The trial's network. It stays in memory, and a training changes it in place."""
        if trial.id not in self._held:
            network = self._untrained(trial)
            if name := self.last_training(trial):
                load_weights(network, self._run.folder.weights_after(name))
            self._held[trial.id] = network
        return self._held[trial.id]

    def forget(self, trial: Trial) -> None:
        """Frees the network. The next `get` starts from the last finished training."""
        self._held.pop(trial.id, None)

    def keep(self, trial: Trial, result: TrainingResult) -> None:
        """Stores the result of the training that the trial began last.

        The trial's new validation goes into the same journal entry, so that a kill cannot part it from the weights.
        """
        run, name = self._run, trial.trainings[-1]
        self.get(trial).load_state_dict(result.weights)
        write_tensors(run.folder.weights_after(name), result.weights)
        run.journal.trainings[name] = result.summary
        if result.held_out:
            trial.rungs.append(result.held_out)
        run.save()
        run.folder.checkpoint(name).unlink(missing_ok=True)
