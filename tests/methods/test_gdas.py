import itertools
import signal

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from archloom import Budget
from archloom.methods.gdas.method import Gdas
from archloom.methods.gdas.settings import GdasSettings
from archloom.methods.gdas.spaces import DartsSpace, Nb201Space
from archloom.networks.cells.genotype import Genotype
from archloom.nn import Choice, Zero
from archloom.run.stage import Deadline
from archloom.searching.own import OwnNetwork
from archloom.searching.steering import Steering
from archloom.training.checkpoints import Checkpoint
from tests.making import context_for, image_set, signal_at_step, striped_images

IMAGES = image_set(striped_images(100, size=16))


def planted(classes):
    """The classes differ only in the direction of their stripes, which one option alone can see."""
    options = {
        "none": Zero(),
        "skip": nn.Identity(),
        "pointwise": nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16, affine=False)),
        "spatial": nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16, affine=False)),
        "brighter": nn.Softplus(),
    }
    ending = [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes)]
    return nn.Sequential(nn.Conv2d(3, 16, 1), nn.BatchNorm2d(16), Choice("mix", options), *ending)


def planted_search(budget=None, seed=0, folder=None, **settings):
    tables = GdasSettings(**{"search_epochs": 80, **settings})
    return Gdas(context_for(IMAGES, tables, budget=budget, folder=folder, seed=seed), OwnNetwork(planted, 3, 16))


@pytest.mark.parametrize("gradient", ["selected", "offset"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_only_operation_that_can_work_is_found(gradient, seed):
    proposals = planted_search(seed=seed, gradient=gradient).propose(Deadline())
    assert proposals.ranked[0].architecture.decisions == {"mix": ("spatial",)}
    record = proposals.record["choices"]["mix"]
    assert record["margin"] > 0
    assert record["probabilities"]["spatial"][0] == pytest.approx(0.2, abs=0.01)


def test_a_limit_steers_the_sampling_and_binds_the_result():
    proposals = planted_search(Budget(params=500), search_epochs=5).propose(Deadline())
    assert all(each.estimate.params <= 500 for each in proposals.ranked)
    assert max(proposals.record["choices"]["mix"]["probabilities"]["spatial"]) < 0.15


@pytest.mark.usefixtures("usual_signals")
def test_an_interrupted_search_resumes_to_the_same_logits(tmp_path, monkeypatch):
    unbroken = planted_search(search_epochs=4).propose(Deadline()).record
    signal_at_step(monkeypatch, signal.SIGINT, 9)
    with pytest.raises(KeyboardInterrupt):
        planted_search(folder=tmp_path, search_epochs=4).propose(Deadline())
    assert Checkpoint(tmp_path / "work/checkpoint-search.safetensors").state().step == 9
    assert planted_search(folder=tmp_path, search_epochs=4).propose(Deadline()).record["choices"] == unbroken["choices"]


@pytest.fixture(scope="module")
def darts():
    return DartsSpace("darts", context_for(IMAGES), GdasSettings(width=4, depth=1))


def test_a_node_keeps_two_distinct_inputs_and_never_none(darts):
    scores = np.random.default_rng(0).random((28, 8))
    scores[:, 0] = 5
    scores[2:5] = [[5, 0, 0, 0, 3, 2.9, 0, 0], [5, 0, 1, 0, 0, 0, 0, 0], [5, 2, 0, 0, 0, 0, 0, 0]]
    genotype = Genotype.parse(darts.propose([darts.derive(scores)])[0].architecture.genotype)
    assert genotype.normal.nodes[1] == (("sep_conv_3x3", 0), ("skip_connect", 2))
    for first, second in (*genotype.normal.nodes, *genotype.reduction.nodes):
        assert first.source != second.source
        assert "none" not in (first.operation, second.operation)


@pytest.mark.parametrize(("share", "convolutions"), [(0, [0]), (0.4, range(4, 9))])
def test_the_guard_keeps_a_cell_from_collapsing(darts, share, convolutions):
    logits = np.random.default_rng(0).normal(0, 0.3, (28, 8)) + np.array([0, 3, 2, 2, 0, 0, 0, 0])
    chosen = Steering(darts, Budget(), share).most_likely(logits, 1, seed=0)[0]
    normal = [labels for name, labels in darts.costs.choices.decisions(chosen).items() if name.startswith("normal")]
    assert sum("conv" in label for labels in normal for label in labels) in convolutions


def test_under_a_limit_the_result_is_the_likeliest_cell_that_fits():
    budget = Budget(macs="50M")
    space = Nb201Space("nb201", context_for(IMAGES, budget=budget), GdasSettings())
    steering, logits = (
        Steering(space, budget, 0),
        np.random.default_rng(1).normal(0, 0.5, (6, 5)) + np.array([0, 0, 1, 3, 0]),
    )
    macs, scores = 3_932_160 * np.array([0, 0, 1, 9, 0]), steering.steer(logits)
    assert 7_783_040 + (softmax(scores, axis=1) @ macs).sum() == pytest.approx(50e6, rel=0.01)
    fitting = [
        tuple((each,) for each in cell)
        for cell in itertools.product(range(5), repeat=6)
        if 7_783_040 + macs[list(cell)].sum() <= 50e6
    ]
    best = max(fitting, key=lambda cell: scores[range(6), np.ravel(cell)].sum())
    assert steering.most_likely(logits, 1, seed=0) == [best]


def test_a_cell_that_cuts_off_its_output_is_never_chosen():
    space = Nb201Space("nb201", context_for(IMAGES), GdasSettings(depth=1))
    chosen = Steering(space, Budget(), 0).most_likely(np.tile([3.0, 0, 0, 0, 0], (6, 1)), 1, seed=0)
    network = space.propose(chosen)[0].architecture.build()
    assert network(torch.rand(4, 3, 32, 32)).std(0).min() > 0


@pytest.mark.slow
def test_photos_get_a_larger_network_from_a_looser_limit():
    photos = image_set(striped_images(2, size=224))

    def first_choice(macs):
        space = DartsSpace("darts-frc", context_for(photos, budget=Budget(macs=macs)), GdasSettings())
        return space.propose([space.derive(np.tile(np.eye(8)[4], (14, 1)))])[0]

    small, large = first_choice("2M"), first_choice("60M")
    assert 1e6 < small.estimate.macs <= 2e6
    assert 30e6 < large.estimate.macs <= 60e6
    assert small.architecture.size < large.architecture.size
