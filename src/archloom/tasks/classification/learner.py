"""Calibrating, exporting and testing a classifier."""

import copy
from typing import Any

from torch import nn

from archloom.data.batches import make_batch
from archloom.data.dataset import Dataset
from archloom.exports.onnx import export_classifier
from archloom.networks.families import as_architecture
from archloom.records.data import DataSummary
from archloom.records.result import FINAL, HeldOut, Result
from archloom.reports.page import write_report
from archloom.run.run import Run
from archloom.run.trial import Trial
from archloom.stages.images import ImageLearner
from archloom.stages.learner import Exported
from archloom.tasks.classification.testing import score_test_images
from archloom.training.evaluation import calibrate_norms, scale_logits, validate

_COMPARED_IMAGES = 16


class Classifier(ImageLearner):
    def export(self, trial: Trial) -> Exported:
        held_out = None if self.run.request.search_only else self._validation(trial)
        return calibrated_export(trial, self.networks.get(trial), self.dataset, held_out)

    def write_untested(self, trial: Trial) -> str:
        """Writes the network as it is now, or as it left its last rung if that was better."""
        calibrate_norms(self.networks.get(trial), self.context.images, trial.size, self.context.backend)
        held_out = self._validation(trial)
        if not held_out.loss <= (trial.rungs[-1] if trial.rungs else held_out).loss:
            self.networks.forget(trial)
            held_out = held_out if FINAL in self.run.journal.trainings else self._validate(trial)
        # The split comes first, as weights without it would pass for having seen nothing.
        self.dataset.split.write(self.run.folder.split)
        calibrated_export(trial, self.networks.get(trial), self.dataset, held_out).write(self.run.folder)
        return f"{held_out.accuracy:.1%} on validation images"

    def _validation(self, trial: Trial) -> HeldOut:
        return before_joining(self.run, trial) or self._validate(trial)

    def _validate(self, trial: Trial) -> HeldOut:
        return validate(self.networks.get(trial), self.dataset.validation, trial.size, self.context.backend)

    def test(self, trial: Trial, exported: Exported, outcome: dict[str, Any]) -> Result:
        run, summary, figures = self.run, self.dataset.summary, None
        if exported.held_out:
            figures, mistakes = score_test_images(self.dataset, exported.onnx)
            mistakes.write(run.folder.mistakes)
        self.dataset.split.write(run.folder.split)
        return Result(
            **outcome | {"notes": outcome["notes"] + _notes_on_detail(summary, trial.size)},
            classes=summary.classes,
            size=trial.size,
            validation_accuracy=exported.held_out.accuracy if exported.held_out else None,
            test_accuracy=figures.accuracy if figures else None,
            test=figures,
            data=summary,
            donors=self.architecture(trial).credits(),
            other_searches={name: record for name, record in run.journal.searches.items() if name != trial.method},
            winner=trial.id,
            candidates=[each.as_candidate() for each in run.trials],
        )

    def write_report(self, result: Result) -> None:
        write_report(result, self.run.folder)


def before_joining(run: Run, trial: Trial) -> HeldOut | None:
    """What the validation images showed before they joined the trial's final training, if they have."""
    if FINAL not in trial.trainings:
        return None
    return (run.journal.trainings.get(FINAL) or run.checkpoint(FINAL).state()).held_out


def calibrated_export(trial: Trial, network: nn.Module, dataset: Dataset, held_out: HeldOut | None) -> Exported:
    """A copy of the network at the temperature that `held_out` found best, with a file that is checked against it."""
    network, summary = copy.deepcopy(network).cpu().eval(), dataset.summary
    images = make_batch(dataset.validation.sample(_COMPARED_IMAGES, seed=0), trial.size)
    if held_out is not None:
        scale_logits(network, images, held_out.sharpness)
    onnx = export_classifier(network, summary.classes, images, summary.pixels)
    return Exported(as_architecture(trial.architecture), network, onnx, held_out)


def _notes_on_detail(data: DataSummary, size: int) -> list[str]:
    if (reduction := (data.longest_side or 0) / size) < 3:
        return []
    return [
        f"The images are about {data.longest_side:,} px long and the network sees them at {size} px, so a detail under "
        f"about {2 * reduction:.0f} px is lost. If the classes differ in such details, crop or tile the images."
    ]
