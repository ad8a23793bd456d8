"""Average and max pooling over the depthwise kernel's tables."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from archloom.backends.cpu.kernels.depthwise import apply_table
from archloom.backends.cpu.kernels.operators import empty_maps, kind_of, packed, register
from archloom.backends.cpu.kernels.simd import (
    BFLOAT16,
    block_count,
    block_start,
    compiled,
    if_less,
    load,
    share,
    spread,
    store,
    threaded,
)
from archloom.backends.cpu.kernels.tables import Table, output_shape, window_sizes_table, window_table
from archloom.threads import task_count

LARGEST_WINDOW = 15  # taps are stored as bfloat16, which counts exactly up to 256


def _empty_output(maps: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    return empty_maps(maps, output_shape(maps.shape, kernel, stride, padding, 1))


def _average(source: Tensor, target: Tensor, table: Table, kernel: int) -> Tensor:
    reciprocals = 1 / torch.arange(1.0, kernel * kernel + 1)
    return apply_table(source, reciprocals[:, None].expand(-1, source.shape[1]), target, table)


def _average_pool(maps: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """Average pooling that leaves the padding out of the divisor."""
    table = window_sizes_table(*maps.shape[2:], kernel, stride, padding, False)
    return _average(packed(maps, maps.dtype, maps.shape), _empty_output(maps, kernel, stride, padding), table, kernel)


def _average_pool_gradient(gradient: Tensor, height: int, width: int, kernel: int, stride: int, padding: int) -> Tensor:
    result = _empty_input(gradient, height, width)
    gradient = packed(gradient, gradient.dtype, output_shape(result.shape, kernel, stride, padding, 1))
    return _average(gradient, result, window_sizes_table(height, width, kernel, stride, padding, True), kernel)


def _empty_input(gradient: Tensor, height: int, width: int, *_: Any) -> Tensor:
    return empty_maps(gradient, (*gradient.shape[:2], height, width))


@compiled
def _maximum_share(
    maps: int, output: int, winners: int, kind: Any, first: int, last: int, source_pixels: int, channels: int,
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray,
) -> None:  # fmt: skip
    pixels = len(starts) - 1
    for image in range(first, last):
        for pixel in range(pixels):
            for block in range(block_count(channels)):
                channel = block_start(block, channels)
                origin = image * source_pixels * channels + channel
                best, winner = load(maps, origin + sources[starts[pixel]] * channels, kind), spread(taps[starts[pixel]])
                for entry in range(starts[pixel] + 1, starts[pixel + 1]):
                    value = load(maps, origin + sources[entry] * channels, kind)
                    winner = if_less(best, value, taps[entry], winner)
                    best = if_less(best, value, value, best)
                at = (image * pixels + pixel) * channels + channel
                store(output, at, kind, best)
                store(winners, at, BFLOAT16, winner)


@compiled
def _route_share(
    gradient: int, output: int, winners: int, kind: Any, first: int, last: int, source_pixels: int, channels: int,
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray,
) -> None:  # fmt: skip
    pixels = len(starts) - 1
    for image in range(first, last):
        for pixel in range(pixels):
            for block in range(block_count(channels)):
                channel = block_start(block, channels)
                total = spread(0.0)
                for entry in range(starts[pixel], starts[pixel + 1]):
                    at = (image * source_pixels + sources[entry]) * channels + channel
                    miss = load(winners, at, BFLOAT16) - taps[entry]
                    total += if_less(miss * miss, 0.5, load(gradient, at, kind), 0.0)
                store(output, (image * pixels + pixel) * channels + channel, kind, total)


@threaded
def _maximum(
    source: int, target: int, winners: int, kind: Any, shape: tuple[int, int, int],
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, backward: bool, tasks: int,
) -> None:  # fmt: skip
    images, pixels, channels = shape
    for task in prange(tasks):
        first, last = share(images, np.int64(task), tasks)
        if backward:
            _route_share(source, target, winners, kind, first, last, pixels, channels, starts, sources, taps)
        else:
            _maximum_share(source, target, winners, kind, first, last, pixels, channels, starts, sources, taps)


def _run_maximum(source: Tensor, target: Tensor, winners: Tensor, table: Table, backward: bool) -> None:
    images, channels, height, width = source.shape
    addresses = (each.data_ptr() for each in (source, target, winners))
    _maximum(*addresses, kind_of(source), (images, height * width, channels), *table, backward, task_count())


def _empty_maximum(maps: Tensor, kernel: int, stride: int, padding: int) -> tuple[Tensor, Tensor]:
    output = _empty_output(maps, kernel, stride, padding)
    return output, torch.empty_like(output, dtype=torch.bfloat16)


def _max_pool(maps: Tensor, kernel: int, stride: int, padding: int) -> tuple[Tensor, Tensor]:
    """The output, and the tap that won: the first of equals, as in PyTorch."""
    if kernel > LARGEST_WINDOW or 2 * padding > kernel:
        raise ValueError(f"cannot pool with a window of {kernel} and a padding of {padding}")
    output, winners = _empty_maximum(maps, kernel, stride, padding)
    table = window_table(*maps.shape[2:], kernel, stride, padding, 1, False)
    _run_maximum(packed(maps, maps.dtype, maps.shape), output, winners, table, backward=False)
    return output, winners


def _max_pool_gradient(
    gradient: Tensor, height: int, width: int, kernel: int, stride: int, padding: int, winners: Tensor
) -> Tensor:
    result = _empty_input(gradient, height, width)
    shape = output_shape(result.shape, kernel, stride, padding, 1)
    table = window_table(height, width, kernel, stride, padding, 1, True)
    _run_maximum(packed(gradient, gradient.dtype, shape), result, packed(winners, torch.bfloat16, shape), table, True)
    return result


average_pool = register(_average_pool, _empty_output)
max_pool = register(_max_pool, _empty_maximum)
_average_gradient = register(_average_pool_gradient, _empty_input)
_max_gradient = register(_max_pool_gradient, _empty_input)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, Tensor]) -> None:
    ctx.geometry = (*inputs[0].shape[2:], *inputs[1:])
    if isinstance(output, tuple):
        ctx.save_for_backward(output[1])
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)


torch.library.register_autograd(
    average_pool,
    lambda ctx, gradient: (_average_gradient(gradient, *ctx.geometry), None, None, None),
    setup_context=_remember,
)
torch.library.register_autograd(
    max_pool,
    lambda ctx, gradient, _: (_max_gradient(gradient, *ctx.geometry, *ctx.saved_tensors), None, None, None),
    setup_context=_remember,
)
