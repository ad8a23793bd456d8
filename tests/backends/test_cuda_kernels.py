"""The Triton kernels against PyTorch in double precision. Without a GPU, Triton's interpreter runs them."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

pytest.importorskip("triton")

from archloom.backends.cuda.kernels.depthwise import depthwise
from archloom.backends.cuda.kernels.norm import ACTIVATIONS, norm_activate
from tests.backends.replaying import needs_a_gpu

IS_INTERPRETED = "TRITON_INTERPRET" in os.environ
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
# The interpreter is slow, and rounds to bfloat16 otherwise than a GPU.
CASES = [pytest.param(torch.float32, 2)] if IS_INTERPRETED else [
    pytest.param(dtype, images, marks=needs_a_gpu) for dtype, images in ((torch.float32, 2), (torch.bfloat16, 701))
]  # fmt: skip
on_each_case = pytest.mark.parametrize(("dtype", "images"), CASES)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_agree(layer, fast, reference, maps):
    """In the output, all gradients and the statistics."""
    results = []
    for function, dtype in ((fast, maps.dtype), (reference, torch.float64)):
        own = copy.deepcopy(layer).to(DEVICE, torch.promote_types(dtype, torch.float32))
        inputs = maps.to(DEVICE, dtype, copy=True, memory_format=torch.channels_last).requires_grad_()
        output = function(own, inputs)
        gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(maps.dtype)
        output.backward(gradient.to(output))
        results.append([output.detach(), inputs.grad, *(each.grad for each in own.parameters()), *own.buffers()])
    for found, expected in zip(*results, strict=True):
        error = (found.double() - expected).norm() / expected.double().norm()
        assert error < (1e-4 if maps.dtype == torch.float32 else 1e-2)


@on_each_case
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_norms(activation, dtype, images):
    is_affine = activation is not nn.Identity
    norm = nn.BatchNorm2d(40, affine=is_affine, track_running_stats=is_affine, momentum=0.3)
    for parameter in norm.parameters():
        nn.init.normal_(parameter, std=3)
    maps = (torch.randn(images, 40, 19, 17) + 10 * torch.randn(40, 1, 1)).to(dtype)
    assert_agree(norm, lambda own, x: norm_activate(own, activation(), x), lambda own, x: activation()(own(x)), maps)


@on_each_case
@pytest.mark.parametrize(
    ("side", "stride", "padding", "dilation", "rectify"),
    [(3, 1, 1, 1, False), (3, 2, 2, 2, True), (3, 2, 0, 1, False), (5, 2, 2, 1, False), (9, 1, 4, 1, False)],
)
def test_depthwise_convolutions(side, stride, padding, dilation, rectify, dtype, images):
    conv = nn.Conv2d(40, 40, side, stride, padding, dilation, groups=40, bias=not padding)
    maps = torch.randn(images, 40, 8, 7).to(dtype)
    assert_agree(conv, lambda own, x: depthwise(own, x, rectify), lambda own, x: own(x.relu() if rectify else x), maps)


@pytest.mark.slow
@pytest.mark.skipif(IS_INTERPRETED, reason="this is the interpreted run")
def test_in_the_interpreter():
    """Triton reads the setting when it is imported."""
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", __file__]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "10 passed" in done.stdout
