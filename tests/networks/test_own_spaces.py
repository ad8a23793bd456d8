"""Spaces written in common PyTorch idioms, and what the export refuses."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import archloom
from archloom import ArchloomError
from archloom.exports.onnx import export_classifier, to_onnx
from archloom.exports.portable import to_pt2
from archloom.inference.predictor import Predictor
from archloom.networks.idioms import allow_idioms
from archloom.nn import Choice
from archloom.searching.own import OwnNetwork
from archloom.targets.counting import count_network
from tests.fixtures.release_0_4 import stored_run
from tests.making import CPU


class Space(nn.Module):
    """Maps of 4×2×2, and then `ending`."""

    def __init__(self, ending):
        super().__init__()
        mix = Choice("mix", [nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 3, padding=1)], most=2)
        self.body, self.ending = nn.Sequential(mix, nn.ReLU(), nn.AdaptiveAvgPool2d(2)), ending
        self.conv, self.narrow, self.wide = nn.Conv2d(4, 3, 2), nn.Linear(4, 3), nn.Linear(16, 3)
        self.token = nn.Parameter(torch.randn(1, 1, 4))
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).requires_grad_(False)

    def forward(self, images):
        return self.ending(self, self.body(images))


def flattened(maps):
    return maps.view(maps.size(0), -1)


def with_everything(space, maps):
    tokens = torch.cat([space.token.expand(len(maps), -1, -1), maps.view(len(maps), 4, 4)], 1)
    return space.narrow(space.attention(tokens).mean(1, keepdim=True)).squeeze()


ENDINGS = {
    "squeeze last": lambda space, maps: space.conv(maps).squeeze(),
    "squeeze first": lambda space, maps: space.narrow(torch.squeeze(maps.mean((2, 3), keepdim=True))).log_softmax(1),
    "squeeze a parameter": lambda space, maps: (
        space.narrow(maps.mean((2, 3))) * space.token.squeeze()[:3].view(1, 3).cos()
    ),
    "view by length": lambda space, maps: space.wide(maps.view(len(maps), -1)),
    "view by width": lambda space, maps: space.wide(maps.view(-1, 16)),
    "view in a helper": lambda space, maps: space.wide(flattened(maps)),
    "zeros by length": lambda space, maps: space.wide(maps.flatten(1)) + torch.zeros((len(maps), 3)),
    "frozen attention": lambda space, maps: space.narrow(space.attention(maps.flatten(2))[:, 0]),
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_an_idiom_gives_the_plain_network_s_logits_at_every_batch_size(ending):
    plain, images = Space(ending).eval(), torch.rand(5, 3, 8, 8)
    network = CPU.place(OwnNetwork(plain, 3, 8).deciding({"mix": ("0",)}).build(plain))
    exported, expected = Predictor(export_classifier(network, list("abc"), images)), plain(images)
    for count in (1, 2, 5):
        assert_close(network(images[:count]), expected[:count])
        assert_close(torch.from_numpy(exported.logits(images[:count].numpy())), expected[:count])


@pytest.mark.parametrize("method", ["gdas", "mixpath"])
@pytest.mark.slow
def test_a_space_of_idioms_is_searched_and_predicts_one_image(stripes, tmp_path, method):
    space, short = Space(with_everything), {"gdas": {"search_epochs": 1}, "mixpath": {"evaluations": 2}}
    archloom.search(stripes, out=tmp_path, space=space, method=method, epochs=1, size=16, **short)
    model = archloom.load(tmp_path, space=space)
    assert model.predict(stripes / "down" / "0.png")[0].label in model.classes
    assert pickle.loads(pickle.dumps(model.module))(torch.rand(1, 3, 16, 16)).shape == (1, 3)


def test_a_space_of_idioms_goes_through_torch_export():
    network, images = allow_idioms(Space(with_everything)).eval(), torch.rand(5, 3, 8, 8)
    program = torch.export.load(io.BytesIO(to_pt2(network, 8, {}))).module()
    for count in (1, 5):
        assert_close(program(images[:count]), network(images)[:count])


def test_the_products_of_attention_are_counted():
    space = allow_idioms(Space(ENDINGS["frozen attention"]))
    conv, projections, scores, feed_forward = 8 * 8 * 3 * 4, 4 * (4 * 4 * 4), 2 * (4 * 4 * 4), 2 * (4 * 4 * 8)
    assert count_network(space, 8).macs == conv + projections + scores + feed_forward + 4 * 3


def test_a_space_may_hold_a_three_dimensional_convolution():
    space = Space(lambda space, maps: space.deep(maps.unsqueeze(1)).flatten(1))
    space.deep = nn.Conv3d(1, 3, (4, 2, 2))
    network = CPU.place(OwnNetwork(space, 3, 8).deciding({"mix": ("1",)}).build(space))
    assert network.body[0].weight.is_contiguous(memory_format=torch.channels_last)


def test_a_space_without_idioms_is_left_alone():
    space = allow_idioms(Space(lambda space, maps: space.wide(maps.flatten(1))))
    assert not any("forward" in vars(layer) for layer in (space, *space.body.modules()))


@pytest.mark.parametrize(
    ("ending", "message"),
    [("squeeze last", r"the shape \(3,\), not \(1, 3\)"), ("view by length", "cannot run on a batch of 1")],
)
def test_the_check_refuses_a_file_that_fails_on_one_image(ending, message):
    with pytest.raises(ArchloomError, match=message):
        export_classifier(Space(ENDINGS[ending]), list("abc"), torch.rand(3, 3, 8, 8))


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda space, maps: space.wide(maps.flatten(1)).lgamma(), "cannot be exported.*lgamma"),
        (lambda space, maps: space.wide(torch.stack([each.flatten() for each in maps])), r"x\.shape\[0\]"),
    ],
)
def test_a_space_that_cannot_be_exported_is_refused_in_one_line(ending, message, capfd):
    with pytest.raises(ArchloomError, match=message) as refusal:
        OwnNetwork(Space(ending), 3, 8)
    assert "\n" not in str(refusal.value)
    assert capfd.readouterr() == ("", "")


def test_exports_in_threads_give_the_files_that_they_give_alone():
    networks = [nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(depth))) for depth in range(8, 16)]
    with ThreadPoolExecutor(4) as pool:
        files = list(pool.map(lambda network: to_onnx(network, 8), networks))
    assert files == [to_onnx(network, 8) for network in networks]


def test_searching_from_an_ordinary_run_points_to_train(stripes, tmp_path):
    earlier = stored_run("assembly")
    for method in ("auto", "assemble"):
        with pytest.raises(ArchloomError, match=r"archloom train \S+ DATA --from"):
            archloom.search(stripes, out=tmp_path / "run", from_=earlier, method=method)
