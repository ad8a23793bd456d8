"""The end of a run: the export, its final latency, the one look at the test data, and the files."""

from dataclasses import replace

from archloom.errors import ArchloomError
from archloom.exports.onnx import with_metadata
from archloom.progress import say
from archloom.records.result import Outcome
from archloom.run.stage import Deadline, Stage
from archloom.run.trial import Trial
from archloom.stages.learner import Exported, Learner
from archloom.storage import write_bytes


class Export(Stage):
    """Delivers the first trial whose trained file still fits the limits."""

    name, phase = "export", "export"

    def __init__(self, learner: Learner) -> None:
        self._learner, self._run = learner, learner.run

    def is_intact(self) -> bool:
        return self._run.folder.result.exists()

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        learner, target, budget = self._learner, self._learner.target, self._run.request.budget
        for trial in trials:
            exported = learner.export(trial)
            file = target.export(exported.network, learner.signature(trial, exported.network), exported.onnx)
            latency_ms, notes = target.final_latency(file, budget.latency_ms, learner.earlier_timing(trial))
            if not (broken := budget.exceeded_by(replace(trial.cost, latency_ms=latency_ms))):
                break
            say(f"Passing over {trial.description}: {' and '.join(broken)}.")
        else:
            raise ArchloomError(
                f"The trained network now measures {' and '.join(broken)}, though it fitted before. "
                "Nothing is lost: run the same command again when the machine is quiet."
            )
        if trial is not trials[0]:
            trial.note(
                f"The leading network, candidate {trials[0].id}, was over a limit once exported. "
                f"This is a runner-up, without {'a final' if trial.rungs else 'any'} training."
            )
        exported = replace(exported, onnx=with_metadata(exported.onnx, latency_ms=latency_ms))
        result = self._test(trial, exported, latency_ms)
        self._write_files(exported, file)
        self._write_result(result.replace(notes=[*result.notes, *notes, *self._notes_on_time()]))
        return [trial]

    def on_interrupt(self, trials: list[Trial]) -> None:
        """Writes the best model so far, untested."""
        if (standings := self._learner.standings(trials)) and not (self._run.request.search_only or self.is_intact()):
            say("Saving the best model so far. Press Ctrl-C again to leave without it.")
            score = self._learner.write_untested(standings[0])
            say(f"{self._run.folder.onnx} is ready to use: {score}.")

    def _test(self, trial: Trial, exported: Exported, latency_ms: float) -> Outcome:
        journal = self._run.journal
        outcome = {
            **trial.model_dump(include={"method", "description", "architecture"}),
            **replace(trial.cost, latency_ms=latency_ms).limited(),
            **self._run.times(),
            "request": journal.request,
            "training": journal.trainings.get(self._learner.networks.last_training(trial) or ""),
            "search": journal.searches[trial.method],
            "notes": [*journal.notes, *trial.notes],
        }
        return self._learner.test(trial, exported, outcome)

    def _write_files(self, exported: Exported, file: bytes) -> None:
        """Every trained run has model.onnx. A target with another format has its `file` beside that."""
        folder, suffix = self._run.folder, self._learner.target.suffix
        if self._run.request.search_only:
            exported.architecture.write(folder.architecture)
            return
        exported.write(folder)
        if suffix != folder.onnx.suffix:
            write_bytes(folder.onnx.with_suffix(suffix), file)

    def _write_result(self, result: Outcome) -> None:
        """The report comes first. result.json marks the run as finished, and includes the report's time."""
        run = self._run
        run.save()
        self._learner.write_report(result.replace(**run.times()))
        run.save()
        result.replace(**run.times()).write(run.folder.result)
        run.folder.teacher_targets.unlink(missing_ok=True)

    def _notes_on_time(self) -> list[str]:
        causes = [f"{seconds:.0f} s {cause}" for cause, seconds in self._run.clock.uncounted.items() if seconds >= 1]
        return [f"On top of --time came {', '.join(causes)}."] if causes and self._run.request.budget.seconds else []
