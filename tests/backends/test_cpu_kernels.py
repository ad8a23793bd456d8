import copy

import pytest
import timm
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from archloom.backends.cpu.acceleration import accelerated
from archloom.backends.cpu.kernels.depthwise import depthwise
from archloom.backends.cpu.kernels.gate import channel_gate
from archloom.backends.cpu.kernels.norm import ACTIVATIONS, SILU, norm_activate
from archloom.backends.cpu.kernels.pool import average_pool, max_pool
from archloom.nn.layers import Normalise
from tests.making import python

shapes = st.tuples(st.integers(1, 9), st.integers(16, 53), st.integers(1, 13), st.integers(1, 13))


def assert_same_function(ours, reference, inputs, tolerance=2e-4):
    """Values and gradients, against the reference in double precision."""
    inputs = [each.requires_grad_() for each in inputs]
    precise = [each.detach().double().requires_grad_() for each in inputs]
    actual, expected = ours(*inputs), reference(*precise)
    gradient = torch.randn_like(actual)
    actuals = (actual, *torch.autograd.grad(actual, inputs, gradient))
    expecteds = (expected, *torch.autograd.grad(expected, precise, gradient.double()))
    for got, wanted in zip(actuals, expecteds, strict=True):
        assert_close(got.double(), wanted, rtol=0, atol=tolerance * max(1, float(wanted.detach().abs().max())))


