"""Depthwise convolution and its gradients, for any kernel size, stride, padding and dilation.

A table lists, for each pixel written, the pixels read and the kernel taps that join them. Padding costs nothing, as
it is never listed, and the input gradient is the same kernel over the transposed table.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from archloom.nn.kernels.operators import empty_maps, kind_of, packed, register, task_count
from archloom.nn.kernels.simd import (
    FLOAT32,
    LANES,
    accumulate,
    block_count,
    block_start,
    compiled,
    inlined,
    load,
    share,
    spread,
    store,
    sum_partials,
    threaded,
    zero_partials,
)

_GROUP = 4  # images that share each weight load


class _Table(NamedTuple):
    starts: np.ndarray  # entries of written pixel p are starts[p]:starts[p + 1]
    sources: np.ndarray
    taps: np.ndarray


def _output_side(side: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    return (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


@functools.lru_cache(maxsize=512)
def _table(height: int, width: int, kernel: int, stride: int, padding: int, dilation: int, transposed: bool) -> _Table:
    def read_positions(side: int) -> np.ndarray:
        outputs = np.arange(_output_side(side, kernel, stride, padding, dilation))
        return outputs[:, None] * stride - padding + np.arange(kernel) * dilation

    rows, columns = read_positions(height)[:, None, :, None], read_positions(width)[None, :, None, :]
    inside = ((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)).reshape(-1, kernel * kernel)
    written, taps = np.nonzero(inside)
    read = (rows * width + columns).reshape(inside.shape)[inside]
    pixels = len(inside)
    if transposed:
        order = np.argsort(read, kind="stable")
        written, read, taps, pixels = read[order], written[order], taps[order], height * width
    starts = np.searchsorted(written, np.arange(pixels + 1))
    return _Table(starts.astype(np.uint32), read.astype(np.uint32), taps.astype(np.uint32))


@inlined
def _group_offsets(group: int, images: int, image_size: int) -> tuple[int, int, int, int]:
    """A short last group repeats its final image."""
    first, last = group * _GROUP, images - 1
    return (
        first * image_size,
        min(first + 1, last) * image_size,
        min(first + 2, last) * image_size,
        min(first + 3, last) * image_size,
    )


@inlined
def _tile_pixels(channels: int, taps_per_pixel: float) -> int:
    """Pixels done for one block of channels at a time. Many taps need the reuse; few need memory read in order."""
    return 16 if taps_per_pixel > 9 or channels > 256 else max(1, 96 // channels)


@compiled
def _gather_share(
    source: int, weights: int, target: int, kind: Any, shape: tuple[int, int, int],
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, task: int, tasks: int,
) -> None:  # fmt: skip
    images, source_pixels, channels = shape
    pixels = len(starts) - 1
    step = _tile_pixels(channels, len(taps) / max(pixels, source_pixels))
    tiles = (pixels + step - 1) // step
    first, last = share((images + _GROUP - 1) // _GROUP * tiles, task, tasks)
    for piece in range(first, last):
        in0, in1, in2, in3 = _group_offsets(piece // tiles, images, source_pixels * channels)
        out0, out1, out2, out3 = _group_offsets(piece // tiles, images, pixels * channels)
        tile = piece % tiles * step
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            for pixel in range(tile, min(tile + step, pixels)):
                sum0 = sum1 = sum2 = sum3 = spread(0.0)
                for entry in range(starts[pixel], starts[pixel + 1]):
                    weight = load(weights, taps[entry] * channels + channel, FLOAT32)
                    at = sources[entry] * channels + channel
                    sum0 += load(source, in0 + at, kind) * weight
                    sum1 += load(source, in1 + at, kind) * weight
                    sum2 += load(source, in2 + at, kind) * weight
                    sum3 += load(source, in3 + at, kind) * weight
                at = pixel * channels + channel
                store(target, out0 + at, kind, sum0)
                store(target, out1 + at, kind, sum1)
                store(target, out2 + at, kind, sum2)
                store(target, out3 + at, kind, sum3)


@threaded
def _gather(
    source: int, weights: int, target: int, kind: Any, shape: tuple[int, int, int],
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, tasks: int,
) -> None:  # fmt: skip
    for task in prange(tasks):
        _gather_share(source, weights, target, kind, shape, starts, sources, taps, np.int64(task), tasks)


@compiled
def _correlate_share(
    maps: int, gradient: int, partial: np.ndarray, kind: Any, shape: tuple[int, int, int],
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, task: int, tasks: int,
) -> None:  # fmt: skip
    images, source_pixels, channels = shape
    pixels = len(starts) - 1
    step = _tile_pixels(channels, len(taps) / max(pixels, source_pixels))
    tiles = (pixels + step - 1) // step
    first, last = share((images + _GROUP - 1) // _GROUP * tiles, task, tasks)
    for piece in range(first, last):
        in0, in1, in2, in3 = _group_offsets(piece // tiles, images, source_pixels * channels)
        out0, out1, out2, out3 = _group_offsets(piece // tiles, images, pixels * channels)
        real_images = images - piece // tiles * _GROUP
        tile = piece % tiles * step
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            sums = np.int64(partial.ctypes.data) + block * partial.strides[0]
            for pixel in range(tile, min(tile + step, pixels)):
                at = pixel * channels + channel
                gradient0 = load(gradient, out0 + at, kind)
                gradient1 = load(gradient, out1 + at, kind) if real_images > 1 else spread(0.0)
                gradient2 = load(gradient, out2 + at, kind) if real_images > 2 else spread(0.0)
                gradient3 = load(gradient, out3 + at, kind) if real_images > 3 else spread(0.0)
                for entry in range(starts[pixel], starts[pixel + 1]):
                    at = sources[entry] * channels + channel
                    total = load(maps, in0 + at, kind) * gradient0 + load(maps, in1 + at, kind) * gradient1
                    total = total + load(maps, in2 + at, kind) * gradient2 + load(maps, in3 + at, kind) * gradient3
                    accumulate(sums, taps[entry] * LANES, total)


@threaded
def _correlate(
    maps: int, gradient: int, partials: np.ndarray, kind: Any, shape: tuple[int, int, int],
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray,
) -> None:  # fmt: skip
    tasks = len(partials)
    for task in prange(tasks):
        _correlate_share(maps, gradient, partials[task], kind, shape, starts, sources, taps, np.int64(task), tasks)


def _output_shape(shape: Any, kernel: int, stride: int, padding: int, dilation: int) -> tuple[int, ...]:
    return (*shape[:2], *(_output_side(side, kernel, stride, padding, dilation) for side in shape[2:]))


def _apply_table(source: Tensor, weight: Tensor, target: Tensor, table: _Table) -> Tensor:
    images, channels, height, width = source.shape
    by_tap = packed(weight.flatten(1).t(), torch.float32, (weight.shape[-1] ** 2, channels))
    shape = (images, height * width, channels)
    _gather(source.data_ptr(), by_tap.data_ptr(), target.data_ptr(), kind_of(source), shape, *table, task_count())
    return target


def _empty_output(maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int) -> Tensor:
    return empty_maps(maps, _output_shape(maps.shape, weight.shape[-1], stride, padding, dilation))


def _depthwise(maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int) -> Tensor:
    table = _table(*maps.shape[2:], weight.shape[-1], stride, padding, dilation, False)
    output = _empty_output(maps, weight, stride, padding, dilation)
    return _apply_table(packed(maps, maps.dtype, maps.shape), weight, output, table)


def _depthwise_input_gradient(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int
) -> Tensor:
    geometry = (weight.shape[-1], stride, padding, dilation)
    gradient = packed(gradient, maps.dtype, _output_shape(maps.shape, *geometry))
    return _apply_table(gradient, weight, empty_maps(maps, maps.shape), _table(*maps.shape[2:], *geometry, True))


def _depthwise_weight_gradient(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int
) -> Tensor:
    images, channels, height, width = maps.shape
    geometry = (weight.shape[-1], stride, padding, dilation)
    gradient = packed(gradient, maps.dtype, _output_shape(maps.shape, *geometry))
    maps = packed(maps, maps.dtype, maps.shape)
    partials = zero_partials(task_count(), channels, weight.shape[-1] ** 2)
    table, shape = _table(height, width, *geometry, False), (images, height * width, channels)
    _correlate(maps.data_ptr(), gradient.data_ptr(), partials, kind_of(maps), shape, *table)
    return torch.from_numpy(sum_partials(partials, channels).reshape(weight.shape))


depthwise = register(_depthwise, _empty_output)
_input_gradient = register(_depthwise_input_gradient, lambda gradient, maps, *_: empty_maps(maps, maps.shape))
_weight_gradient = register(
    _depthwise_weight_gradient, lambda gradient, maps, weight, *_: weight.new_empty(weight.shape, dtype=torch.float32)
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[2:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    arguments = (gradient.contiguous(memory_format=torch.channels_last), *ctx.saved_tensors, *ctx.geometry)
    for_weight = _weight_gradient(*arguments) if ctx.needs_input_grad[1] else None
    for_maps = _input_gradient(*arguments) if ctx.needs_input_grad[0] else None
    return for_maps, for_weight, None, None, None


torch.library.register_autograd(depthwise, _backward, setup_context=_remember)
torch.library.register_autocast(depthwise, "cpu", torch.bfloat16)
