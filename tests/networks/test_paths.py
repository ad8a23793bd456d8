import pytest
import torch
from torch import nn

from archloom.exports.folding import fold
from archloom.networks.paths.architecture import MultiPath
from archloom.nn.choice import Sum
from archloom.nn.layers import conv_norm
from archloom.searching.supernet import Supernet
from archloom.targets.counting import count_network


def counts(space, decisions):
    return count_network(MultiPath(space=space, size=32, classes=10, most=4, decisions=decisions).build(), 32)


@pytest.mark.parametrize(
    ("expansion", "kernels", "params", "macs"),
    [("3", "3", 2_887_434, 242_772_480), ("6", "3", 5_344_746, 458_433_024), ("6", "3579", 7_106_730, 681_275_904)],
)
def test_s1_networks_have_the_specified_size(expansion, kernels, params, macs):
    parts = {"expansion": tuple(expansion), "kernels": tuple(kernels)}
    found = counts("s1", {f"block {block} {part}": parts[part] for block in range(12) for part in parts})
    assert (found.params, found.macs) == (params, macs)


@pytest.mark.parametrize(("norm", "params"), [("single", 10_449_258), ("count", 10_474_602)])
def test_the_s1_supernet_has_the_specified_size(norm, params):
    supernet = Supernet(MultiPath(space="s1", size=32, classes=10, most=4).choices(), 32, norm)
    assert sum(each.numel() for each in supernet.network.parameters()) == params


def test_the_best_network_of_nas_bench_macro_has_the_benchmark_s_size():
    found = counts("macro", {f"block {block}": (digit,) for block, digit in enumerate("22212220")})
    assert (found.params, found.macs) == (1_985_514, 85_164_544)


@pytest.mark.slow
def test_nas_bench_101_networks_have_the_benchmark_s_size():
    assert counts("nb101", {"paths": ("0:conv1x1",)}).params == 2_957_706
    assert counts("nb101", {"paths": tuple(f"{slot}:conv3x3" for slot in range(4))}).params == 41_721_738


def randomised(network):
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                tensor.data.uniform_(0.5, 1.5)
    return network.eval()


def convolutions(network):
    return sum(isinstance(layer, nn.Conv2d) for layer in network.modules())


def test_linear_paths_fold_into_one_convolution_and_others_stay():
    linear = [nn.Sequential(*conv_norm(4, 6, 3, 2)), nn.Conv2d(4, 6, (1, 5), 2, (0, 2)), nn.Conv2d(4, 6, 1, 2)]
    others = [nn.Sequential(*conv_norm(4, 6, 3, 2), nn.ReLU()), nn.Conv2d(4, 6, 3, 2, 2, dilation=2)]
    network, maps = randomised(nn.Sequential(Sum([*linear, *others]))), torch.randn(2, 4, 9, 9)
    expected = network(maps)
    assert convolutions(fold(network)) == 3
    torch.testing.assert_close(network(maps), expected)


def test_neighbouring_groups_with_one_kernel_fold():
    architecture = MultiPath(space="mobile-groups", size=32, classes=3, width=0.2)
    kernels = {"group 0": "3", "group 1": "3", "group 2": "7", "group 3": "3", "pansion": "3"}
    decisions = {name: (kernels[name[-7:]],) for name in architecture.choices().names}
    network, images = randomised(architecture.deciding(decisions).build()), torch.rand(2, 3, 32, 32)
    expected, before = network(images), convolutions(network)
    assert convolutions(fold(network)) == before - 5
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-4)
