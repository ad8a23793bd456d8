"""What all tasks on images share: the trainings of their networks, and the choice of augmentations."""

from abc import ABC
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from archloom.clock import Duration
from archloom.cores import usable_cores
from archloom.data.dataset import Dataset
from archloom.data.images import ImageSet
from archloom.exports.signature import Signature
from archloom.methods.contract import Method
from archloom.networks.architecture import Architecture
from archloom.networks.families import as_architecture
from archloom.networks.weights import is_whole, read_tensors
from archloom.nn.layers import trained_params
from archloom.progress import say
from archloom.records.result import FINAL, rung_name
from archloom.run.run import Run
from archloom.run.stage import Deadline, Stage, State
from archloom.run.trial import Trial
from archloom.searching.context import SearchContext
from archloom.stages.learner import Learner
from archloom.stages.ranking import ranked, tie_breaker
from archloom.targets.cost import Cost
from archloom.training.distillation import TeacherTargets
from archloom.training.evaluation import CALIBRATION_IMAGES
from archloom.training.jobs import TrainingJob
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory
from archloom.training.recipes import Recipe
from archloom.training.trainer import Trainer


class ImagesState(State):
    key = "images"
    augmentation: tuple[str, ...] = ()
    race_share: float = 0  # of the time
    rungs: int = 0  # the most that the race can have


def search_images(dataset: Dataset, run: Run) -> ImageSet:
    """The training images that the search and the race see. Only the winner is trained on more."""
    most = run.request.training.search_images
    return dataset.train if len(dataset.train) <= most else dataset.train.sample(most, seed=0)


def race_images(dataset: Dataset, run: Run) -> ImageSet:
    """The validation images that choose between finalists."""
    race, images = run.policy.race, dataset.validation
    return images.sample(max(race.validation_images, race.validation_images_per_class * images.classes), seed=0)


class ImageLearner(Learner, ABC):
    def __init__(self, dataset: Dataset, context: SearchContext, methods: Mapping[str, Method]) -> None:
        super().__init__(context.run, methods, context.backend.device, context.target)
        self.dataset, self.context, self.state = dataset, context, self.run.track(ImagesState)
        self.race_images = race_images(dataset, self.run)

    def architecture(self, trial: Trial) -> Architecture:
        return as_architecture(trial.architecture)

    def signature(self, trial: Trial, network: Any) -> Signature:
        return Signature.of_images(trial.size)

    def standings(self, trials: list[Trial]) -> list[Trial]:
        run = self.run
        return ranked(super().standings(trials), len(self.race_images), tie_breaker(run.request), run.policy.race)

    def recipe(self, trial: Trial) -> Recipe:
        return self.methods[trial.method].recipe.following(self.run.request.training)

    def rung_job(self, trial: Trial, duration: Duration, description: str) -> TrainingJob:
        """The trial's training and validation in its next rung of the race. Any worker may run it."""
        rung, recipe, network = len(trial.rungs), self.recipe(trial), self.networks.get(trial)
        trainer = self._trainer(self.context.images, recipe, rung)
        duration = self._within_useful_epochs(duration, trial, recipe, self.run.policy.race.rung_epoch_share)
        checkpoint = self.run.checkpoint(rung_name(trial.id, rung)) if self.context.executor.is_local else None
        return TrainingJob(trainer, network, trial.size, duration, description, checkpoint, self.race_images)

    def final_job(self, trial: Trial, recipe: Recipe, duration: Duration) -> TrainingJob:
        run, images, validation = self.run, self.dataset.train, self.dataset.validation
        targets = self._teacher_targets()
        if targets and run.request.training.label_smoothing is None:  # the teacher regularises, and better
            recipe = recipe.replace(label_smoothing=0)
        joins = recipe.use_validation and len(validation) >= run.policy.training.least_joining_share * len(images)
        trainer = self._trainer(images, recipe, self.state.rungs)
        trainer = replace(trainer, together=True, teacher_targets=targets, joining=validation if joins else None)
        duration = self._within_useful_epochs(duration, trial, recipe, 1)
        return TrainingJob(trainer, self.networks.get(trial), trial.size, duration, "Training", run.checkpoint(FINAL))

    def _trainer(self, images: ImageSet, recipe: Recipe, rung: int) -> Trainer:
        """A trainer with a seed of its own for each rung."""
        return replace(
            self.context.trainer(images, recipe, self.state.augmentation), seed=16 * self.context.seed + rung
        )

    def _within_useful_epochs(self, duration: Duration, trial: Trial, recipe: Recipe, share: float) -> Duration:
        """Unless the epochs are given, a training ends after this share of those that the recipe finds useful."""
        most = recipe.most_epochs(trained_params(self.networks.get(trial)), self.context.training_images)
        return replace(duration, epochs=most * share) if most and duration.epochs is None else duration

    def _teacher_targets(self) -> TeacherTargets | None:
        """Those that the stage `Distil` has left in the folder."""
        if not is_whole(path := self.run.folder.teacher_targets):
            return None
        stored, metadata = read_tensors(path)
        return TeacherTargets.of(
            metadata["teacher"], stored["rows"].numpy(), stored["features"], len(self.dataset.train.store)
        )

    def closing_seconds(self, trial: Trial) -> float:
        return self._closing_seconds(trial.cost)

    def _closing_seconds(self, cost: Cost) -> float:
        dataset, throughput = self.dataset, self.context.throughput
        latency_ms = cost.latency_ms or 1e3 * throughput.forward_seconds(cost.training_cost, usable_cores())
        images = len(dataset.validation) + min(len(dataset.train), CALIBRATION_IMAGES)
        timing = 100 * latency_ms / 1e3  # the calls of a slow network; a fast one's fit in the fixed part
        scoring = throughput.forward_seconds(cost.training_cost, images) + dataset.testing_seconds(latency_ms)
        return 4 + cost.params / 5e6 + timing + 1.2 * scoring

    def shortest_run_seconds(self, cost: Cost) -> float:
        """The time to start a network of this cost, choose its augmentation, train it for a few steps and close."""
        images, throughput = len(self.dataset.train), self.context.throughput
        passes = 9  # the probe, the norms, and one for each augmentation to test
        opening = throughput.forward_seconds(cost.training_cost, passes * min(images, CALIBRATION_IMAGES))
        training = throughput.training_seconds(cost.training_cost, min(1000, 2 * images))
        return opening + training + self._closing_seconds(cost)


class ChooseAugmentation(Stage):
    """Tests which augmentations leave the labels alone. That is a property of the data, so one network serves all."""

    name, phase = "augmentation", "finalists"

    def __init__(self, learner: ImageLearner) -> None:
        self._learner = learner

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        for trial in trials[:-1]:
            with suppress(MemoryExhaustedError):  # the next one may be smaller
                self._choose_with(trial)
                return trials
        self._choose_with(trials[-1])
        return trials

    def _choose_with(self, trial: Trial) -> None:
        learner, context, recipe = self._learner, self._learner.context, self._learner.recipe(trial)
        with reporting_exhausted_memory():
            chosen = context.augmentation(context.images, recipe, learner.networks.get(trial), trial.size)
        learner.state.augmentation = chosen
        say(f"Augmentation: {', '.join(chosen) or 'none'}")
