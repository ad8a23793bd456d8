"""Depthwise convolution and its gradients, for any kernel size, stride, padding and dilation. A ReLU may go first."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from archloom.backends.cpu.kernels.operators import empty_maps, kind_of, packed, register
from archloom.backends.cpu.kernels.simd import (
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
from archloom.backends.cpu.kernels.tables import Table, output_shape, window_table
from archloom.threads import task_count

_GROUP = 4  # images that share each weight load


@inlined
def _group_offsets(group: int, images: int, image_size: int) -> tuple[int, int, int, int]:
    """Where each image of a group starts. A short last group repeats its final image."""
    first, last = group * _GROUP, images - 1
    return (
        first * image_size,
        min(first + 1, last) * image_size,
        min(first + 2, last) * image_size,
        min(first + 3, last) * image_size,
    )


@inlined
def _tile_pixels(channels: int, pixels: int, entries: int) -> int:
    """How many pixels are done for one block of channels before the next block.

    A kernel with many taps gains from reusing what is in the cache, and one with few from reading memory in order.
    """
    return 16 if entries > 9 * pixels or (channels > 256 and pixels <= 100) else max(1, 96 // channels)


@inlined
def _read(address: int, index: int, kind: Any, rectify: bool) -> Vector:
    value = load(address, index, kind)
    return if_less(value, 0.0, 0.0, value) if rectify else value


@inlined
def _write(address: int, index: int, kind: Any, value: Vector, mask: int) -> None:
    """Stores the value. If `mask` is an address, zero is stored wherever the value there is not positive."""
    store(address, index, kind, if_less(0.0, load(mask, index, kind), value, 0.0) if mask else value)


@compiled
def _gather_share(
    source: int, weights: int, target: int, kind: Any, shape: tuple[int, int, int], rectify: bool, mask: int,
    starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, task: int, tasks: int,
) -> None:  # fmt: skip
    images, source_pixels, channels = shape
    pixels = len(starts) - 1
    step = _tile_pixels(channels, max(pixels, source_pixels), len(taps))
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
def _gradients_share(
    gradient: int, maps: int, weights: int, target: int, partial: np.ndarray, kind: Any, shape: tuple[int, int, int],
    rectify: bool, starts: np.ndarray, sources: np.ndarray, taps: np.ndarray, task: int, tasks: int,
) -> None:  # fmt: skip
    """The input and weight gradients in one pass over the transposed table, so `gradient` is read only once."""
    images, source_pixels, channels = shape
    pixels, mask = len(starts) - 1, maps if rectify else 0
    step = _tile_pixels(channels, max(pixels, source_pixels), len(taps))
    tiles = (pixels + step - 1) // step
    first, last = share((images + _GROUP - 1) // _GROUP * tiles, task, tasks)
    for piece in range(first, last):
        in0, in1, in2, in3 = _group_offsets(piece // tiles, images, source_pixels * channels)
        out0, out1, out2, out3 = _group_offsets(piece // tiles, images, pixels * channels)
        real_images = images - piece // tiles * _GROUP
        tile = piece % tiles * step
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            for_weights = np.int64(partial.ctypes.data) + block * partial.strides[0]
            for pixel in range(tile, min(tile + step, pixels)):
                here = pixel * channels + channel
                value0 = _read(maps, out0 + here, kind, rectify)
                value1 = _read(maps, out1 + here, kind, rectify) if real_images > 1 else spread(0.0)
                value2 = _read(maps, out2 + here, kind, rectify) if real_images > 2 else spread(0.0)
                value3 = _read(maps, out3 + here, kind, rectify) if real_images > 3 else spread(0.0)
                sum0 = sum1 = sum2 = sum3 = spread(0.0)
                for entry in range(starts[pixel], starts[pixel + 1]):
                    tap, at = taps[entry], sources[entry] * channels + channel
                    weight = load(weights, tap * channels + channel, FLOAT32)
                    incoming = load(gradient, in0 + at, kind)
                    sum0, products = sum0 + incoming * weight, incoming * value0
                    incoming = load(gradient, in1 + at, kind)
                    sum1, products = sum1 + incoming * weight, products + incoming * value1
                    incoming = load(gradient, in2 + at, kind)
                    sum2, products = sum2 + incoming * weight, products + incoming * value2
                    incoming = load(gradient, in3 + at, kind)
                    sum3, products = sum3 + incoming * weight, products + incoming * value3
                    accumulate(for_weights, tap * LANES, products)
                _write(target, out0 + here, kind, sum0, mask)
                _write(target, out1 + here, kind, sum1, mask)
                _write(target, out2 + here, kind, sum2, mask)
                _write(target, out3 + here, kind, sum3, mask)


@threaded
def _gradients(
    gradient: int, maps: int, weights: int, target: int, partials: np.ndarray, kind: Any, shape: tuple[int, int, int],
    rectify: bool, starts: np.ndarray, sources: np.ndarray, taps: np.ndarray,
) -> None:  # fmt: skip
    tasks = len(partials)
    for task in prange(tasks):
        _gradients_share(
            gradient, maps, weights, target, partials[task], kind, shape, rectify, starts, sources, taps,
            np.int64(task), tasks,
        )  # fmt: skip


def apply_table(
    source: Tensor, by_tap: Tensor, target: Tensor, table: Table, rectify: bool = False, mask: Tensor | None = None
) -> Tensor:
    images, channels, height, width = source.shape
    by_tap = packed(by_tap, torch.float32, (len(by_tap), channels))
    shape = (images, height * width, channels)
    addresses, masking = (each.data_ptr() for each in (source, by_tap, target)), 0 if mask is None else mask.data_ptr()
    _gather(*addresses, kind_of(source), shape, rectify, masking, *table, task_count())
    return target


def _by_tap(weight: Tensor, maps: Tensor) -> Tensor:
    return packed(weight.flatten(1).t(), torch.float32, (weight.shape[-1] ** 2, maps.shape[1]))


def _empty_output(maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool) -> Tensor:
    return empty_maps(maps, output_shape(maps.shape, weight.shape[-1], stride, padding, dilation))


def _depthwise(maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool) -> Tensor:
    table = window_table(*maps.shape[2:], weight.shape[-1], stride, padding, dilation, False)
    output = _empty_output(maps, weight, stride, padding, dilation, rectify)
    return apply_table(packed(maps, maps.dtype, maps.shape), _by_tap(weight, maps), output, table, rectify)


def _depthwise_input_gradient(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool
) -> Tensor:
    geometry = (weight.shape[-1], stride, padding, dilation)
    gradient = packed(gradient, maps.dtype, output_shape(maps.shape, *geometry))
    table = window_table(*maps.shape[2:], *geometry, True)
    mask = packed(maps, maps.dtype, maps.shape) if rectify else None
    return apply_table(gradient, _by_tap(weight, maps), empty_maps(maps, maps.shape), table, mask=mask)


def _depthwise_gradients(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, padding: int, dilation: int, rectify: bool
) -> tuple[Tensor, Tensor]:
    images, channels, height, width = maps.shape
    geometry = (weight.shape[-1], stride, padding, dilation)
    gradient = packed(gradient, maps.dtype, output_shape(maps.shape, *geometry))
    maps, for_maps = packed(maps, maps.dtype, maps.shape), empty_maps(maps, maps.shape)
    by_tap = _by_tap(weight, maps)
    partials, shape = zero_partials(task_count(), channels, len(by_tap)), (images, gradient.shape[2:].numel(), channels)
    addresses = (each.data_ptr() for each in (gradient, maps, by_tap, for_maps))
    _gradients(*addresses, partials, kind_of(maps), shape, rectify, *window_table(height, width, *geometry, True))
    return for_maps, torch.from_numpy(sum_partials(partials, channels).reshape(weight.shape))


def _empty_gradients(gradient: Tensor, maps: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_maps(maps, maps.shape), weight.new_empty(weight.shape, dtype=torch.float32)


depthwise = register(_depthwise, _empty_output)
_input_gradient = register(_depthwise_input_gradient, lambda gradient, maps, *_: empty_maps(maps, maps.shape))
_both_gradients = register(_depthwise_gradients, _empty_gradients)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    arguments = (gradient.contiguous(memory_format=torch.channels_last), *ctx.saved_tensors, *ctx.settings)
    found = _both_gradients(*arguments) if ctx.needs_input_grad[1] else (_input_gradient(*arguments), None)
    return *found, None, None, None, None


torch.library.register_autograd(depthwise, _backward, setup_context=_remember)
torch.library.register_autocast(depthwise, "cpu", torch.bfloat16)
