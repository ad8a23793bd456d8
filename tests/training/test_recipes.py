import pytest
import torch

from archloom.clock import Duration
from archloom.networks.cells.published import published_network
from archloom.nn.layers import DropsPaths
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from tests.making import image_set, striped_images

SCHEDULERS = torch.optim.lr_scheduler


@pytest.mark.parametrize(
    ("name", "scheduler"),
    [
        ("gdas-cifar", lambda sgd: SCHEDULERS.CosineAnnealingLR(sgd, 250)),
        ("gdas-search", lambda sgd: SCHEDULERS.CosineAnnealingLR(sgd, 250, eta_min=0.001)),
        ("gdas-imagenet", lambda sgd: SCHEDULERS.ExponentialLR(sgd, 0.97)),
    ],
)
def test_the_papers_schedules_equal_pytorch_s(name, scheduler):
    recipe = RECIPES[name]
    sgd = torch.optim.SGD([torch.zeros(1)], recipe.learning_rate)
    reference = scheduler(sgd)
    for epoch in range(250):
        assert recipe.learning_rate * recipe.schedule(epoch / 250) == pytest.approx(reference.get_last_lr()[0])
        sgd.step()
        reference.step()


def test_drop_path_drops_whole_images_and_keeps_the_mean():
    layer = DropsPaths()
    layer.drop_rate = 0.2
    dropped = layer.drop(torch.ones(5000, 2, 2, 2)).flatten(1)
    assert {tuple(row) for row in dropped.tolist()} == {(0,) * 8, (1.25,) * 8}
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert layer.eval().drop(torch.ones(9, 1, 1, 1)).all()


def test_the_drop_rate_rises_over_the_training():
    network, rates = published_network("gdas-f1", 3, 8, 8, width=4, depth=1).build(), []
    network.cells[0].body.register_forward_hook(lambda graph, *_: rates.extend([graph.drop_rate] * graph.training))
    Trainer(image_set(striped_images(8, size=8)), RECIPES["gdas-cifar"]).train(network, 8, Duration(1))
    assert rates == pytest.approx([0, 0.05, 0.1, 0.15])
