"""Learning from a teacher."""

from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import archloom
from archloom import Budget
from archloom.backends.backend import Backend
from archloom.clock import Duration
from archloom.data.dataset import read_dataset
from archloom.records.result import Result
from archloom.run.run import Run
from archloom.run.stage import Deadline
from archloom.stages import distil
from archloom.stages.teachers import ChooseTeacher, TeacherState
from archloom.targets.cost import Cost
from archloom.training.distillation import TeacherTargets
from archloom.training.evaluation import run_over
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH
from archloom.training.trainer import Trainer
from tests.making import CPU, Crash, context_for, crash_repeatedly, image_set, noise_images, striped_images, weights


def test_a_teacher_s_targets_teach_what_the_labels_do_not():
    images = image_set(noise_images("ab", 200))
    pixel = torch.from_numpy(images.store.read(np.s_[:])[:, 0, 0, :1] / 255)
    targets = TeacherTargets.of("planted", images.rows[::2], pixel[::2], len(images))

    def explained(targets):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(192), nn.Linear(192, 4), nn.Linear(4, 2))
        Trainer(images, FROM_SCRATCH, teacher_targets=targets).train(network, 8, Duration(epochs=40))
        features = np.c_[run_over(network[:3], images, 8, CPU), np.ones(len(images))]
        return 1 - np.linalg.lstsq(features, pixel)[1].item() / len(images) / pixel.var().item()

    assert explained(targets) > 0.6 > 0.2 > explained(None)


@pytest.fixture
def taught(stripes, zoo, policy):
    """Trains the smaller donor with the larger one as its fine-tuned teacher."""
    changes = policy("teacher = {epochs_worth_tuning = 1, sizes = [32], tuning_epochs = 1, least_advantage = 0}")
    options = {"size": 16, "epochs": 2, "training": {"teacher": zoo[1]}, **changes}
    return lambda out: archloom.train(zoo[0], stripes, out=out, **options)


def test_a_named_teacher_leaves_no_trace_in_the_model(stripes, quick, zoo, finished_run, tmp_path):
    result = archloom.search(stripes, out=tmp_path, budget=Budget(params="60k"), training={"teacher": zoo[1]}, **quick)
    assert result.training.teacher.startswith(zoo[1])
    assert (result.params, result.test_accuracy > 0.85) == (Result.read(finished_run / "result.json").params, True)


@pytest.mark.slow
def test_a_tuned_teacher_learns_from_the_training_images_alone(taught, stripes, tmp_path, monkeypatch):
    train, seen = Trainer.train, []

    def recording(self, network, size, duration, checkpoint, description):
        if description == "Tuning the teacher":
            seen.append((set(self.examples.rows), self.joining))
        return train(self, network, size, duration, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", recording)
    assert taught(tmp_path).training.teacher.endswith("fine-tuned")
    assert seen == [(set(read_dataset(stripes, 16).train.rows), None)]
    assert not list(tmp_path.glob("work/*teacher*"))


@pytest.mark.slow
def test_a_run_stopped_while_its_teacher_learns_or_runs_ends_as_an_unbroken_one(taught, tmp_path, monkeypatch):
    def due_and_stopping_once(run):
        if run.folder.teacher_targets.exists() and not stops:
            stops.append(len(load_file(run.folder.teacher_targets)["features"]))
            raise Crash
        return True

    taught(tmp_path / "unbroken")
    stops = []
    monkeypatch.setattr(Run, "is_save_due", property(due_and_stopping_once))
    crashes, _ = crash_repeatedly(monkeypatch, partial(taught, tmp_path / "resumed"))
    assert (crashes[0], stops) == ("checkpoint-teacher", [64])
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "unbroken"), rtol=0, atol=0)


@pytest.mark.slow
def test_a_teacher_whose_tuning_diverges_is_used_as_it_is(taught, tmp_path, monkeypatch):
    monkeypatch.setattr(distil, "FINE_TUNING", FINE_TUNING.replace(learning_rate=float("inf")))
    result = taught(tmp_path)
    assert result.training.teacher.endswith("at 32 px")
    assert any("could not be fine-tuned" in note for note in result.notes)


@pytest.mark.parametrize(("seconds_a_batch", "is_tuned"), [(0.01, True), (5, False)])
def test_with_a_time_limit_the_teacher_is_tuned_only_if_it_is_fast_enough(
    zoo, now, monkeypatch, seconds_a_batch, is_tuned
):
    """Of ten minutes the teacher has about 94 s, and tuning on 180 images costs as much as 118 timed batches."""
    monkeypatch.setattr(Backend, "time", lambda *_: seconds_a_batch)
    context = context_for(image_set(striped_images(60)), budget=Budget(time="10m"), training={"teacher": zoo[1]})
    ChooseTeacher(context).run([SimpleNamespace(cost=Cost(1, 1, training_cost=1))], Deadline())
    assert context.run.track(TeacherState).teacher.is_tuned == is_tuned


def test_a_teacher_that_does_not_fit_in_memory_is_left_out(taught, tmp_path, monkeypatch):
    monkeypatch.setattr(distil, "run_over", Mock(side_effect=MemoryError))
    result = taught(tmp_path)
    assert (result.training.teacher, "not enough memory for the teacher" in result.notes[0]) == (None, True)
