"""The final training, and the calibration after it."""

import numpy as np
import pytest
import torch
from torch import nn

import archloom
from archloom import Budget
from archloom.clock import Duration
from archloom.training.evaluation import run_over, scale_logits
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH
from archloom.training.trainer import Trainer
from tests.making import CPU, image_set, noise_images, striped_images, write_folder


def test_the_validation_figure_is_from_before_those_images_are_learned():
    """Noise can only be memorised: at chance while it is held out, and well above once it is trained on."""
    images = image_set(noise_images("ab", 100))
    held_out, rest = images.hold_out(0.4, 80)
    network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(192), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 2))
    summary = Trainer(rest, FROM_SCRATCH, joining=held_out).train(network, 8, Duration(epochs=100))
    assert summary.held_out.accuracy < 0.65
    assert np.mean(run_over(network, held_out, 8, CPU).argmax(1).numpy() == held_out.labels) > 0.9


@pytest.mark.usefixtures("now")
@pytest.mark.slow
def test_fine_tuning_ends_early_unless_epochs_are_given(zoo, tmp_path):
    """The donor has over 1,000 parameters for each of these images."""
    data, options = write_folder(tmp_path / "data", striped_images(16)), {"size": 32, "budget": Budget(time="1h")}
    ended = archloom.train(zoo[0], data, out=tmp_path / "ended", **options)
    given = archloom.train(zoo[0], data, out=tmp_path / "given", epochs=33, **options)
    assert (int(ended.training.epochs), int(given.training.epochs)) == (30, 33)


def test_small_networks_and_those_from_scratch_may_train_for_longer():
    assert FINE_TUNING.most_epochs(10_000, 1000) == 10 * FINE_TUNING.most_epochs(1_000_000, 1000)
    assert FROM_SCRATCH.most_epochs(1_000_000, 1000) is None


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
    scale_logits(network, images, 2)
    torch.testing.assert_close(network(images).softmax(1), (before * (1 + is_scaled)).softmax(1))
