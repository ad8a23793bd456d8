import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from archloom import Budget
from archloom.methods.assemble import zoo as zoo_module
from archloom.methods.assemble.method import BlockAssembly, WholeModels
from archloom.methods.assemble.router import Router
from archloom.methods.assemble.search import Search
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.assemble.space import Space
from archloom.methods.assemble.zoo import unit_tables
from archloom.networks.donors import Donor, DonorRecord, load_donor
from archloom.run.stage import Deadline
from archloom.searching.stitching import Scorer
from archloom.targets.counting import count_network
from archloom.training.evaluation import validate
from tests.making import CPU, context_for, image_set, save_donor, striped_images


@pytest.fixture(scope="module")
def method(zoo, tmp_path_factory):
    donors = [*zoo, save_donor("test_vit", tmp_path_factory.mktemp("vit"))]
    return BlockAssembly(
        context_for(image_set(striped_images(40)), AssembleSettings(zoo=donors), budget=Budget(macs="12M"), size=64)
    )


def draws(space, count, seed=0):
    rng, cuts = np.random.default_rng(seed), Router(space).partition()
    return list(dict.fromkeys(route for _ in range(count) if (route := space.draw(rng, cuts))))


def test_drawn_assemblies_fit_and_cost_exactly_what_was_estimated(method):
    routes = draws(method.space, 150)
    assert any(len({block.donor for block in route.blocks}) == 3 for route in routes)
    for route in routes[:40]:
        counts, estimate = count_network(method.describe(route).build(method.donors), 64), method.space.cost(route)
        assert (counts.params, counts.macs) == (estimate.params, estimate.macs)
        assert counts.macs <= 12e6


def test_a_score_does_not_depend_on_what_was_scored_before(method):
    def scores(routes):
        scorer = Scorer(method.donors, method.context.images.sample(120, 0), CPU)
        return {route: scorer.scores([route])[0] for route in routes}

    routes = draws(method.space, 30)
    assert scores(routes) == pytest.approx(scores(routes[::-1]))


@pytest.mark.slow
def test_bfloat16_scores_as_float32_does(method):
    scorers = [
        Scorer(method.donors, method.context.images, replace(CPU, precision=each))
        for each in (torch.float32, torch.bfloat16)
    ]
    exact, rounded = ([scorer.scores([route])[0] for route in draws(method.space, 20)] for scorer in scorers)
    assert exact != rounded
    assert rounded == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("kind", [BlockAssembly, WholeModels])
def test_every_method_proposes_networks_that_fit_and_already_classify(kind, zoo):
    budget = Budget(params="200k")
    proposer = kind(
        context_for(image_set(striped_images(80)), AssembleSettings(zoo=zoo, passes=10), budget=budget, size=32)
    )
    proposals = proposer.propose(Deadline()).ranked
    assert not any(budget.exceeded_by(proposal.estimate) for proposal in proposals)
    assert proposer.smallest() in [proposal.estimate for proposal in proposals]
    network = proposer.initialise(proposals[0].architecture)
    assert validate(network, image_set(striped_images(30, seed=1)), 32, CPU).accuracy > 0.5  # chance is a third


def test_an_assembly_can_be_started_from_donors_outside_the_current_zoo(method, zoo):
    route = next(route for route in draws(method.space, 100) if route.last.donor != zoo[0])
    narrower = BlockAssembly(context_for(method.context.images, AssembleSettings(zoo=zoo[:1]), size=64))
    expected = method.initialise(method.describe(route)).state_dict()
    assert_close(narrower.initialise(method.describe(route)).state_dict(), expected)


@pytest.mark.slow
def test_the_default_zoo_leaves_out_donors_that_cannot_take_the_size(monkeypatch):
    monkeypatch.setattr(zoo_module, "load_donor", lambda name, downloading: load_donor(name, pretrained=False))
    names = [name.split(".")[0] for name in zoo_module.load_zoo(None, context_for(None, size=28))]
    assert "resnet18" in names
    assert "convnext_tiny" not in names


def test_the_partition_learns_a_planted_cut(method):
    space, router = method.space, Router(method.space)
    donor = space.donors[0]

    def cuts_at_four(route):
        return any(block.donor == donor and 4 in (block.start, block.stop) for block in route.blocks)

    rng = np.random.default_rng(0)
    scores = {route: cuts_at_four(route) + 0.1 * rng.normal() for route in draws(space, 600)}
    for _ in range(5):
        router.learn(scores)
    partition = router.partition()[donor]
    assert_close(partition.sum(), 1.0, check_dtype=False)
    assert partition.argmax() == 4
    unseen = [route for route in draws(space, 600, seed=1) if route not in scores]
    assert np.mean([cuts_at_four(route) for route in router.choose(unseen, 10, rng)]) >= 0.9


