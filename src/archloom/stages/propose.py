"""A method's search, as the first stage of a run."""

from archloom.methods.contract import Method
from archloom.records.result import SEARCH
from archloom.run.run import Run
from archloom.run.stage import Deadline, Stage
from archloom.run.trial import Trial
from archloom.training.memory import reporting_exhausted_memory


class Propose(Stage):
    """Adds a trial for each of the method's proposals, after those that it is given."""

    phase = "search"

    def __init__(self, run: Run, method: Method) -> None:
        self.name, self._run, self._method = f"propose-{method.name}", run, method

    def seconds(self, trials: list[Trial]) -> float | None:
        return self._method.seconds

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        run, name = self._run, self._method.name
        if not any(trial.method == name for trial in run.trials):
            with reporting_exhausted_memory():
                proposals = self._method.propose(deadline)
            run.journal.searches[name] = proposals.record
            for proposal in proposals.ranked:
                run.add_trial(name, proposal)
            run.save()
        run.folder.checkpoint(SEARCH).unlink(missing_ok=True)
        return [*trials, *(trial for trial in run.trials if trial.method == name)]
