"""Training, exporting and testing a language model, and the stages of its run."""

import json
import math
from dataclasses import replace
from typing import Any, cast

from archloom.clock import Duration
from archloom.errors import ArchloomError, DivergedError
from archloom.exports.signature import Signature
from archloom.progress import say
from archloom.records.result import FINAL
from archloom.run.run import Run
from archloom.run.stage import Deadline, Stage
from archloom.run.trial import Proposal, Trial, TrialState
from archloom.stages.export import Export
from archloom.stages.learner import Exported, Learner
from archloom.stages.propose import Propose
from archloom.stages.train import Train
from archloom.targets.budget import LATENCY_MARGIN
from archloom.targets.cost import Cost
from archloom.tasks.language.corpus import Corpus
from archloom.tasks.language.export import export_step, step_signature
from archloom.tasks.language.methods import CellSearch, GivenCell, LanguageState
from archloom.tasks.language.network import LanguageNetwork, Recurrent
from archloom.tasks.language.predictor import TextPredictor
from archloom.tasks.language.report import write_report
from archloom.tasks.language.result import TextResult
from archloom.tasks.language.sizing import NARROWEST, Sizing
from archloom.tasks.language.trainer import VALIDATED_TOKENS, WINDOW, validation_loss
from archloom.training.jobs import TrainingJob
from archloom.training.recipes import Recipe


class LanguageLearner(Learner):
    needs_training = True

    def __init__(self, corpus: Corpus, run: Run) -> None:
        """A new run's limits and time are refused here if they cannot be met."""
        self._corpus, self.state, sizing = corpus, run.track(LanguageState), Sizing(corpus, run)
        self.method = (GivenCell if run.request.architecture else CellSearch)(run, sizing)
        super().__init__(run, {self.method.name: self.method}, sizing.backend.device, sizing.target)
        if run.is_new:
            self.require_a_fit(self.method.shape)
            self.state.closing_seconds = self._time_the_closing()
            run.plan.require(self.state.closing_seconds, "score the held-out text at this width", spare=3)
        for trial in self.standings(run.trials):  # a resumed run may be on another machine
            self._timed[trial.id] = sizing.cost(self.architecture(trial)).latency_ms

    def stages(self) -> list[Stage]:
        finding = [Propose(self.run, self.method), Narrow(self)]
        return [*finding, Export(self)] if self.run.request.search_only else [*finding, Train(self), Export(self)]

    def require_a_fit(self, architecture: Recurrent) -> Cost:
        if broken := self.run.request.budget.exceeded_by(cost := self.method.sizing.cost(architecture)):
            cure = "Raise the limit" + ", or lower width in [gdas]" * (architecture.width > NARROWEST)
            raise ArchloomError(f"At width {architecture.width}, the model has {' and '.join(broken)}. {cure}.")
        return cost

    def _time_the_closing(self) -> float:
        if self.run.plan.seconds_left is None or self.run.request.search_only:
            return 0
        corpus, shape = self._corpus, self.method.shape
        predictor = TextPredictor(export_step(shape.build(), corpus.words))
        scored = (corpus.validation[:VALIDATED_TOKENS], corpus.validation, corpus.test)
        return 3 + shape.cost().params / 5e6 + 1.2 * sum(predictor.seconds_for(len(each)) for each in scored)

    def closing_seconds(self, trial: Trial) -> float:
        return self.state.closing_seconds or 0

    def architecture(self, trial: Trial) -> Recurrent:
        return Recurrent.model_validate(trial.architecture)

    def signature(self, trial: Trial, network: LanguageNetwork) -> Signature:
        return step_signature(network)

    def recipe(self, trial: Trial) -> Recipe:
        return self.method.recipe_at(self.architecture(trial).width)

    def _network(self, trial: Trial) -> LanguageNetwork:
        return cast(LanguageNetwork, self.networks.get(trial))

    def final_job(self, trial: Trial, recipe: Recipe, duration: Duration) -> TrainingJob:
        trainer = replace(self.method.sizing.trainer(self._network(trial), recipe), validation=self._corpus.validation)
        network = trainer.started(self._network(trial))
        duration = replace(duration, epochs=duration.epochs or self.run.policy.language.most_epochs)
        return TrainingJob(trainer, network, WINDOW, duration, "Training", self.run.checkpoint(FINAL))

    def export(self, trial: Trial) -> Exported:
        network, words = self._network(trial).cpu().eval(), self._corpus.words
        onnx = export_step(network, words)
        return Exported(self.architecture(trial), network, onnx, metadata={"words": json.dumps(words)})

    def write_untested(self, trial: Trial) -> str:
        self.export(trial).write(self.run.folder)
        loss = validation_loss(self._network(trial), self._corpus.validation[:VALIDATED_TOKENS])
        return f"a perplexity of {math.exp(min(loss, 700)):.1f} on validation text"

    def test(self, trial: Trial, exported: Exported, outcome: dict[str, Any]) -> TextResult:
        corpus, validation, test = self._corpus, None, None
        outcome = {**outcome, "search": dict(outcome["search"])}
        cells = outcome["search"].pop("cells", [])
        if not self.run.request.search_only:
            validation, test = map(TextPredictor(exported.onnx).perplexity, (corpus.validation, corpus.test))
            if not math.isfinite(validation + test):
                raise DivergedError("The state overflows on the held-out text. Try a new run with another --seed.")
        return TextResult(
            **outcome, candidates=cells, validation_perplexity=validation, test_perplexity=test, data=corpus.summary
        )

    def write_report(self, result: TextResult) -> None:
        write_report(result, self.run.folder)


class Narrow(Stage):
    """Measures the proposed model, and replaces it by a narrower child if it is over a limit.

    A found cell can be slower than the published one, with which its width was chosen.
    """

    name, phase = "narrow", "search"

    def __init__(self, learner: LanguageLearner) -> None:
        self._learner, self._run = learner, learner.run

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        learner, (trial,), sizing = self._learner, trials, self._learner.method.sizing
        cost = sizing.cost(found := learner.architecture(trial))
        broken = self._run.request.budget.exceeded_by(cost, LATENCY_MARGIN)
        if broken and not (self._run.request.architecture or learner.state.is_width_final):
            narrower = found.replace(width=learner.method.settings.width or sizing.within_limits(found, found.width))
            cost = learner.require_a_fit(narrower)
            if narrower != found:
                say(f"The found cell times over the limit at width {found.width}, and gets width {narrower.width}.")
                trial.state, trial.failure = TrialState.REJECTED, " and ".join(broken)
                trial = self._run.add_trial(trial.method, Proposal(narrower, None, cost), parent=trial)
        learner.admit(trial, cost)
        return [trial]
