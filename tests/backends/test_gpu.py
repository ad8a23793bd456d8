"""The path for devices other than the CPU. Tests marked gpu need one; the others run its code without."""

import copy
import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import timm
import torch
from torch.testing import assert_close

import archloom
from archloom import Budget
from archloom.backends.choosing import backend_on
from archloom.clock import Duration
from archloom.data import batches, resident
from archloom.data.batches import CROPS, FLIPS, make_batch
from archloom.networks.cells.published import published_network
from archloom.networks.paths.architecture import MultiPath
from archloom.networks.relational.architecture import Relational
from archloom.nn.choice import Choices
from archloom.topology.generators import generate
from archloom.training import memory
from archloom.training.distillation import Student, TeacherTargets
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import FROM_SCRATCH
from archloom.training.ridge import RidgeProbe
from archloom.training.trainer import Trainer
from tests.making import CPU, image_set, striped_images, write_text

CUDA, META = torch.device("cuda"), torch.device("meta")
STRIPES = image_set(striped_images(24))


def gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")(test))


def sampled(choices):
    choices.select(choices.middling())
    return choices.network


NETWORKS = {
    "timm": lambda: timm.create_model("test_efficientnet", num_classes=3, drop_rate=0.1),
    "cells": lambda: sampled(Choices(published_network("gdas-v1", 3, 32, 32, width=4, depth=1).supernet())),
    "paths": lambda: sampled(MultiPath(space="mobile", size=32, classes=3, width=0.25).choices()),
    "graph": lambda: Relational(
        space="mlp", size=32, classes=3, scale=0.25, gather_below=1, graph=generate("ws-flex", 16, 4, 0.2).code
    ).build(),
}


def augmented(size, device=CPU.device):
    images = image_set({"a": np.random.default_rng(0).integers(0, 256, (40, 20, 30, 3), np.uint8)})
    return make_batch(images, size, FLIPS + CROPS, np.random.default_rng(0), device=device)


@pytest.mark.parametrize("size", [12, 30, 48])
def test_the_device_sampler_agrees_with_the_compiled_one(size, monkeypatch):
    expected = augmented(size)
    monkeypatch.setattr(batches, "_sample_compiled", batches._sample_on_device)
    assert_close(augmented(size), expected, atol=1e-4, rtol=0, check_stride=True)


@contextmanager
def stepping(name, device):
    network = NETWORKS[name]()
    student = Student.of(network, 32, TeacherTargets.of("", STRIPES.rows, torch.randn(len(STRIPES), 5), len(STRIPES)))
    trainer = Trainer(STRIPES, FROM_SCRATCH, FLIPS + CROPS, backend=backend_on(device))
    with trainer.backend.running(student.train()):
        yield trainer, student, lambda at: (*trainer.batch(at, 32), partial(student.loss, trainer.chosen(at).rows))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_neither_reads_from_the_device_nor_leaves_a_tensor_on_the_host(name):
    """Meta tensors have no values to read, and do not mix with the host's."""
    with stepping(name, META) as (trainer, student, batch):
        for step in range(6):  # into the second epoch, which finds its images on the device
            *examples, further = batch(step)
            trainer.backpropagate(student, *examples, further=further)
    assert {each.grad.device for each in student.parameters() if each.grad is not None} == {META}


def test_a_probe_is_solved_where_its_features_are():
    probe = RidgeProbe(torch.empty(12, 5, device=META), torch.arange(12) % 3, 3)
    assert (probe.weights.device, probe.held_out.device) == (META, META)


def test_a_batch_that_would_not_fit_is_halved_until_it_does(monkeypatch):
    """The first convolution keeps its input, and the ReLU and the second convolution share its output."""
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 1), torch.nn.ReLU(), torch.nn.Conv2d(5, 3, 1))
    an_image = (3 + 5) * 64 * 64 * 4
    for images, expected in ((65, 64), (63, 32), (17, 16), (0.5, 2)):
        monkeypatch.setattr(memory, "total_memory", lambda _, images=images: 2 * images * an_image)
        assert memory.fitting_batch(network, 64, 64, CPU.device) == expected


@gpu
@pytest.mark.parametrize("size", [12, 48])
def test_batches_on_a_gpu_are_those_of_the_cpu(size):
    assert_close(augmented(size, CUDA).cpu(), augmented(size), atol=2.01 / 255, rtol=0)


@gpu
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("share", [0, 0.3], ids=["streamed", "resident"])
def test_a_step_on_a_gpu_never_waits_for_it(name, share, monkeypatch):
    monkeypatch.setattr(resident, "_SHARE_OF_A_GPU", share)
    resident._shelves.clear()
    with stepping(name, CUDA) as (trainer, student, batch), warnings.catch_warnings(action="ignore"):
        optimiser = make_optimiser(student, trainer.recipe)
        losses = [trainer.step(student, optimiser, *batch(0))]
        torch.cuda.set_sync_debug_mode("error")
        try:
            losses += [trainer.step(student, optimiser, *batch(at)) for at in range(1, 7)]
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@gpu
def test_a_gpu_trains_as_the_cpu_does():
    network = timm.create_model("test_resnet", num_classes=3)
    trainers = (Trainer(STRIPES, FROM_SCRATCH, ["shift"], backend=each) for each in (CPU, backend_on(CUDA)))
    on_cpu, on_gpu = (trainer.train(copy.deepcopy(network), 32, Duration(epochs=2)).losses for trainer in trainers)
    assert on_gpu == pytest.approx(on_cpu, abs=0.1)


@gpu
@pytest.mark.parametrize("method", ["assemble", "gdas", "mixpath", "relational"])
def test_each_method_on_a_gpu(method, stripes, quick, tmp_path):
    options = {**quick, "epochs": 12, "method": method, "budget": Budget(macs="3M"), "device": "cuda"}
    assert archloom.search(stripes, out=tmp_path, **options).test_accuracy > 0.7


@gpu
def test_a_recurrent_cell_on_a_gpu(tmp_path):
    text, settings = write_text(tmp_path / "text.txt"), {"width": 32, "search_epochs": 2}
    result = archloom.search(text, out=tmp_path / "run", space="recurrent", epochs=20, gdas=settings, device="cuda")
    assert result.test_perplexity < 6
