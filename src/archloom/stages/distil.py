"""Making the teacher's targets: its features of the training images, which the winner then learns to predict."""

import torch
from torch import nn

from archloom.clock import Duration
from archloom.networks.assembly import Assembly
from archloom.networks.weights import is_whole, load_weights, read_tensors, write_tensors
from archloom.progress import progress_bar
from archloom.records.result import FINAL
from archloom.run.stage import Deadline, Stage
from archloom.run.trial import Trial
from archloom.searching.stitching import initialise_without_search
from archloom.stages.images import ImageLearner
from archloom.stages.teachers import ChooseTeacher, Teacher, TeacherState
from archloom.training.evaluation import run_over
from archloom.training.invariance import Features
from archloom.training.jobs import TrainingJob, TrainingResult
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory
from archloom.training.recipes import FINE_TUNING

_TUNING = "teacher"  # the name of its training
_CHUNK = 64


class Distil(Stage):
    """Runs the teacher over as many images as its time allows. The targets are stored for a resumed run."""

    name, phase = "distil", "teacher"

    def __init__(self, learner: ImageLearner, teachers: ChooseTeacher) -> None:
        self._learner, self._context, self._run, self._teachers = learner, learner.context, learner.run, teachers
        self._state, self._policy = learner.run.track(TeacherState), learner.run.policy.teacher
        self._path, self._tuned_weights = self._run.folder.teacher_targets, self._run.folder.weights_after(_TUNING)

    def seconds(self, trials: list[Trial]) -> float | None:
        return self._run.plan.teacher_seconds()

    def is_intact(self) -> bool:
        return self._state.teacher is None or is_whole(self._path) or FINAL in self._run.journal.trainings

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        try:
            with reporting_exhausted_memory():
                if self._state.teacher and not (is_whole(self._path) and "teacher" in read_tensors(self._path)[1]):
                    self._write_targets(self._state.teacher, deadline)
        except MemoryExhaustedError:
            self._run.note("There was not enough memory for the teacher, so none is used.")
            self._state.teacher = None
            self._path.unlink(missing_ok=True)
        self._tuned_weights.unlink(missing_ok=True)
        self._teachers.release()
        return trials

    def _write_targets(self, teacher: Teacher, deadline: Deadline) -> None:
        """Until it is complete, the file has neither the teacher's name nor the images' rows."""
        if teacher.is_tuned and not is_whole(self._tuned_weights):
            self._path.unlink(missing_ok=True)  # any features are another network's
            if not self._tune(teacher, deadline):
                self._run.note("The teacher could not be fine-tuned, and is used as it is.")
                self._state.teacher = teacher = teacher.replace(is_tuned=False)
        context, dataset, network = self._context, self._learner.dataset, self._features(teacher)
        images = (dataset.train + dataset.validation).sample(self._policy.most_images, context.seed)
        chunks = [read_tensors(self._path)[0]["features"]] if is_whole(self._path) else []
        with progress_bar(f"Running {teacher.name}") as update:
            for first in range(sum(map(len, chunks)), len(images), _CHUNK):
                chunks.append(run_over(network, images[first : first + _CHUNK], teacher.size, context.backend).half())
                update(first / len(images))
                if deadline.is_within(0, self._policy.overrun):
                    break
                if self._run.is_save_due:
                    write_tensors(self._path, {"features": torch.cat(chunks)})
                    self._run.save()
        features = torch.cat(chunks)
        rows = torch.from_numpy(images.rows[: len(features)])
        write_tensors(self._path, {"features": features, "rows": rows}, teacher=teacher.describe())

    def _tune(self, teacher: Teacher, deadline: Deadline) -> bool:
        """Fine-tunes the teacher briefly, so that its features stress what tells the classes apart.

        Returns whether its weights are now in the folder. The validation images stay out, and so stay honest.
        """
        context, donor = self._context, self._teachers.load(teacher.name).for_whole_use(teacher.size)
        whole = Assembly.whole(donor, teacher.size, context.images.classes)
        network = initialise_without_search(whole, {donor.record.name: donor}, context)
        trainer = context.trainer(context.images, FINE_TUNING, self._learner.state.augmentation)
        batch_size = min(FINE_TUNING.batch_size, self._run.request.training.batch_size or FINE_TUNING.batch_size)
        duration = Duration(self._policy.tuning_epochs, deadline.left(self._policy.tuning_share))
        checkpoint, trainer = self._run.checkpoint(_TUNING), trainer.with_smaller_batches(batch_size)
        job = TrainingJob(trainer, network, teacher.size, duration, "Tuning the teacher", checkpoint)
        if isinstance(outcome := job(context.backend.device), TrainingResult):
            write_tensors(self._tuned_weights, outcome.weights)
        checkpoint.path.unlink(missing_ok=True)
        return isinstance(outcome, TrainingResult)

    def _features(self, teacher: Teacher) -> nn.Module:
        donor, size = self._teachers.load(teacher.name), teacher.size
        if not teacher.is_tuned:
            return donor.features(size)
        donor = donor.for_whole_use(size)
        network = Assembly.whole(donor, size, self._context.images.classes).build({donor.record.name: donor})
        return Features(load_weights(network, self._tuned_weights), size).eval()
