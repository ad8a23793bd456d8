"""Training an image classifier."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.clock import Duration
from archloom.data.batches import make_batch
from archloom.data.images import ImageSet
from archloom.data.resident import to_device
from archloom.nn.layers import DropsPaths, trained_norms
from archloom.records.result import TrainingSummary
from archloom.training.auxiliary import WithAuxiliaryHead
from archloom.training.checkpoints import Checkpoint, TrainingState
from archloom.training.distillation import Student, TeacherTargets
from archloom.training.evaluation import calibrate_norms, finite, validate
from archloom.training.loop import Loop, start_training_mode
from archloom.training.memory import fitting_batch
from archloom.training.optimiser import Optimiser

_JOINING, _CATCHING_UP = 0.8, 3  # when the validation images join, and how much more often they then come


@dataclass(frozen=True)
class Trainer(Loop[ImageSet]):
    augmentation: Collection[str] = ()
    _: KW_ONLY
    teacher_targets: TeacherTargets | None = None
    joining: ImageSet | None = None  # validation images, which are scored and then trained on for the last stretch

    def within_memory(self, network: nn.Module, size: int) -> Self:
        return self.with_smaller_batches(fitting_batch(network, size, self.recipe.batch_size, self.backend.device))

    def train(
        self, network: Any, size: int, duration: Duration, checkpoint: Checkpoint | None = None, description: str = ""
    ) -> TrainingSummary:
        images, trained = self.examples, network
        if self.recipe.auxiliary_weight:
            trained = WithAuxiliaryHead(network, size, images.classes)
        student = Student.of(trained, size, self.teacher_targets)
        trained = trained if student is None else student
        early = self._drawing_from(images)
        late = self._drawing_from(sum([self.joining] * _CATCHING_UP, start=images)) if self.joining else early
        droppers = [layer for layer in network.modules() if isinstance(layer, DropsPaths)]

        def advance(optimiser: Optimiser, state: TrainingState) -> Tensor:
            for layer in droppers if self.recipe.drop_path else ():
                vars(layer)["drop_rate"] = self.recipe.drop_path * state.progress  # a module's own __setattr__ is slow
            if self.joining is not None and state.progress >= _JOINING and state.held_out is None:
                calibrate_norms(network, images, size, self.backend, trained_norms(network))
                state.held_out = finite(validate(network, self.joining, size, self.backend))
                start_training_mode(trained)
            source = early if state.held_out is None else late
            distilling = None if student is None else partial(student.loss, source.chosen(state.step).rows)
            return self.step(trained, optimiser, *source.batch(state.step, size), distilling)

        state = self.fit(trained, advance, duration, checkpoint, description)
        for layer in droppers:
            layer.drop_rate = 0
        calibrate_norms(network, images, size, self.backend, trained_norms(network))
        teacher = self.teacher_targets.teacher if self.teacher_targets and student else None
        return self.summary(network, state).replace(
            augmentation=list(self.augmentation), teacher=teacher, held_out=state.held_out
        )

    def _drawing_from(self, images: ImageSet) -> Self:
        evened = images.evened() if self.recipe.repeats_rare_classes else images
        return replace(self, examples=evened, recipe=self.recipe.replace(batch_size=self.batch_size))

    def halves(self) -> tuple[Self, Self]:
        images = self.examples.sample(len(self.examples), self.seed)
        images = images[np.argsort(images.labels, kind="stable")]  # so that each half has half of every class
        return replace(self, examples=images[::2]), replace(self, examples=images[1::2])

    def chosen(self, step: int) -> ImageSet:
        count = len(self.examples)
        epoch, offset = divmod(self.turn(step) * self.batch_size, count)
        indices = _order(self.seed, epoch, count)[offset : offset + self.batch_size]
        if len(indices) < self.batch_size:
            indices = np.concatenate([indices, _order(self.seed, epoch + 1, count)[: self.batch_size - len(indices)]])
        return self.examples[indices]

    def batch(self, step: int, size: int) -> tuple[Tensor, Tensor]:
        chosen, rng = self.chosen(step), np.random.default_rng([self.seed, 1, self.turn(step)])
        images = make_batch(chosen, size, self.augmentation, rng, device=self.backend.device)
        return images, to_device(chosen.labels, self.backend.device)

    def loss(self, network: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        criterion = partial(F.cross_entropy, target=targets, label_smoothing=self.recipe.label_smoothing)
        with self.backend.autocast():
            if not isinstance(logits := network(inputs), tuple):
                return criterion(logits)
            main, auxiliary = map(criterion, logits)
            return main + self.recipe.auxiliary_weight * auxiliary


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
