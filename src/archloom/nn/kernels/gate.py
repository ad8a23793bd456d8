"""Scaling maps by one gate an image and channel, as squeeze-and-excitation does. Both gradients take one pass."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from archloom.nn.kernels.operators import empty_maps, kind_of, packed, register, task_count
from archloom.nn.kernels.simd import block_count, block_start, compiled, load, spread, store, threaded


@compiled
def _image_gradients(
    gradient: int, maps: int, gates: int, for_maps: int, for_gates: int, kind: Any, image: int, pixels: int,
    channels: int,
) -> None:  # fmt: skip
    for block in range(block_count(channels)):
        channel = block_start(block, channels)
        gate, total = load(gates, image * channels + channel, kind), spread(0.0)
        for row in range(image * pixels, (image + 1) * pixels):
            incoming = load(gradient, row * channels + channel, kind)
            total += incoming * load(maps, row * channels + channel, kind)
            store(for_maps, row * channels + channel, kind, incoming * gate)
        store(for_gates, image * channels + channel, kind, total)


@threaded
def _backward(
    gradient: int, maps: int, gates: int, for_maps: int, for_gates: int, kind: Any, images: int, pixels: int,
    channels: int,
) -> None:  # fmt: skip
    for image in prange(images):
        _image_gradients(gradient, maps, gates, for_maps, for_gates, kind, image + 0, pixels, channels)


def _channel_gate(maps: Tensor, gates: Tensor) -> Tensor:
    return torch.mul(maps, gates, out=empty_maps(maps, maps.shape))


def _empty_gradients(gradient: Tensor, maps: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    return empty_maps(maps, maps.shape), empty_maps(maps, gates.shape)


def _channel_gate_gradients(gradient: Tensor, maps: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    kind, (images, channels, height, width) = kind_of(maps), maps.shape
    gradient, maps = packed(gradient, maps.dtype, maps.shape), packed(maps, maps.dtype, maps.shape)
    gates = packed(gates, maps.dtype, (images, channels, 1, 1))
    results = _empty_gradients(gradient, maps, gates)
    task_count()
    _backward(*(each.data_ptr() for each in (gradient, maps, gates, *results)), kind, images, height * width, channels)
    return results


channel_gate = register(_channel_gate, lambda maps, gates: empty_maps(maps, maps.shape))
_gradients = register(_channel_gate_gradients, _empty_gradients)

torch.library.register_autograd(
    channel_gate,
    lambda ctx, gradient: _gradients(gradient, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