WIDTH, DEPTH = 48, 8
SECRET = nn.functional.normalize(torch.randn(WIDTH, generator=torch.Generator().manual_seed(0)), dim=0)


class Residual(nn.Module):
    """Adds the magnitude of the features along one direction to the first channel."""

    def __init__(self, direction):
        super().__init__()
        self.inward, self.outward = nn.Conv2d(WIDTH, 2, 1, bias=False), nn.Conv2d(2, WIDTH, 1, bias=False)
        self.inward.weight.data = torch.stack([direction, -direction])[..., None, None]
        self.outward.weight.data = torch.eye(WIDTH)[:, [0, 0]][..., None, None]

    def forward(self, maps):
        return maps + self.outward(self.inward(maps).relu())


class Planted(nn.Module):
    """A stem that hands on each patch's pixels, then residual blocks. A costly stem takes a detour to do the same."""

    def __init__(self, costly_stem, useful_block=None):
        super().__init__()
        self.pretrained_cfg = {"input_size": (3, 32, 32)}
        inner = 2000 if costly_stem else WIDTH
        self.stem = nn.Sequential(nn.Conv2d(3, inner, 8, 8, bias=False), nn.Conv2d(inner, WIDTH, 1, bias=False))
        self.stem[0].weight.data = torch.eye(inner, 192).view(inner, 3, 8, 8)
        self.stem[1].weight.data = torch.eye(WIDTH, inner)[..., None, None]
        directions = [SECRET if index == useful_block else SECRET[torch.randperm(WIDTH)] for index in range(DEPTH)]
        self.blocks = nn.Sequential(*map(Residual, directions))

    def reset_classifier(self, classes):
        pass

    def forward_features(self, images):
        return self.blocks(self.stem(images))

    def forward_head(self, maps, pre_logits):
        return maps.mean((2, 3))


def secret_images(per_class):
    """Noise whose patches vary much along the secret direction in one class and not at all in the other."""
    rng = np.random.default_rng(0)

    def draw(strength):
        patches = rng.normal(0, 1, (4, 4, 192))
        along = patches[..., :WIDTH] @ SECRET.numpy()
        patches[..., :WIDTH] += (strength - 1) * along[..., None] * SECRET.numpy()
        pixels = patches.reshape(4, 4, 3, 8, 8).transpose(0, 3, 1, 4, 2).reshape(32, 32, 3)
        return (128 + 25 * pixels).clip(0, 255).astype(np.uint8)

    return image_set({strength: [draw(strength) for _ in range(per_class)] for strength in (0, 2)})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_router_finds_the_one_useful_block_among_scrambled_ones(seed):
    """The block's own donor is over the budget, so no truncation reaches it: only a stitch does."""
    models = {"cheap": Planted(False), "decoy": Planted(True), "gifted": Planted(True, 2), "other": Planted(True)}
    donors = {
        name: Donor(DonorRecord.model_construct(name=name, model=name, mean=(0.5,) * 3, std=(0.1,) * 3), model)
        for name, model in models.items()
    }
    context = context_for(secret_images(96), budget=Budget(params="18k"))
    tables = {name: unit_tables(donor, [32], context) for name, donor in donors.items()}
    space = Space(tables, 2, context.budget, math.inf, max_blocks=3)
    search = Search(
        space, partial(map, Scorer(donors, context.images.sample(192, 0), CPU).scores), seed, None, passes=30
    )
    search.run()

    def uses_it(route):
        return any(block.donor == "gifted" and block.start <= 3 < block.stop for block in route.blocks)

    best = search.ranked()[0]
    assert uses_it(best)
    assert (
        search.scores[best] > 0.75 > 0.65 > max(score for route, score in search.scores.items() if not uses_it(route))
    )
    fresh = [route for route in draws(space, 4000, seed) if route not in search.scores]
    assert 10 <= sum(map(uses_it, fresh)) < 0.2 * len(fresh)
    assert np.mean([uses_it(route) for route in search.router.choose(fresh, 10, search.rng)]) >= 0.8
