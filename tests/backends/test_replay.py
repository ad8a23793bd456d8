"""Recorded steps must train as plain PyTorch does. The reference is the same training on a plain backend."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

from archloom.backends.backend import Backend
from archloom.backends.cuda.layers import corrected_forwards
from archloom.backends.patching import patched
from archloom.clock import Duration
from archloom.methods.gdas.settings import GdasSettings
from archloom.networks.cells.published import published_network
from archloom.networks.paths.architecture import MultiPath
from archloom.networks.relational.architecture import Relational
from archloom.nn.choice import Choice, Choices
from archloom.searching.gumbel import GumbelSearch
from archloom.searching.sampling import Sampler
from archloom.searching.supernet import Supernet
from archloom.topology.generators import generate
from archloom.training.checkpoints import Checkpoint
from archloom.training.distillation import TeacherTargets
from archloom.training.groups import Group
from archloom.training.recipes import FROM_SCRATCH, RECIPES
from archloom.training.stepper import ReplayingStepper, Stepper
from archloom.training.trainer import Trainer
from tests.backends.replaying import REPLAYING
from tests.making import image_set, striped_images

pytestmark = pytest.mark.parametrize("backend", REPLAYING)

STRIPES = image_set(striped_images(16, size=16))
SGD = RECIPES["gdas-search"].replace(learning_rate=0.01, weight_decay=0.01)
MUON = FROM_SCRATCH.replace(learning_rate=0.01)
NB201_CELL = "|none~0|+|none~0|none~1|+|none~0|none~1|none~2|"


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def fallbacks(monkeypatch):
    said = []
    monkeypatch.setattr("archloom.training.stepper.say", said.append)
    return said


@pytest.fixture
def both_ways(backend, fallbacks, monkeypatch):
    """Runs `train(network, backend)` on two copies. Their weights must move alike; what it returns is handed on."""

    def compare(network, train, falls_back=False):
        recorded, record = [], ReplayingStepper._record
        monkeypatch.setattr(ReplayingStepper, "_record", lambda *given: recorded.append(record(*given)))
        plain, replayed = copy.deepcopy(network), copy.deepcopy(network)
        with patched(corrected_forwards(plain)):
            torch.manual_seed(0)
            expected = train(plain, Backend(backend.device))
        torch.manual_seed(0)
        found = train(replayed, backend)
        assert recorded
        assert bool(fallbacks) == falls_back, fallbacks
        start, *ends = (
            torch.cat([each.detach().cpu().flatten() for each in one.parameters()])
            for one in (network, plain, replayed)
        )
        assert (ends[1] - ends[0]).norm() < 0.05 * (ends[0] - start).norm()  # Adam magnifies rounding
        return expected, found

    return compare


def trainer(recipe, backend, **more):
    return Trainer(STRIPES, recipe, ["shift"], backend=backend, **more)


@pytest.mark.parametrize("recipe", [SGD, MUON], ids=["sgd", "muon"])
def test_a_student_with_a_look_at_held_out_images_in_mid_course(both_ways, recipe):
    teacher = TeacherTargets.of("", STRIPES.rows[::2], torch.randn(len(STRIPES) // 2, 5), len(STRIPES))

    def train(network, backend):
        taught = trainer(recipe, backend, teacher_targets=teacher, joining=STRIPES[:6])
        return taught.train(network, 32, Duration(epochs=2.5)).losses

    expected, found = both_ways(timm.create_model("test_efficientnet", num_classes=3), train)
    assert found == pytest.approx(expected, abs=0.01)


def test_dropped_paths_and_an_auxiliary_head(both_ways, backend, monkeypatch):
    # PyTorch draws otherwise for a probability that is a tensor.
    monkeypatch.setattr(Stepper, "variable", lambda _, __, value: torch.tensor(value, device=backend.device))
    recipe = SGD.replace(drop_path=0.5, auxiliary_weight=0.4, learning_rate=1e-4)
    network = published_network("gdas-f1", 3, 16, 16, width=8, depth=1).build()
    both_ways(network, lambda network, backend: trainer(recipe, backend).train(network, 16, Duration(1)))


@pytest.mark.parametrize(("cell", "gradient"), [("gdas-v1", "selected"), (NB201_CELL, "offset")], ids=["darts", "201"])
def test_a_gdas_search(both_ways, cell, gradient):
    def search(network, backend):
        choices, settings = Choices(network), GdasSettings(gradient=gradient, warm_up=0.2)
        # A replay also decays the weights on an edge that `none` has cut off, as the authors' code does.
        recipe = SGD.replace(weight_decay=0, momentum=0, learning_rate=1e-4)
        search = GumbelSearch(choices, 16, trainer(recipe, backend), settings, lambda logits: logits)
        search.run(Duration(epochs=1), None)
        return search.logits

    expected, found = both_ways(published_network(cell, 3, 16, 16, width=8, depth=1).supernet(), search)
    assert np.abs(expected).max() > 0.03
    assert np.mean(np.abs(found - expected) < 0.005) > 0.9  # Adam magnifies the rounding in gradients near zero


@pytest.mark.parametrize(("sampler", "recipe"), [("count", SGD), ("count", MUON), ("fair", SGD)])
def test_a_multi_path_supernet_changes_only_the_sampled_weights(both_ways, sampler, recipe):
    shape = MultiPath(space="mobile", size=16, classes=3, width=0.25, most=1 if sampler == "fair" else 2)
    supernet = Supernet(shape.choices(), 16, "count")

    def train(network, backend):
        own = Supernet(Choices(network), 16, "count")
        own.train(trainer(recipe, backend), Sampler(sampler, own.sets), Duration(epochs=0.75), None)
        pairs = zip(network.parameters(), supernet.network.parameters(), strict=True)
        return [torch.equal(after.cpu(), before) for after, before in pairs]

    expected, found = both_ways(supernet.network, train)
    assert found == expected
    assert any(expected)


def test_a_group_of_which_one_is_stopped(both_ways):
    graphs = [generate("ws-flex", 16, degree, 0.2).code for degree in (3, 5, 8)]
    shape = {"space": "mlp", "size": 16, "classes": 3, "scale": 0.1, "gather_below": 1}

    def train(networks, backend):
        group = Group(networks, 16, trainer(SGD.replace(learning_rate=1e-3), backend), STRIPES, [0.5, 1])
        group.train(Duration(epochs=2), after_look=lambda _: group.training[1:2].fill_(False))
        return group.measured

    expected, found = both_ways(nn.ModuleList(Relational(graph=each, **shape).build() for each in graphs), train)
    torch.testing.assert_close(found[..., 1], expected[..., 1], atol=0.01, rtol=0, equal_nan=True)


def test_a_training_resumes_from_a_checkpoint(both_ways, tmp_path):
    def stop():
        raise KeyboardInterrupt

    def train(network, backend):
        checkpoint = Checkpoint(tmp_path / type(backend).__name__, stop, interval_seconds=0)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                trainer(MUON, backend).train(network, 16, Duration(1), checkpoint)
        trainer(MUON, backend).train(network, 16, Duration(1), replace(checkpoint, after_saving=lambda: None))

    both_ways(timm.create_model("test_resnet", num_classes=3), train)


def small_supernet(*options):
    ending = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)]
    return nn.Sequential(nn.Conv2d(3, 8, 3), Choice("mix", options), *ending)


def train_supernet(network, backend):
    own = Supernet(Choices(network), 16, "count")
    own.train(trainer(SGD, backend), Sampler("count", own.sets), Duration(epochs=2), None)


def test_options_that_share_a_layer(both_ways):
    shared = nn.Conv2d(8, 8, 1)
    both_ways(small_supernet(shared, nn.Sequential(nn.Tanh(), shared), nn.Identity()), train_supernet)


def test_a_step_that_cannot_be_recorded_runs_plainly(both_ways):
    in_place = nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(8, 8, 1))
    both_ways(small_supernet(nn.Conv2d(8, 8, 1), in_place), train_supernet, falls_back=True)


def test_a_user_s_own_layer_is_called_in_every_step(backend):
    class Counting(nn.Module):
        calls = 0

        def forward(self, maps):
            self.calls += self.training
            return maps

    network = nn.Sequential(Counting(), nn.Flatten(), nn.Linear(3 * 16 * 16, 3))
    trainer(SGD, backend).train(network, 16, Duration(epochs=2))
    assert network[0].calls == 8
