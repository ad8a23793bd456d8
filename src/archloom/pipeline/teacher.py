"""Choosing a larger pretrained model to learn from, and running it over the training images once."""

import copy
import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import nn

from archloom.cost.measure import count_network
from archloom.data.images import ImageSet
from archloom.networks.donors import Donor, load_donor
from archloom.networks.hub import UnreachableWeightsError
from archloom.networks.weights import is_whole, read_tensors, write_tensors
from archloom.pipeline.setup import Setup
from archloom.pipeline.teacher_tuning import STAGE, tune, tuned_features, tuning_images
from archloom.progress import progress_bar
from archloom.runs.journal import Teacher
from archloom.runs.ledger import Ledger
from archloom.training.checkpoints import Checkpoint
from archloom.training.distillation import TeacherTargets
from archloom.training.evaluation import run_over


class _Rung(NamedTuple):
    name: str
    size: int
    work: float


_SIZES = (128, 160, 224)
# A small model at a large size teaches as well as a large one at a small size, for a quarter of the time.
_DEFAULT_TEACHERS = [
    *(_Rung("mobilenetv3_large_100.ra_in1k", size, 8.8e3 * size**2) for size in _SIZES),
    *(_Rung("convnext_tiny.in12k_ft_in1k", size, 102e3 * size**2) for size in _SIZES),
]
_UNTIMED_WORK, _EPOCHS_WORTH_TUNING = 250e6, 20
_LEAST_ADVANTAGE = 1.7  # the teacher's work over the student's
_LEAST_COVER = 0.3  # of the images
_MOST_IMAGES, _CHUNK, _TIMED_IMAGES = 100_000, 64, 32


def _largest(rungs: list[_Rung]) -> _Rung | None:
    return max(rungs, key=lambda each: each.work, default=None)


class Teaching:
    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        self._setup, self._ledger, self._task = setup, ledger, setup.task
        self._donors: dict[str, Donor] = {}

    def choose(self, student_work: int) -> Teacher | None:
        """The named teacher, or the best of the default ones that can be had."""
        request = self._setup.plan.request
        named = request.training.teacher
        uses_donors = "assemble" in self._setup.methods or "finetune" in self._setup.methods
        if named is False or (named is None and not (uses_donors and request.assemble.zoo is None)):
            return None
        ladder = self._sizes_of(named) if named else _DEFAULT_TEACHERS
        while ladder:
            teacher, needed = None, ladder[0].name  # the smallest is timed
            try:
                if teacher := self._best(ladder, student_work, is_named=bool(named)):
                    self._load(needed := teacher.name)
                return teacher
            except UnreachableWeightsError as error:
                ladder = [each for each in ladder if each.name != needed]
                lost = f"the teacher {needed}" if ladder else "a teacher"
                self._task.decided.note(f"Going on without {lost}. {error}")
        return None

    def _best(self, ladder: list[_Rung], student_work: int, is_named: bool) -> Teacher | None:
        """The best that its time can tune, or else just run, among those clearly larger than the student."""
        task, seconds = self._task, self._setup.plan.teaching_seconds()
        images, least = min(task.training_images, _MOST_IMAGES), _LEAST_ADVANTAGE * student_work
        if seconds is None:
            to_run, to_tune = _UNTIMED_WORK, _UNTIMED_WORK * ((task.epochs or 0) >= _EPOCHS_WORTH_TUNING)
        else:
            work = seconds * self._work_a_second(ladder[0])
            to_run, to_tune = work / images, work / tuning_images(images)
        tuned = _largest([each for each in ladder if least <= each.work <= to_tune])
        best = tuned or _largest([each for each in ladder if each.work <= to_run]) or ladder[0]
        if not (is_named or (to_run >= _LEAST_COVER * best.work and best.work >= least)):
            return None
        return Teacher(name=best.name, size=best.size, is_tuned=tuned is not None)

    def _work_a_second(self, rung: _Rung) -> float:
        """A forward pass of a large network is far faster than the training of a small one suggests."""
        network = copy.deepcopy(self._load(rung.name).features(rung.size))  # the donor's own units stay on the CPU
        images = self._task.images[:_TIMED_IMAGES]
        return rung.work * len(images) / self._task.backend.time(lambda: self._run(network, images, rung.size))

    def _sizes_of(self, name: str) -> list[_Rung]:
        donor = self._load(name)
        sizes = [size for size in _SIZES if donor.runs_at(size)] or [donor.native_size]
        per_pixel = count_network(donor.features(sizes[0]), sizes[0]).work / sizes[0] ** 2
        return [_Rung(name, size, per_pixel * size**2) for size in sizes]

    def hints(self, augmentation: Collection[str]) -> TeacherTargets | None:
        """For as many images as the time allows. They are kept, so that a resumed run learns from the same."""
        teacher, task, path = self._ledger.journal.teacher, self._task, self._ledger.folder.hints
        if teacher is None:
            return None
        images = (self._setup.dataset.train + self._setup.dataset.validation).sample(_MOST_IMAGES, task.seed)
        stored, metadata = read_tensors(path) if is_whole(path) else ({}, {})
        chunks, tuned_weights = list(stored.values()), self._ledger.folder.stage_weights(STAGE)
        if "complete" not in metadata:
            allowed, donor = self._setup.plan.teaching_seconds(), self._load(teacher.name)
            end = math.inf if allowed is None else task.deadline("teaching", 1.2 * allowed)
            if teacher.is_tuned and not is_whole(tuned_weights):
                chunks.clear()  # any are another network's
                path.unlink(missing_ok=True)
                if not tune(donor, teacher.size, self._setup, self._ledger, augmentation):
                    task.decided.note("The teacher could not be fine-tuned, and is used as it is.")
                    self._ledger.record(teacher=(teacher := teacher.replace(is_tuned=False)))
            if teacher.is_tuned:
                network = tuned_features(donor, teacher.size, self._setup, self._ledger)
            else:
                network = donor.features(teacher.size)

            def save() -> None:
                write_tensors(path, {"features": torch.cat(chunks)})
                self._ledger.record()

            checkpoint = Checkpoint(path, save)
            with progress_bar(f"Running {teacher.name}") as update:
                for first in range(sum(map(len, chunks)), len(images), _CHUNK):
                    chunks.append(self._run(network, images[first : first + _CHUNK], teacher.size))
                    update(first / len(images))
                    if task.clock.seconds > end:
                        break
                    checkpoint.journal_if_due()
            write_tensors(path, {"features": torch.cat(chunks)}, complete="")
        tuned_weights.unlink(missing_ok=True)
        features, self._donors = torch.cat(chunks), {}
        described = f"{teacher.name} at {teacher.size} px" + ", fine-tuned" * teacher.is_tuned
        return TeacherTargets.of(described, images.rows[: len(features)], features, len(images.store))

    def _run(self, network: nn.Module, images: ImageSet, size: int) -> torch.Tensor:
        return run_over(network, images, size, self._task.backend).half()

    def _load(self, name: str) -> Donor:
        if name not in self._donors:
            self._donors[name] = load_donor(name, downloading=self._task.clock.paused)
        return self._donors[name]
