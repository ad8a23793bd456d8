"""What the default search decides, and what it adds to a plain training."""

from functools import partial

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import archloom
from archloom import ArchloomError, Budget
from archloom.data.dataset import read_dataset
from archloom.methods.assemble import zoo as zoo_module
from archloom.pipeline import portfolio, teacher, teacher_tuning
from archloom.pipeline.plan import Plan
from archloom.pipeline.request import make_request
from archloom.runs.clock import Clock, Duration
from archloom.runs.result import Result
from archloom.training.checkpoints import Checkpoint
from archloom.training.distillation import TeacherTargets
from archloom.training.evaluation import run_over, sharpen
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH
from archloom.training.trainer import Trainer
from tests.making import CPU, image_set, noise_images, striped_images, write_folder


@pytest.fixture
def no_hub(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)


def test_a_stock_model_races_and_the_field_halves(stripes, quick, tmp_path):
    result = archloom.search(stripes, out=tmp_path, **quick)
    raced = [each for each in result.candidates if each.race]
    assert len(raced) == 4
    assert sum(each.stock for each in raced) == 1
    assert sum(len(each.race) == 2 for each in raced) <= 2
    last = [each for each in raced if len(each.race) == max(len(other.race) for other in raced)]
    lowest, winner = min(last, key=lambda each: each.validation_loss), result.candidates[result.winner]
    assert winner == lowest or (winner in last and winner.macs < lowest.macs and winner.race[-1] >= lowest.race[-1])


def test_more_time_never_means_fewer_finalists():
    plans = [Plan(make_request(Budget(time=f"{seconds}s"), None, {}), Clock()) for seconds in (15, 60, 180, 3600)]
    assert [plan.finalists(seconds_an_image=0.003) for plan in plans] == [1, 2, 4, 8]


def test_the_race_gets_more_time_the_less_the_winner_needs():
    plan = Plan(make_request(Budget(time="180s"), None, {}), Clock())
    assert plan.race_share(60) < plan.race_share(15) == plan.race_share() < plan.race_share(7) < plan.race_share(1)


def test_without_pretrained_weights_it_trains_from_scratch_and_says_so(stripes, tmp_path, no_hub, capsys):
    result = archloom.search(stripes, out=tmp_path / "a", epochs=8, budget=Budget(macs="1M"))
    assert (result.donors, result.test_accuracy > 0.8) == ([], True)
    assert all("No pretrained weights" in text for text in (result.notes[0], capsys.readouterr().err))
    with pytest.raises(ArchloomError, match="Cannot download"):
        archloom.search(stripes, out=tmp_path / "b", method="finetune")


def test_one_donor_that_cannot_be_had_does_not_stop_the_others(stripes, zoo, no_hub, monkeypatch, capsys):
    monkeypatch.setattr(zoo_module, "DEFAULT_ZOO", {"resnet18": 0, zoo[0]: 0})
    assert archloom.check(stripes, size=32).methods == ["assemble"]
    assert "Going on without resnet18" in capsys.readouterr().err


def test_under_a_very_small_limit_two_methods_race(stripes, zoo, no_hub, monkeypatch, tmp_path):
    monkeypatch.setattr(zoo_module, "DEFAULT_ZOO", {zoo[0]: 0})
    monkeypatch.setattr(portfolio, "_AMPLE_EPOCHS", 6)
    limit = Budget(params=archloom.check(stripes, size=32).smallest.params + 10)
    result = archloom.search(stripes, out=tmp_path, size=32, epochs=6, budget=limit, assemble={"passes": 2})
    assert {each.method for each in result.candidates if each.race} == {"assemble", "relational"}
    assert {result.method, *result.other_searches} == {"assemble", "relational"}
    assert archloom.check(stripes, size=32, budget=Budget(params=limit.params // 2)).methods == ["relational"]


def test_the_validation_figure_is_from_before_those_images_are_learned():
    """Noise can only be memorised: at chance while it is held out, and well above once it is trained on."""
    images = image_set(noise_images("ab", 100))
    held_out, rest = images.hold_out(0.4, 80)
    network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(192), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 2))
    summary = Trainer(rest, FROM_SCRATCH, joining=held_out).train(network, 8, Duration(epochs=100))
    assert summary.held_out.accuracy < 0.65
    assert np.mean(run_over(network, held_out, 8, CPU).argmax(1).numpy() == held_out.labels) > 0.9


def test_hints_teach_what_the_labels_do_not():
    images = image_set(noise_images("ab", 200))
    hint = torch.from_numpy(images.store.read(np.s_[:])[:, 0, 0, :1] / 255)
    hints = TeacherTargets.of("planted", images.rows[::2], hint[::2], len(images))

    def explained(hints):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(192), nn.Linear(192, 4), nn.Linear(4, 2))
        Trainer(images, FROM_SCRATCH, teacher_targets=hints).train(network, 8, Duration(epochs=40))
        features = np.c_[run_over(network[:3], images, 8, CPU), np.ones(len(images))]
        return 1 - np.linalg.lstsq(features, hint)[1].item() / len(images) / hint.var().item()

    assert explained(hints) > 0.6 > 0.2 > explained(None)


