"""Depthwise convolution and its gradients, for any kernel size, stride, padding and dilation. A ReLU may go first."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from archloom.nn.kernels.operators import empty_maps, kind_of, packed, register
from archloom.nn.kernels.simd import (
    FLOAT32,
    LANES,
    Vector,
    accumulate,
    block_count,
    block_start,
    compiled,
    if_less,
    inlined,
    load,
    share,
    spread,
    store,
    sum_partials,
    threaded,
    zero_partials,
)
from archloom.nn.kernels.tables import Table, output_shape, window_table
from archloom.threads import task_count

_GROUP = 4  # images that share each weight load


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


@inlined
def _read(address: int, index: int, kind: Any, rectify: bool) -> Vector:
    value = load(address, index, kind)
    return if_less(value, 0.0, 0.0, value) if rectify else value


@inlined
def _write(address: int, index: int, kind: Any, value: Vector, mask: int) -> None:
    """If `mask` is an address, zero is written wherever the value there is not positive."""
    store(address, index, kind, if_less(0.0, load(mask, index, kind), value, 0.0) if mask else value)


@compiled
def _gather_share(
    source: int, weights: int, target: int, kind: Any, shape: tuple[int, int, int], rectify: bool, mask: int,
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
                    sum0 += _read(source, in0 + at, kind, rectify) * weight
                    sum1 += _read(source, in1 + at, kind, rectify) * weight
                    sum2 += _read(source, in2 + at, kind, rectify) * weight
                    sum3 += _read(source, in3 + at, kind, rectify) * weight
                at = pixel * channels + channel
                _write(target, out0 + at, kind, sum0, mask)
                _write(target, out1 + at, kind, sum1, mask)
                _write(target, out2 + at, kind, sum2, mask)
                _write(target, out3 + at, kind, sum3, mask)


@threaded
def _gather(
    source: int, weights: int, target: int, kind: Any, shape: tuple[int, int, int], rectify: bool, mask: int,
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, tasks: int,
) -> None:  # fmt: skip
    for task in prange(tasks):
        _gather_share(source, weights, target, kind, shape, rectify, mask, starts, sources, taps, np.int64(task), tasks)


@compiled
def _correlate_share(
    maps: int, gradient: int, partial: np.ndarray, kind: Any, shape: tuple[int, int, int], rectify: bool,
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
                    total = _read(maps, in0 + at, kind, rectify) * gradient0
                    total += _read(maps, in1 + at, kind, rectify) * gradient1
                    total += _read(maps, in2 + at, kind, rectify) * gradient2
                    total += _read(maps, in3 + at, kind, rectify) * gradient3
                    accumulate(sums, taps[entry] * LANES, total)


@threaded
def _correlate(
    maps: int, gradient: int, partials: np.ndarray, kind: Any, shape: tuple[int, int, int], rectify: bool,
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray,
) -> None:  # fmt: skip
    tasks = len(partials)
    for task in prange(tasks):
        _correlate_share(
            maps, gradient, partials[task], kind, shape, rectify, starts, sources, taps, np.int64(task), tasks
        )


def apply_table(
    source: Tensor, by_tap: Tensor, target: Tensor, table: Table, rectify: bool = False, mask: Tensor | None = None
) -> Tensor:
    images, channels, height, width = source.shape
    by_tap = packed(by_tap, torch.float32, (len(by_tap), channels))
    shape = (images, height * width, channels)
    addresses, masking = (each.data_ptr() for each in (source, by_tap, target)), 0 if mask is None else mask.data_ptr()
    _gather(*addresses, kind_of(source), shape, rectify, masking, *table, task_count())
    return target


def _by_tap(weight: Tensor) -> Tensor:
    return packed(weight.flatten(1).t(), torch.float32, (weight.shape[-1] ** 2, len(weight)))


def _empty_output(maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool) -> Tensor:
    return empty_maps(maps, output_shape(maps.shape, weight.shape[-1], stride, padding, dilation))


def _depthwise(maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool) -> Tensor:
    table = window_table(*maps.shape[2:], weight.shape[-1], stride, padding, dilation, False)
    output = _empty_output(maps, weight, stride, padding, dilation, rectify)
    return apply_table(packed(maps, maps.dtype, maps.shape), _by_tap(weight), output, table, rectify)


def _depthwise_input_gradient(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool
) -> Tensor:
    geometry = (weight.shape[-1], stride, padding, dilation)
    gradient = packed(gradient, maps.dtype, output_shape(maps.shape, *geometry))
    table = window_table(*maps.shape[2:], *geometry, True)
    mask = packed(maps, maps.dtype, maps.shape) if rectify else None
    return apply_table(gradient, _by_tap(weight), empty_maps(maps, maps.shape), table, mask=mask)


def _depthwise_weight_gradient(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool
) -> Tensor:
    images, channels, height, width = maps.shape
    geometry = (weight.shape[-1], stride, padding, dilation)
    gradient = packed(gradient, maps.dtype, output_shape(maps.shape, *geometry))
    maps = packed(maps, maps.dtype, maps.shape)
    partials = zero_partials(task_count(), channels, weight.shape[-1] ** 2)
    table, shape = window_table(height, width, *geometry, False), (images, height * width, channels)
    _correlate(maps.data_ptr(), gradient.data_ptr(), partials, kind_of(maps), shape, rectify, *table)
    return torch.from_numpy(sum_partials(partials, channels).reshape(weight.shape))


depthwise = register(_depthwise, _empty_output)
_input_gradient = register(_depthwise_input_gradient, lambda gradient, maps, *_: empty_maps(maps, maps.shape))
_weight_gradient = register(
    _depthwise_weight_gradient, lambda gradient, maps, weight, *_: weight.new_empty(weight.shape, dtype=torch.float32)
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    arguments = (gradient.contiguous(memory_format=torch.channels_last), *ctx.saved_tensors, *ctx.settings)
    for_weight = _weight_gradient(*arguments) if ctx.needs_input_grad[1] else None
    for_maps = _input_gradient(*arguments) if ctx.needs_input_grad[0] else None
    return for_maps, for_weight, None, None, None, None


torch.library.register_autograd(depthwise, _backward, setup_context=_remember)
torch.library.register_autocast(depthwise, "cpu", torch.bfloat16)
