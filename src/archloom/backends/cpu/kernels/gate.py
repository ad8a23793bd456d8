"""Scaling maps by one gate an image and channel, as squeeze-and-excitation does. Both gradients take one pass."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from archloom.backends.cpu.kernels.operators import empty_maps, kind_of, packed, register
from archloom.backends.cpu.kernels.simd import (
    LANES,
    accumulate,
    block_count,
    block_start,
    compiled,
    load,
    store,
    sum_partials,
    threaded,
    zero_partials,
)
from archloom.threads import task_count


@compiled
def _image_gradients(
    gradient: int, maps: int, gates: int, for_maps: int, for_gates: np.ndarray, kind: Any, image: int, pixels: int,
    channels: int,
) -> None:  # fmt: skip
    totals = zero_partials(1, channels, 1)
    for row in range(image * pixels, (image + 1) * pixels):
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            at = row * channels + channel
            incoming = load(gradient, at, kind)
            accumulate(np.int64(totals.ctypes.data), block * LANES, incoming * load(maps, at, kind))
            store(for_maps, at, kind, incoming * load(gates, image * channels + channel, kind))
    for_gates[image] = sum_partials(totals, channels)[:, 0]


@threaded
def _backward(
    gradient: int, maps: int, gates: int, for_maps: int, for_gates: np.ndarray, kind: Any, images: int, pixels: int,
    channels: int,
) -> None:  # fmt: skip
    for image in prange(images):
        _image_gradients(gradient, maps, gates, for_maps, for_gates, kind, np.int64(image), pixels, channels)


def _channel_gate(maps: Tensor, gates: Tensor) -> Tensor:
    return torch.mul(maps, gates, out=empty_maps(maps, maps.shape))


def _empty_gradients(gradient: Tensor, maps: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    return empty_maps(maps, maps.shape), maps.new_empty(gates.shape)


def _channel_gate_gradients(gradient: Tensor, maps: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    kind, (images, channels, height, width) = kind_of(maps), maps.shape
    gradient, maps = packed(gradient, maps.dtype, maps.shape), packed(maps, maps.dtype, maps.shape)
    gates = packed(gates, maps.dtype, (images, channels, 1, 1))
    for_maps, for_gates = empty_maps(maps, maps.shape), np.empty((images, channels), np.float32)
    addresses = (each.data_ptr() for each in (gradient, maps, gates, for_maps))
    task_count()
    _backward(*addresses, for_gates, kind, images, height * width, channels)
    return for_maps, torch.from_numpy(for_gates.reshape(gates.shape)).to(maps.dtype)


channel_gate = register(_channel_gate, lambda maps, gates: empty_maps(maps, maps.shape))
_gradients = register(_channel_gate_gradients, _empty_gradients)

torch.library.register_autograd(
    channel_gate,
    lambda ctx, gradient: _gradients(gradient, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
