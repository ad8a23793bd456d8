import pytest
import torch
from torch.nn import functional as F

from archloom import ArchloomError
from archloom.networks.cells.genotype import Genotype
from archloom.networks.cells.operations import FactorisedReduce
from archloom.networks.cells.published import GENOTYPES, published_network
from archloom.networks.families import read_architecture
from archloom.nn.choice import Choices
from archloom.targets.counting import count_network
from archloom.training.auxiliary import WithAuxiliaryHead

MIXED = str(Genotype(GENOTYPES["gdas-v1"].normal, None))


@pytest.mark.parametrize(
    ("name", "classes", "size", "params", "million_macs"),
    [
        ("gdas-v1", 10, 32, 3_368_782, 519.4),
        ("gdas-f1", 10, 32, 2_543_014, 402.8),
        (MIXED, 100, 32, 3_051_568, 482.3),
        ("darts-v2", 10, 32, 3_349_342, 528.4),
        ("gdas-v1", 1000, 224, 5_345_075, 581.0),
        ("gdas-f1", 1000, 224, 4_430_386, 496.7),
    ],
)
def test_published_networks_have_the_published_size(name, classes, size, params, million_macs):
    counts = count_network(published_network(name, classes, size, None).build(), size)
    assert counts.params == params
    assert counts.macs / 1e6 == pytest.approx(million_macs, abs=0.11)


def test_the_auxiliary_head_has_the_size_in_the_authors_logs():
    trained = WithAuxiliaryHead(published_network("gdas-v1", 10, 32, None, depth=1).build(), 32, 10)
    assert sum(each.numel() for each in trained.head.parameters()) == 476_426
    assert [logits.shape for logits in trained(torch.rand(2, 3, 32, 32))] == [(2, 10)] * 2


@pytest.mark.parametrize("side", [6, 7])
def test_a_factorised_reduction_reads_even_and_odd_pixels_in_training_too(side):
    layer, maps = FactorisedReduce(3, 5, affine=False), torch.randn(4, 3, side, side)
    odd = F.pad(maps, (0, 1, 0, 1))[..., 1::2, 1::2]
    halves = [F.conv2d(maps[..., ::2, ::2], layer.even.weight), F.conv2d(odd, layer.odd.weight)]
    expected = F.batch_norm(torch.cat(halves, 1), None, None, training=True)
    for training in (True, False):
        torch.testing.assert_close(layer.train(training)(maps), expected)


def test_nb201_costs_are_the_benchmark_s():
    cell = "|nor_conv_3x3~0|+|nor_conv_3x3~0|avg_pool_3x3~1|+|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|"
    counts = count_network(published_network(cell, 10, 32, None).build(), 32)
    assert (counts.params, counts.macs) == (73_306 + 3 * 243_040 + 28_000, 7_783_040 + 3_932_160 * 28)


def test_genotypes_are_read_as_people_write_them(tmp_path):
    text = """ Genotype(normal=[("sep_conv_3x3", 0), ("skip_connect", 1), ("max_pool_3x3", 2), ("dil_conv_5x5", 0)],
        normal_concat=range(2, 4), reduce=[('avg_pool_3x3', 0), ('skip_connect', 1)], reduce_concat=[2])"""
    architecture = published_network(text, 5, 30, 30, width=4, depth=1)
    assert architecture.genotype == (
        "Genotype(normal=[('sep_conv_3x3', 0), ('skip_connect', 1), ('max_pool_3x3', 2), ('dil_conv_5x5', 0)], "
        "normal_concat=[2, 3], reduce=[('avg_pool_3x3', 0), ('skip_connect', 1)], reduce_concat=[2])"
    )
    architecture.write(tmp_path / "a.json")
    assert read_architecture(tmp_path / "a.json").build()(torch.rand(2, 3, 30, 30)).shape == (2, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Genotype(normal=open('x', 'w'), normal_concat=[], reduce=[], reduce_concat=[])", "a genotype reads"),
        ("Genotype(normal=[", "a genotype reads"),
        (MIXED.replace("sep_conv_5x5", "conv_7x1"), "no operation 'conv_7x1'"),
        (MIXED.replace("('skip_connect', 1)", "('skip_connect', 2)"), "state 2 can read states 0 to 1"),
        (MIXED.replace("[2, 3, 4, 5]", "[2, 9]"), "concatenates"),
        ("|none~0|+|none~0|", "a NAS-Bench-201 cell reads"),
        ("|none~0|+|none~1|none~0|+|none~0|none~1|none~2|", "a NAS-Bench-201 cell reads"),
        ("|conv~0|+|none~0|none~1|+|none~0|none~1|none~2|", "no operation 'conv'"),
    ],
)
def test_a_faulty_cell_is_explained(text, message):
    with pytest.raises(ArchloomError, match=message):
        published_network(text, 10, 32, None)


@pytest.mark.parametrize("size", [17, 50, 100, 224])
@pytest.mark.parametrize("name", ["gdas-f1", "|nor_conv_1x1~0|+|none~0|none~1|+|none~0|avg_pool_3x3~1|none~2|"])
def test_every_option_fits_at_any_size(name, size):
    choices = Choices(published_network(name, 3, size, size, width=4, depth=1).supernet())
    choices.select(choices.everything)
    assert choices.network(torch.rand(2, 3, size, size)).shape == (2, 3)
