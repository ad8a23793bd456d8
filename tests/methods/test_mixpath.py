import itertools
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import gmean

from archloom import Budget
from archloom.clock import Duration
from archloom.methods.mixpath.diagnosis import norm_ratios
from archloom.networks.paths.architecture import MultiPath
from archloom.nn import Choice, ShadowNorm
from archloom.nn.choice import Choices
from archloom.searching.evolution import Region, nsga2, random_search
from archloom.searching.sampling import Sampler
from archloom.searching.supernet import Supernet
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.searching.supernet_scorer import Scorer
from archloom.training.evaluation import calibrate_norms, run_over, validate
from archloom.training.recipes import FROM_SCRATCH
from archloom.training.trainer import Trainer
from tests.making import CPU, image_set, striped_images

SKELETON = MultiPath(space="mobile", size=16, classes=3, width=0.2, most=3)
IMAGES, HELD_OUT = image_set(striped_images(20, size=16)), image_set(striped_images(30, size=16, seed=1))


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    supernet = Supernet(SKELETON.choices(), 16, "count")
    supernet.train(Trainer(IMAGES, FROM_SCRATCH), Sampler("count", supernet.sets), Duration(8), None)
    return supernet


def draws(supernet, count):
    sampler, rng = Sampler("count", supernet.sets), np.random.default_rng(0)
    return [sampler.one(rng) for _ in range(count)]


def four_paths(most, norm="count"):
    network = torch.nn.Sequential(Choice("mix", [torch.nn.Identity()] * 4, most), ShadowNorm("mix", 2))
    return Supernet(Choices(network), 4, norm)


@pytest.mark.parametrize(("name", "expected"), [("count", [1 / 3] * 3), ("bernoulli", [4 / 14, 6 / 14, 4 / 14])])
def test_samplers_draw_path_counts_as_specified(name, expected):
    sampler, rng = Sampler(name, four_paths(3).sets), np.random.default_rng(0)
    counts = np.bincount([len(sampler.draw(rng)[0][0]) for _ in range(6000)])
    assert counts[1:] / 6000 == pytest.approx(expected, abs=0.02)


def test_strict_fairness_uses_every_option_equally_in_each_step():
    networks = Sampler("fair", [[(0,), (1,)], [(0,), (1,), (2,), (3,)]]).draw(np.random.default_rng(0))
    assert [sorted(Counter(column).values()) for column in zip(*networks, strict=True)] == [[2, 2], [1, 1, 1, 1]]


@pytest.mark.parametrize(("norm", "copies"), [("single", 1), ("count", 4), ("set", 15)])
def test_the_number_of_shadow_norms(norm, copies):
    assert len(four_paths(4, norm).network[1].norms) == copies


def test_each_shadow_norm_sees_only_its_own_path_count():
    supernet, maps = four_paths(3), torch.randn(64, 2, 4, 4) + 1
    for selection in draws(supernet, 400):
        supernet.choices.select(selection)
        supernet.network(maps)
    for count, norm in supernet.network[1].norms.items():
        torch.testing.assert_close(norm.running_mean, int(count) * maps.mean((0, 2, 3)), atol=1e-3, rtol=0)
    assert norm_ratios(supernet) == {"mean": [pytest.approx(2, abs=0.01)], "variance": [pytest.approx(4, abs=0.01)]}


def test_the_nas_bench_101_subset_has_255_slot_assignments():
    choices = MultiPath(space="nb101", size=8, classes=2, width=1 / 32, most=4).choices()
    assert len(Supernet(choices, 8, "count", one_per_slot=True).sets[0]) == 255


def test_an_extracted_network_equals_the_supernet_with_those_paths(trained):
    images = torch.rand(3, 3, 16, 16)
    for selection in draws(trained, 3):
        rebuilt = SKELETON.deciding(trained.choices.decisions(selection)).build()
        rebuilt.load_state_dict(trained.choices.freeze(selection).state_dict())
        torch.testing.assert_close(rebuilt(images), trained.network.eval()(images))


def test_scores_are_those_of_calibrated_networks_in_any_order(trained):
    first, second = draws(trained, 2)
    selections = [first, second, *((*first[:cut], *second[cut:]) for cut in (1, 4, 7))]
    before, found = {name: each.clone() for name, each in trained.network.state_dict().items()}, []
    for order in (selections, selections[::-1]):
        with Scorer(trained, IMAGES, HELD_OUT, CPU).running() as measure:
            found.append({selection: measure(selection) for selection in order})
    assert found[0] == found[1]
    assert all(torch.equal(each, before[name]) for name, each in trained.network.state_dict().items())
    for selection, score in found[0].items():
        network = trained.choices.freeze(selection)
        calibrate_norms(network, IMAGES, 16, CPU)
        logits, labels = run_over(network, HELD_OUT, 16, CPU), torch.from_numpy(HELD_OUT.labels)
        assert score.accuracy == validate(network, HELD_OUT, 16, CPU).accuracy
        assert score.likelihood == pytest.approx(gmean(logits.softmax(1)[range(len(labels)), labels]), abs=1e-4)


def test_nsga2_scores_only_new_networks_that_fit_and_beats_random_search(trained):
    costs = ChoiceCosts(SKELETON.choices(), 16)
    limit = costs.cost(costs.choices.middling()).macs
    region, merit = Region(trained.sets, costs, Budget(macs=limit)), np.random.default_rng(0).normal(size=(10, 4))

    def score(selection):
        return float((costs.choices.indicate(selection) * merit).sum())

    best = {}
    for strategy in (nsga2, random_search):
        scored = list(itertools.islice(strategy(region, partial(map, score), 0), 300))
        assert len(dict(scored)) == 300
        assert all(costs.cost(selection).macs <= limit for selection, _ in scored)
        points = [(score(each), costs.cost(each).macs) for each in region.front(dict(scored))]
        assert all(a[0] > b[0] and a[1] > b[1] for a, b in itertools.pairwise(points))
        best[strategy] = points[0][0]
    assert best[nsga2] > best[random_search]


def test_a_small_space_is_searched_to_its_end():
    layers = [Choice(name, [torch.nn.Conv2d(3, 3, side, padding=side // 2) for side in (1, 3, 5)]) for name in "ab"]
    choices = Choices(torch.nn.Sequential(*layers))
    region = Region([choices.sets(0), choices.sets(1)], ChoiceCosts(choices, 4), Budget())
    assert len(list(nsga2(region, lambda selections: [0.0] * len(selections), 0))) == 9
