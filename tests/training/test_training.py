import copy
import itertools
import signal
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits
from torch import nn
from torch.testing import assert_close

from archloom.backends.cpu.backend import CPU
from archloom.clock import Duration
from archloom.data.batches import CROPS, FLIPS, make_batch
from archloom.errors import DivergedError
from archloom.interrupts import handling
from archloom.training import loop
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import adapt_norms, validate
from archloom.training.invariance import harmless_augmentations
from archloom.training.optimiser import orthogonalised
from archloom.training.recipes import FROM_SCRATCH
from archloom.training.trainer import Trainer
from tests.making import image_set, striped_images

STRIPES = image_set(striped_images(40))
FRESH = striped_images(20, seed=2)


def small_network():
    return timm.create_model("test_efficientnet", num_classes=3, drop_rate=0.1)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.slow
def test_training_from_scratch_learns(precision):
    network = small_network()
    summary = Trainer(STRIPES, FROM_SCRATCH, ["shift"], backend=replace(CPU, precision=precision)).train(
        network, 32, Duration(epochs=12)
    )
    assert summary.epochs == 12
    assert validate(network, image_set(striped_images(30, seed=1)), 32, CPU).accuracy > 0.9


def test_adapted_norms_leave_a_network_s_answers_alone_even_in_training():
    network, darker = (
        small_network(),
        image_set({name: [each // 3 for each in images] for name, images in FRESH.items()}),
    )
    Trainer(STRIPES, FROM_SCRATCH).train(network, 32, Duration(epochs=3))
    images, unadapted = make_batch(darker, 32), copy.deepcopy(network)
    before = network.forward_features(images)
    adapt_norms(network, darker, 32, CPU)
    assert_close(network.forward_features(images), before, atol=1e-4, rtol=1e-3)
    moved, moved_without = ((each.train().forward_features(images) - before).norm() for each in (network, unadapted))
    assert moved < 0.05 * moved_without


def test_an_interrupted_training_ends_as_an_unbroken_one(tmp_path):
    unbroken = small_network()
    broken, resumed = copy.deepcopy(unbroken), copy.deepcopy(unbroken)
    trainer, steps = Trainer(STRIPES, FROM_SCRATCH, FLIPS + CROPS), itertools.count()
    trainer.train(unbroken, 32, Duration(epochs=3))
    broken.register_forward_hook(lambda *_: signal.raise_signal(signal.SIGINT) if next(steps) == 4 else None)
    with pytest.raises(KeyboardInterrupt), handling(signal.SIGINT, signal.default_int_handler):
        trainer.train(broken, 32, Duration(epochs=3), Checkpoint(tmp_path / "state"))
    assert (tmp_path / "state").exists()
    trainer.train(resumed, 32, Duration(epochs=3), Checkpoint(tmp_path / "state"))
    assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_of_a_longer_training_is_taken_to_its_end(tmp_path):
    steps, trainer = itertools.count(1), Trainer(STRIPES, FROM_SCRATCH)

    def stop_in_the_second_epoch():
        if next(steps) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.train(small_network(), 32, Duration(3), Checkpoint(tmp_path / "state", stop_in_the_second_epoch, 0))
    assert trainer.train(small_network(), 32, Duration(epochs=1), Checkpoint(tmp_path / "state")).epochs == 3


def test_a_deadline_ends_the_training_as_the_rate_reaches_zero(monkeypatch):
    rates = []
    monkeypatch.setattr(loop.Optimiser, "set_learning_rate", lambda self, share: rates.append(share))
    monkeypatch.setattr("archloom.clock.time", type("OneSecondAStep", (), {"monotonic": lambda: len(rates)}))
    Trainer(STRIPES, FROM_SCRATCH).train(small_network(), 32, Duration(seconds=20))
    assert len(rates) == 20
    assert max(rates[0], rates[-1]) < 0.1 < 0.95 < max(rates)


def test_every_image_is_seen_once_an_epoch():
    trainer = Trainer(STRIPES, FROM_SCRATCH.replace(batch_size=16))
    seen = torch.cat([trainer.batch(step, 32)[0] for step in range(15)])
    assert set(seen.flatten(1).unique(dim=0, return_counts=True)[1].tolist()) == {2}


def test_divergence_is_reported():
    network = small_network()
    nn.init.constant_(network.conv_stem.weight[0], float("nan"))
    with pytest.raises(DivergedError):
        Trainer(STRIPES, FROM_SCRATCH).train(network, 32, Duration(epochs=1))


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_orthogonalising_keeps_the_directions_and_evens_out_their_sizes(precision, tolerance):
    left, right = torch.linalg.qr(torch.randn(40, 8))[0], torch.linalg.qr(torch.randn(8, 8))[0]
    matrix = left @ torch.diag(torch.logspace(0, -1.2, 8)) @ right.T
    with replace(CPU, precision=precision).autocast():
        tall, wide, nothing = orthogonalised([matrix, 1e-4 * matrix.T, torch.zeros(8, 8)])
    assert not nothing.any()
    for middle in (left.T @ tall.float() @ right, left.T @ wide.float().T @ right):
        assert_close(middle, torch.diag(middle.diagonal()), atol=tolerance, rtol=0)
        assert 0.6 < middle.diagonal().min() < middle.diagonal().max() < 1.3


def test_fast_float32_products_lose_no_digits():
    left, right = torch.randn(2, 200, 200)
    with CPU.running(nn.Identity()):
        assert_close((left @ right).double(), left.double() @ right.double(), atol=1e-3, rtol=0)


def test_fast_float32_products_leave_no_setting(monkeypatch):
    monkeypatch.setattr("archloom.backends.cpu.backend._onednn_is_faster_and_exact", lambda: True)
    products, before = torch.backends.mkldnn.matmul, torch.backends.mkldnn.matmul.fp32_precision
    with CPU.running(nn.Identity()):
        assert products.fp32_precision != before
    assert products.fp32_precision == before


def drawn(classes, per_class=100):
    rng = np.random.default_rng(0)

    def draw(paint):
        image = Image.fromarray(rng.integers(0, 60, (32, 32, 3), np.uint8))
        paint(ImageDraw.Draw(image), *(16 + rng.integers(-2, 3, 2)))
        return np.asarray(image)

    return image_set({number: [draw(paint) for _ in range(per_class)] for number, paint in enumerate(classes)})


def arrow(direction):
    return lambda pen, x, y: pen.polygon(
        [(x + 9 * direction, y), (x - 9 * direction, y - 8), (x - 9 * direction, y + 8)], "white"
    )


def disc(colour, across=0, radius=7):
    return lambda pen, x, y: pen.circle((x + across, y), radius, colour)


def harmless(images):
    return set(harmless_augmentations(small_network(), images, 32, CPU, FLIPS + CROPS))


def test_colours_allow_every_flip():
    assert harmless(drawn([disc("red"), disc("blue")])) >= {*FLIPS, "shift"}


def test_arrows_are_not_mirrored():
    assert harmless(drawn([arrow(1), arrow(-1)])) & set(FLIPS) == {"upside_down"}


def test_two_arrows_among_many_other_classes_are_not_mirrored():
    others = [disc((r, g, b)) for r in (70, 160, 250) for g in (70, 160, 250) for b in (70, 250)]
    assert "mirror" not in harmless(drawn([arrow(1), arrow(-1), *others], per_class=25))


def test_a_label_that_is_a_position_forbids_moving_things():
    def bar(x):
        return lambda pen, *_: pen.line([(x, 0), (x, 31)], "white", 2)

    assert harmless(drawn([bar(8), bar(11), bar(14)])).isdisjoint({"mirror", "shift", "zoom"})


def test_real_digits_are_not_flipped():
    digits = load_digits()
    pixels = np.repeat((digits.images * 15).astype(np.uint8)[..., None], 3, 3)
    assert harmless(image_set({digit: pixels[digits.target == digit][:50] for digit in range(10)})).isdisjoint(FLIPS)


def test_bfloat16_steps_see_the_latest_weights_inside_another_autocast():
    def trained():
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        trainer = Trainer(
            image_set(striped_images(10, size=8)), FROM_SCRATCH, backend=replace(CPU, precision=torch.bfloat16)
        )
        return trainer.train(network, 8, Duration(epochs=3)).losses

    with torch.autocast("cpu", enabled=False):
        inside = trained()
    assert inside == trained()