def test_a_named_teacher_leaves_no_trace_in_the_model(stripes, quick, zoo, finished_run, tmp_path):
    result = archloom.search(stripes, out=tmp_path, budget=Budget(params="60k"), training={"teacher": zoo[1]}, **quick)
    assert result.training.teacher.startswith(zoo[1])
    assert (result.params, result.test_accuracy > 0.85) == (Result.read(finished_run / "result.json").params, True)


def test_fine_tuning_ends_early_unless_epochs_are_given(zoo, tmp_path):
    """The donor has over 1,000 parameters for each of these images."""
    data, options = write_folder(tmp_path / "data", striped_images(16)), {"size": 32, "budget": Budget(time="1h")}
    ended = archloom.train(zoo[0], data, out=tmp_path / "ended", **options)
    given = archloom.train(zoo[0], data, out=tmp_path / "given", epochs=33, **options)
    assert (int(ended.training.epochs), int(given.training.epochs)) == (30, 33)


def test_small_networks_and_those_from_scratch_may_train_for_longer():
    assert FINE_TUNING.most_epochs(10_000, 1000) == 10 * FINE_TUNING.most_epochs(1_000_000, 1000)
    assert FROM_SCRATCH.most_epochs(1_000_000, 1000) is None


@pytest.fixture
def with_a_tuned_teacher(zoo, quick, monkeypatch):
    monkeypatch.setattr(teacher, "_EPOCHS_WORTH_TUNING", 1)
    monkeypatch.setattr(teacher, "_SIZES", (64,))
    return {**quick, "epochs": 2, "budget": Budget(params="20k"), "training": {"teacher": zoo[1]}}


def test_a_tuned_teacher_learns_from_the_training_images_alone(stripes, with_a_tuned_teacher, tmp_path, monkeypatch):
    train, seen = Trainer.train, []

    def recording(self, network, size, length, checkpoint, description):
        if description == "Tuning the teacher":
            seen.append((set(self.examples.rows), self.joining))
        return train(self, network, size, length, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", recording)
    result = archloom.search(stripes, out=tmp_path, **with_a_tuned_teacher)
    assert result.training.teacher.endswith("fine-tuned")
    assert seen == [(set(read_dataset(stripes, 32).train.rows), None)]
    assert not list(tmp_path.glob("work/*teacher*"))


@pytest.mark.parametrize("stopped_in", [(Checkpoint, "save"), (Checkpoint, "journal_if_due")])
def test_a_run_stopped_at_its_teacher_ends_as_an_unbroken_one(
    stripes, with_a_tuned_teacher, tmp_path, monkeypatch, stopped_in
):
    original = getattr(*stopped_in)

    def then_stop(checkpoint, *arguments):
        original(checkpoint, *arguments)
        if checkpoint.path.name in ("checkpoint-teacher.safetensors", "hints.safetensors"):
            raise KeyboardInterrupt

    archloom.search(stripes, out=tmp_path / "unbroken", **with_a_tuned_teacher)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        for module in (teacher, teacher_tuning):
            patched.setattr(module, "Checkpoint", partial(Checkpoint, interval_seconds=0))
        patched.setattr(*stopped_in, then_stop)
        archloom.search(stripes, out=tmp_path / "resumed", **with_a_tuned_teacher)
    archloom.search(stripes, out=tmp_path / "resumed", **with_a_tuned_teacher)
    torch.testing.assert_close(*(load_file(tmp_path / run / "model.safetensors") for run in ("unbroken", "resumed")))


def test_a_teacher_whose_tuning_diverges_is_used_as_it_is(stripes, with_a_tuned_teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher_tuning, "FINE_TUNING", FINE_TUNING.replace(learning_rate=float("inf")))
    result = archloom.search(stripes, out=tmp_path, **with_a_tuned_teacher)
    assert result.training.teacher.endswith("at 64 px")
    assert any("could not be fine-tuned" in note for note in result.notes)


def test_confidences_match_accuracy_where_labels_are_noisy(quick, tmp_path):
    """Three labels in ten are wrong, so a calibrated model is 70% sure; its heavy smoothing alone would give 45%."""
    images, names = list(striped_images(400).values()), "abc"
    mixed = {name: images[at][:280] + images[at - 1][280:] for at, name in enumerate(names)}
    data, options = write_folder(tmp_path / "data", mixed), {"epochs": 3, "training": {"label_smoothing": 0.6}}
    archloom.train(quick["assemble"]["zoo"][1], data, out=tmp_path / "run", size=32, **options)
    answers = archloom.predict(tmp_path / "run", np.stack(striped_images(50, seed=1)["down"]))
    assert np.mean([each.confidence for each in answers]) == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize(("ending", "is_scaled"), [([], True), ([nn.LogSoftmax(1)], True), ([nn.Tanh()], False)])
def test_calibration_changes_nothing_but_the_temperature(ending, is_scaled):
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(192, 3), *ending), torch.rand(4, 3, 8, 8) * 9
    before = network(images)
    sharpen(network, images, 2)
    torch.testing.assert_close(network(images).softmax(1), (before * (1 + is_scaled)).softmax(1))
