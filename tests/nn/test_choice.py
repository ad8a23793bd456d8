import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from archloom import ArchloomError
from archloom.backends.cpu.acceleration import accelerated
from archloom.networks.cells.graph import Graph
from archloom.networks.cells.published import published_network
from archloom.networks.paths.architecture import MultiPath
from archloom.nn import Choice, ShadowNorm, Zero
from archloom.nn.choice import Choices
from archloom.nn.gumbel import Draw
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.targets.counting import count_network

ANY_CELL = "|none~0|+|none~0|none~1|+|none~0|none~1|none~2|"


class Constant(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = nn.Parameter(torch.tensor([value]))

    def forward(self, _):
        return self.value


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [("selected", [-0.147113, 0.245726, -0.098613]), ("offset", [-0.073557, 0.122863, -0.049306])],
)
def test_the_gradient_of_a_worked_example(estimator, expected):
    """With one output and a gradient of one, c is each option's value and b is 1."""
    edge = Choice("edge", [Constant(value) for value in (0.5, 2.0, -1.0)])
    draw = Draw(np.array([[0.5, 0, -0.5]]) + np.array([0, 1, 0.2]))
    gradient = draw.logit_gradient(Choices(edge), lambda: edge(None).sum(), 2, estimator)
    assert draw.selection == ((1,),)
    assert gradient[0] == pytest.approx(expected, abs=1e-6)
    assert all(each.requires_grad and each.grad is None for each in edge.parameters())


def test_draws_follow_the_softmax_of_the_logits():
    chances = np.array([0.6, 0.3, 0.1])
    selection = Draw.of(np.tile(np.log(chances), (20_000, 1)), np.random.default_rng(0)).selection
    assert np.bincount(np.ravel(selection)) / 20_000 == pytest.approx(chances, abs=0.01)


@pytest.mark.parametrize("estimator", ["selected", "offset"])
@pytest.mark.parametrize("cell", [ANY_CELL, "gdas-v1"])
@pytest.mark.parametrize("seed", range(3))
def test_a_supernet_s_gradient_is_that_of_the_formula_written_out(monkeypatch, cell, estimator, seed):
    network = published_network(cell, 3, 8, 8, width=16, depth=1).supernet().train()
    choices, images, labels = Choices(network), torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
    draw = Draw.of(np.zeros(choices.offered.shape) + choices.absent, np.random.default_rng(seed))

    def loss():
        return F.cross_entropy(network(images), labels)

    with accelerated(network):
        gradient = draw.logit_gradient(choices, loss, 1.5, estimator)

    logits = torch.tensor(draw.noisy_logits, dtype=torch.float32, requires_grad=True)
    soft = (logits / 1.5).softmax(1)
    weights = dict(zip(choices.names, F.one_hot(soft.argmax(1), soft.shape[1]) - soft.detach() + soft, strict=True))

    def every_edge(graph, *inputs):
        states = dict(enumerate(inputs))
        for (source, state), edge in zip(graph.ends, graph.edges, strict=True):
            weight, (sampled,) = weights[edge.name], edge.active
            offset = weight.sum() - weight[sampled] if estimator == "offset" else 0
            states[state] = states.get(state, 0) + weight[sampled] * edge.options[sampled](states[source]) + offset
        return torch.cat([states[state] for state in graph.outputs], 1)

    monkeypatch.setattr(Graph, "forward", every_edge)
    loss().backward()
    # An offset that rounds to 1e-8 and not to zero would wake a dead branch, whose norms then magnify it.
    alive = np.abs(logits.grad.numpy()).max(1) < 50
    assert alive.mean() > 0.6
    assert gradient[alive] == pytest.approx(logits.grad.numpy()[alive], abs=2e-3, rel=0.02)


def test_only_sampled_operations_that_reach_the_output_run():
    network = published_network(ANY_CELL, 3, 8, 8, depth=1).supernet()
    choices, ran = Choices(network), set()
    for name, members in choices.members.items():
        for label, option in zip(members[0].labels, members[0].options, strict=True):
            option.register_forward_hook(lambda *_, key=(name, label): ran.add(key))
    cell = ["nor_conv_3x3", "nor_conv_1x1", "avg_pool_3x3", "skip_connect", "nor_conv_1x1", "none"]
    choices.select(choices.selection({name: [label] for name, label in zip(choices.names, cell, strict=True)}))
    network(torch.rand(2, 3, 8, 8))
    assert ran == {("cell 0>1", "nor_conv_3x3"), ("cell 0>3", "skip_connect"), ("cell 1>3", "nor_conv_1x1")}


def test_freezing_leaves_plain_modules_and_the_supernet_as_it_was():
    shared = nn.Conv2d(3, 3, 1)
    inner = Choice("inner", {"a": shared, "b": nn.Conv2d(3, 3, 3, padding=1), "c": Zero()}, most=2)
    network = nn.Sequential(shared, Choice("outer", [nn.Identity(), nn.Sequential(inner, ShadowNorm("inner", 3))]))
    choices, images = Choices(network.eval()), torch.rand(2, 3, 4, 4)
    frozen = choices.freeze(choices.selection({"outer": ["1"], "inner": ["b", "a"]}))
    assert not any(isinstance(layer, Choice | ShadowNorm) for layer in frozen.modules())
    assert torch.equal(frozen(images), network(images))
    assert frozen[0] is frozen[1][0][0] is not shared
    assert isinstance(network[1], Choice)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(2, 2), "nothing to search"),
        (lambda: nn.Sequential(Choice("a", [Zero()]), Choice("a", [Zero(), Zero()])), "same options"),
        (lambda: nn.Sequential(Choice("a", [Zero()]), ShadowNorm("b", 3)), "no Choice has that name"),
        (lambda: Choice("a", [Zero()], most=2), "most=2"),
        (lambda: Choice("a", [torch.relu]), "a name and modules"),
    ],
)
def test_a_faulty_space_is_explained(make, message):
    with pytest.raises(ArchloomError, match=message):
        Choices(make())


@pytest.mark.parametrize("space", ["mobile", "mobile-groups", "macro", "nb101"])
def test_costs_from_one_pass_equal_those_of_each_frozen_network(space):
    choices = MultiPath(space=space, size=16, classes=4, width=0.1).choices()
    costs, rng = ChoiceCosts(choices, 16), np.random.default_rng(0)
    for _ in range(2):
        sets = map(choices.sets, range(len(choices.names)))
        selection = tuple(each[rng.integers(len(each))] for each in sets)
        cost, counts = costs.cost(selection), count_network(choices.freeze(selection), 16)
        assert (cost.params, cost.macs, cost.training_cost) == (counts.params, counts.macs, counts.training_cost)