@given(shapes, st.integers(1, 9), st.integers(1, 3), st.integers(0, 8), st.integers(1, 2), st.booleans(), st.booleans())
def test_depthwise_matches_pytorch(shape, kernel, stride, padding, dilation, channels_last, rectify):
    assume(min(shape[2:]) + 2 * padding > dilation * (kernel - 1))
    maps = torch.randn(shape).to(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    assert_same_function(
        lambda x, w: depthwise(x, w, stride, padding, dilation, rectify),
        lambda x, w: F.conv2d(x.relu() if rectify else x, w, None, stride, padding, dilation, shape[1]),
        [maps, torch.randn(shape[1], 1, kernel, kernel)],
    )


@pytest.mark.parametrize("rectify", [False, True])
def test_a_frozen_depthwise_convolution_passes_the_gradient_on(rectify):
    weight = torch.randn(20, 1, 5, 5)
    assert_same_function(
        lambda x: depthwise(x, weight, 2, 4, 2, rectify),
        lambda x: F.conv2d(x.relu() if rectify else x, weight.double(), None, 2, 4, 2, 20),
        [torch.randn(5, 20, 9, 6)],
    )


@given(shapes, st.integers(1, 5), st.integers(1, 3), st.integers(0, 2))
def test_pools_match_pytorch(shape, kernel, stride, padding):
    assume(2 * padding <= kernel <= min(shape[2:]) + 2 * padding)
    geometry, maps = (kernel, stride, padding), torch.randn(shape).round()  # rounding makes ties
    assert_same_function(lambda x: max_pool(x, *geometry)[0], lambda x: F.max_pool2d(x, *geometry), [maps])
    assert_same_function(
        lambda x: average_pool(x, *geometry), lambda x: F.avg_pool2d(x, *geometry, count_include_pad=False), [maps]
    )


def test_a_strided_pointwise_convolution_of_few_channels_has_the_right_gradients():
    conv = nn.Conv2d(4, 8, 1, stride=2).to(memory_format=torch.channels_last)
    with accelerated(conv):
        assert_same_function(
            lambda x, _: conv(x),
            lambda x, w: F.conv2d(x, w, conv.bias.double(), stride=2),
            [torch.randn(32, 4, 32, 32).to(memory_format=torch.channels_last), conv.weight],
        )


@given(shapes, st.sampled_from(list(ACTIVATIONS)))
def test_a_norm_in_evaluation_mode_matches_pytorch(shape, activation):
    network, maps = nn.Sequential(nn.BatchNorm2d(shape[1]), activation()).eval(), torch.randn(shape)
    for tensor in list(network.state_dict().values())[:4]:
        tensor.uniform_(0.5, 2)
    with torch.no_grad(), accelerated(network):
        actual = network(maps)
    assert_close(actual, network(maps), atol=1e-4, rtol=1e-4)


@given(shapes, st.sampled_from(list(ACTIVATIONS)))
def test_norm_and_activation_match_pytorch(shape, activation):
    assume(shape[0] * shape[2] * shape[3] > 3)
    torch.manual_seed(1)
    assert_same_function(
        lambda x, w, b: norm_activate(x, w, b, 1e-5, ACTIVATIONS[activation])[0],
        lambda x, w, b: activation()(F.batch_norm(x, None, None, w, b, training=True)),
        [torch.randn(shape), 3 * torch.randn(shape[1]), torch.randn(shape[1])],
    )


def test_variance_survives_a_mean_far_from_zero():
    maps = 1000 + torch.randn(8, 16, 20, 20)
    _, statistics = norm_activate(maps, torch.ones(16), torch.zeros(16), 1e-5, SILU)
    assert_close(statistics[1], maps.double().var((0, 2, 3)).float(), rtol=1e-4, atol=0)


@given(shapes)
def test_gate_matches_pytorch(shape):
    assert_same_function(channel_gate, torch.mul, [torch.randn(shape), torch.rand(*shape[:2], 1, 1)])


@pytest.mark.slow
def test_kernels_read_and_write_bfloat16():
    maps = torch.randn(5, 24, 7, 6).bfloat16()
    assert_same_function(
        lambda x, w: depthwise(x, w, 2, 2, 1, False),
        lambda x, w: F.conv2d(x, w, None, 2, 2, 1, 24),
        [maps, torch.randn(24, 1, 5, 5)],
        tolerance=1e-2,
    )
    assert_same_function(
        lambda x, w, b: norm_activate(x, w, b, 1e-5, SILU)[0],
        lambda x, w, b: F.silu(F.batch_norm(x, None, None, w, b, training=True)),
        [maps, torch.randn(24), torch.randn(24)],
        tolerance=1e-2,
    )
    assert_same_function(channel_gate, torch.mul, [maps, torch.rand(5, 24, 1, 1).bfloat16()], tolerance=1e-2)


def test_depthwise_follows_autocast():
    weight = torch.randn(16, 1, 3, 3, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        output = depthwise(torch.randn(2, 16, 5, 5), weight, 1, 1, 1, False)
    output.sum().backward()
    assert (output.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("operator", "tensors", "rest"),
    [
        (depthwise, [(2, 20, 7, 5), (20, 1, 5, 5)], (2, 4, 2, True)),
        (norm_activate, [(2, 20, 7, 5), (20,), (20,)], (1e-5, SILU)),
        (channel_gate, [(2, 20, 7, 5), (2, 20, 1, 1)], ()),
        (average_pool, [(2, 20, 7, 5)], (3, 2, 1)),
        (max_pool, [(2, 20, 7, 5)], (3, 2, 1)),
    ],
)
def test_operators_are_properly_registered(operator, tensors, rest):
    report = torch.library.opcheck(operator, (*(torch.randn(shape, requires_grad=True) for shape in tensors), *rest))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("maps", "weight"),
    [((2, 8, 5, 5), (8, 1, 3, 3)), ((2, 16, 5, 5), (32, 1, 3, 3)), ((2, 16, 5, 5), (16, 1, 3, 5))],
)
def test_wrong_shapes_never_reach_raw_memory(maps, weight):
    with pytest.raises(ValueError, match="expected"):
        depthwise(torch.randn(maps), torch.randn(weight), 1, 1, 1, False)


def plain_network():
    shared = nn.ReLU()
    return nn.Sequential(
        Normalise((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)),
        *(nn.Conv2d(3, 24, 3), nn.BatchNorm2d(24), nn.ReLU6(inplace=True)),
        *(nn.Conv2d(24, 24, 7, padding=3, groups=24), nn.BatchNorm2d(24, affine=False, momentum=None), shared),
        *(nn.Conv2d(24, 8, 1), shared, nn.Conv2d(8, 8, 3, groups=8), nn.BatchNorm2d(8), nn.SiLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )


@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_100", "test_efficientnet", "test_convnext", "test_resnet", "plain"]
)
def test_acceleration_changes_neither_results_nor_the_network(name):
    reference = plain_network() if name == "plain" else timm.create_model(name, num_classes=5)
    network, images = copy.deepcopy(reference), torch.rand(6, 3, 64, 64)
    with accelerated(network), torch.profiler.profile() as profile:
        network(images).square().mean().backward()
        evaluated = network.eval()(images)
    reference(images).square().mean().backward()

    assert any(event.name.startswith("archloom::") for event in profile.events())
    assert_close(evaluated, reference.eval()(images), rtol=1e-3, atol=1e-4)
    assert_close(network.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-5)
    ours, theirs = (torch.cat([each.grad.flatten() for each in net.parameters()]) for net in (network, reference))
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()
    assert not any("forward" in vars(layer) for layer in network.modules())


# The kernels are written in these operations, which are all that LLVM must translate otherwise for another processor.
VECTOR_OPERATIONS = """
import numba, numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from archloom.backends.cpu.kernels.simd import *

@numba.njit
def operate(source, results, halves):
    value = load(source, 1, FLOAT32)  # not aligned
    store(results, 0, FLOAT32, sigmoid(value))
    store(results, LANES, FLOAT32, clamp(value, 0.0, 6.0))
    accumulate(results, 2 * LANES, (value * load_spread(source, 0) - spread(2.0)) / 3.0)
    store(halves, 0, BFLOAT16, value)
    store(results, 3 * LANES, FLOAT32, load(halves, 0, BFLOAT16))
    return lane_sum(value)

assert numba.core.registry.cpu_target.target_context.codegen().magic_tuple()[1:] == ("generic", "")
for source in np.random.default_rng(0).normal(0, 8, (200, LANES + 1)).astype(np.float32):
    results, halves, value = np.ones((4, LANES), np.float32), np.empty(LANES, np.uint16), source[1:].astype(float)
    total = operate(*(each.ctypes.data for each in (source, results, halves)))
    assert_allclose(results[0], 1 / (1 + np.exp(-value)), rtol=1e-5)
    assert_array_equal(results[1], value.clip(0, 6))
    assert_allclose(results[2], 1 + (value * source[0] - 2) / 3, atol=1e-4)
    assert_allclose(results[3], value, rtol=2**-8)
    assert_allclose(total, value.sum(), atol=1e-4)
"""


@pytest.mark.slow
def test_vectors_are_right_without_wide_registers_or_fused_multiply_add(monkeypatch):
    """LLVM's generic target has 128-bit vectors, as Arm's NEON has."""
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    ended = python("-c", VECTOR_OPERATIONS)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.slow
def test_numba_leaves_torchs_thread_count_alone():
    program = (
        "import numba, torch; from archloom.threads import task_count; torch.set_num_threads(1);"
        "print(task_count(), torch.get_num_threads(), numba.get_num_threads())"
    )
    assert python("-c", program).stdout.split() == ["1", "1", "1"]
