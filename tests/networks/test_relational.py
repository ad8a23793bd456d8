import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from archloom.backends.cpu.acceleration import accelerated
from archloom.exports.onnx import export_classifier
from archloom.networks.relational.architecture import Relational
from archloom.networks.relational.layouts import LAYOUTS
from archloom.nn.masked import GatheredLinear, MaskedConv, MaskedLinear, slice_sizes
from archloom.targets.counting import count_network
from archloom.topology.generators import generate
from archloom.topology.graph import Graph
from benchmarks.graphs import reference_ws_flex
from tests.making import as_graph

PUBLISHED = as_graph(reference_ws_flex(64, 8.882192815470644, 0.24500844509569245, 3))


def at_the_paper_s_size(space, graph):
    size, classes = (32, 10) if space == "mlp" else (224, 1000)
    return Relational(space=space, size=size, classes=classes, graph=graph.code)


@pytest.mark.parametrize(
    ("space", "macs"),
    [
        ("mlp", 2_364_416),
        ("cnn", 166_438_912),
        ("resnet34", 3_663_761_408),
        ("resnet34-sep", 553_614_592),
        ("resnet50", 4_089_184_256),
        ("efficientnet-b0", 385_824_092),
    ],
)
def test_a_complete_graph_gives_the_dense_network(space, macs):
    architecture = at_the_paper_s_size(space, Graph.complete(LAYOUTS[space].nodes)).matched()
    network = architecture.build()
    assert (architecture.masked_macs(), architecture.stages) == (macs, LAYOUTS[space].base)
    assert not any(isinstance(layer, MaskedConv | MaskedLinear | GatheredLinear) for layer in network.modules())
    counts = count_network(network, architecture.size)
    assert counts.macs == pytest.approx(macs, abs=10_000 * (space == "efficientnet-b0"))  # its gates' biases
    if hasattr(torchvision.models, name := space.replace("-", "_")):
        assert counts.params == sum(each.numel() for each in getattr(torchvision.models, name)().parameters())


def test_matched_widths_are_the_paper_s():
    resnet = at_the_paper_s_size("resnet34", PUBLISHED).matched()
    assert (resnet.widths, resnet.masked_macs()) == ((165, 328, 659, 1318), 3_664_349_848)
    assert at_the_paper_s_size("mlp", PUBLISHED).matched().widths == (1464,)


def test_spare_channels_go_to_the_paper_s_nodes():
    assert np.flatnonzero(slice_sizes(16 + 3, 16) == 2).tolist() == [3, 7, 9]


def test_a_channel_depends_on_its_node_s_neighbours_alone():
    reads = np.array([[1, 1, 0], [0, 1, 0], [0, 1, 1]], bool)
    jacobian = torch.autograd.functional.jacobian(MaskedConv(reads, 6, 3, 1, 1), torch.rand(1, 6, 1, 1))
    assert (jacobian.view(3, 6) != 0).tolist() == reads.repeat(2, 1).tolist()


@given(st.integers(2, 9), st.integers(9, 50), st.integers(9, 50), st.sampled_from([3, 16, 48]), st.integers(0, 99))
@pytest.mark.slow
def test_the_gathered_form_and_its_kernel_equal_the_masked_layer(nodes, inputs, outputs, batch, seed):
    reads = (np.random.default_rng(seed).random((nodes, nodes)) < 0.4) | np.eye(nodes, dtype=bool)
    gathered, masked = GatheredLinear(reads, inputs, outputs), MaskedLinear(reads, inputs, outputs)
    nn.init.normal_(gathered.weight)
    masked.weight.data = gathered(torch.eye(inputs)).T.detach()
    assert torch.equal(masked.weight != 0, masked.mask > 0)
    features, gradient = torch.randn(batch, inputs, requires_grad=True), torch.randn(batch, outputs)
    expected = torch.autograd.grad(gathered(features), (features, gathered.weight), gradient)
    with accelerated(gathered):
        output = gathered(features)
    torch.testing.assert_close(output, masked(features), atol=1e-4, rtol=1e-4)
    actual = torch.autograd.grad(output, (features, gathered.weight), gradient)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("space", ["mlp", "cnn", "efficientnet-b0"])
def test_the_real_cost_is_above_the_masked_count_and_the_export_agrees(space):
    graph = generate("ws-flex", 16, 3, 0.2).code
    architecture = Relational(space=space, size=20, classes=3, graph=graph, scale=0.3, gather_below=1).matched()
    network = architecture.build()
    assert count_network(network, 20).macs > architecture.masked_macs()
    assert export_classifier(network, "abc", torch.rand(5, 3, 20, 20))  # which compares the two
