"""Batch normalisation fused with the activation after it. Only the input is kept for the backward pass."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from archloom.backends.cpu.kernels.operators import empty_maps, kind_of, packed, register
from archloom.backends.cpu.kernels.simd import (
    FLOAT32,
    LANES,
    Vector,
    accumulate,
    block_count,
    block_start,
    clamp,
    compiled,
    if_less,
    inlined,
    load,
    share,
    sigmoid,
    spread,
    store,
    sum_partials,
    threaded,
    zero_partials,
)
from archloom.threads import task_count

IDENTITY, RELU, RELU6, HARDSWISH, SILU = range(5)
ACTIVATIONS: dict[type[nn.Module], int] = {
    nn.Identity: IDENTITY,
    nn.ReLU: RELU,
    nn.ReLU6: RELU6,
    nn.Hardswish: HARDSWISH,
    nn.SiLU: SILU,
}

# Rows of the per-channel table that the passes share.
_MEAN, _VARIANCE, _SCALE, _SHIFT, _INVERSE_DEVIATION = range(5)
_TILE_ELEMENTS = 256


@inlined
def _activate(value: Vector, activation: int) -> Vector:
    if activation == RELU:
        return if_less(value, 0.0, 0.0, value)
    if activation == RELU6:
        return clamp(value, 0.0, 6.0)
    if activation == HARDSWISH:
        return value * clamp(value * (1 / 6) + 0.5, 0.0, 1.0)
    if activation == SILU:
        return value * sigmoid(value)
    return value


@inlined
def _through_activation(gradient: Vector, value: Vector, activation: int) -> Vector:
    if activation == RELU:
        return if_less(0.0, value, gradient, 0.0)
    if activation == RELU6:
        return if_less(0.0, value, if_less(value, 6.0, gradient, 0.0), 0.0)
    if activation == HARDSWISH:
        return gradient * if_less(-3.0, value, if_less(value, 3.0, value * (1 / 3) + 0.5, 1.0), 0.0)
    if activation == SILU:
        gate = sigmoid(value)
        return gradient * gate * (1.0 + value * (1.0 - gate))
    return gradient


@inlined
def _row(table: np.ndarray, row: int, channel: int) -> Vector:
    return load(np.int64(table.ctypes.data), row * table.shape[1] + channel, FLOAT32)


@inlined
def _tile_rows(channels: int) -> int:
    return max(3, _TILE_ELEMENTS // channels)


@compiled
def _moments_share(maps: int, kind: Any, first: int, last: int, pivot: np.ndarray, partial: np.ndarray) -> None:
    channels, sums = pivot.shape[1], np.int64(partial.ctypes.data)
    step = _tile_rows(channels)
    for tile in range(first, last, step):
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            centre = _row(pivot, 0, channel)
            total = squares = spread(0.0)
            for row in range(tile, min(tile + step, last)):
                value = load(maps, row * channels + channel, kind) - centre
                total += value
                squares += value * value
            accumulate(sums, 2 * block * LANES, total)
            accumulate(sums, (2 * block + 1) * LANES, squares)


@compiled
def _apply_share(maps: int, output: int, kind: Any, first: int, last: int, table: np.ndarray, activation: int) -> None:
    channels = table.shape[1]
    for row in range(first, last):
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            at = row * channels + channel
            value = load(maps, at, kind) * _row(table, _SCALE, channel) + _row(table, _SHIFT, channel)
            store(output, at, kind, _activate(value, activation))


@compiled
def _rough_mean(maps: int, kind: Any, rows: int, channels: int) -> np.ndarray:
    """The mean of eight rows. Moments are taken about it, as a large mean would swamp the variance in float32."""
    pivot = np.empty((1, channels), np.float32)
    for block in range(block_count(channels)):
        channel = block_start(block, channels)
        total = spread(0.0)
        for sample in range(8):
            total += load(maps, sample * (rows - 1) // 7 * channels + channel, kind)
        store(np.int64(pivot.ctypes.data), channel, FLOAT32, total * (1 / 8))
    return pivot


@compiled
def _channel_table(
    partials: np.ndarray, pivot: np.ndarray, rows: int, weight: np.ndarray, bias: np.ndarray, epsilon: float
) -> np.ndarray:
    sums = sum_partials(partials, len(weight))
    table = np.empty((5, len(weight)), np.float32)
    for channel in range(len(weight)):
        offset = sums[channel, 0] / rows
        mean, variance = pivot[0, channel] + offset, max(sums[channel, 1] / rows - offset * offset, 0.0)
        inverse_deviation = 1 / np.sqrt(variance + epsilon)
        table[_MEAN, channel] = mean
        table[_VARIANCE, channel] = variance * rows / (rows - 1)
        table[_SCALE, channel] = weight[channel] * inverse_deviation
        table[_SHIFT, channel] = bias[channel] - mean * weight[channel] * inverse_deviation
        table[_INVERSE_DEVIATION, channel] = inverse_deviation
    return table


@threaded
def _forward(
    maps: int, output: int, kind: Any, rows: int, weight: np.ndarray, bias: np.ndarray,
    epsilon: float, activation: int, tasks: int,
) -> np.ndarray:  # fmt: skip
    pivot, partials = _rough_mean(maps, kind, rows, len(weight)), zero_partials(tasks, len(weight), 2)
    for task in prange(tasks):
        first, last = share(rows, np.int64(task), tasks)
        _moments_share(maps, kind, first, last, pivot, partials[task])
    table = _channel_table(partials, pivot, rows, weight, bias, epsilon)
    for task in prange(tasks):
        first, last = share(rows, np.int64(task), tasks)
        _apply_share(maps, output, kind, first, last, table, activation)
    return table


@threaded
def _apply(maps: int, output: int, kind: Any, rows: int, table: np.ndarray, activation: int, tasks: int) -> None:
    for task in prange(tasks):
        first, last = share(rows, np.int64(task), tasks)
        _apply_share(maps, output, kind, first, last, table, activation)


@compiled
def _gradient_sums_share(
    gradient: int, maps: int, output: int, kind: Any, first: int, last: int,
    table: np.ndarray, activation: int, partial: np.ndarray,
) -> None:  # fmt: skip
    """Adds up the sums for the norm's gradients, and leaves the gradient before the activation in `output`."""
    channels, sums = table.shape[1], np.int64(partial.ctypes.data)
    step = _tile_rows(channels)
    for tile in range(first, last, step):
        for block in range(block_count(channels)):
            channel = block_start(block, channels)
            mean, scale, shift = _row(table, _MEAN, channel), _row(table, _SCALE, channel), _row(table, _SHIFT, channel)
            total = weighted = spread(0.0)
            for row in range(tile, min(tile + step, last)):
                at = row * channels + channel
                value = load(maps, at, kind)
                inner = _through_activation(load(gradient, at, kind), value * scale + shift, activation)
                store(output, at, kind, inner)
                total += inner
                weighted += inner * (value - mean)
            accumulate(sums, 2 * block * LANES, total)
            accumulate(sums, (2 * block + 1) * LANES, weighted)


@compiled
def _gradient_table(partials: np.ndarray, table: np.ndarray, rows: int) -> np.ndarray:
    """Rows: the gradients of weight and bias; the slope and offset of the statistics' pull on the input; the scale."""
    sums = sum_partials(partials, table.shape[1])
    result = np.empty((5, table.shape[1]), np.float32)
    for channel in range(table.shape[1]):
        inverse_deviation, scale = table[_INVERSE_DEVIATION, channel], table[_SCALE, channel]
        result[0, channel] = sums[channel, 1] * inverse_deviation
        result[1, channel] = sums[channel, 0]
        result[2, channel] = result[0, channel] * inverse_deviation * scale / rows
        result[3, channel] = sums[channel, 0] * scale / rows - result[2, channel] * table[_MEAN, channel]
        result[4, channel] = scale
    return result


@inlined
def _input_gradient(maps: int, inner: int, kind: Any, start: int, channel: int, table: np.ndarray) -> Vector:
    pull = load(maps, start + channel, kind) * _row(table, 2, channel) + _row(table, 3, channel)
    return load(inner, start + channel, kind) * _row(table, 4, channel) - pull


@compiled
def _input_gradient_share(maps: int, inner: int, kind: Any, first: int, last: int, table: np.ndarray) -> None:
    """Turns `inner` into the input gradient in place. A row's last block overlaps another, so it is read first."""
    channels = table.shape[1]
    for start in range(first * channels, last * channels, channels):
        overlapping = _input_gradient(maps, inner, kind, start, channels - LANES, table)
        for channel in range(0, channels - LANES, LANES):
            store(inner, start + channel, kind, _input_gradient(maps, inner, kind, start, channel, table))
        store(inner, start + channels - LANES, kind, overlapping)


@threaded
def _backward(
    gradient: int, maps: int, output: int, kind: Any, rows: int, table: np.ndarray, activation: int, tasks: int
) -> np.ndarray:
    partials = zero_partials(tasks, table.shape[1], 2)
    for task in prange(tasks):
        first, last = share(rows, np.int64(task), tasks)
        _gradient_sums_share(gradient, maps, output, kind, first, last, table, activation, partials[task])
    result = _gradient_table(partials, table, rows)
    for task in prange(tasks):
        first, last = share(rows, np.int64(task), tasks)
        _input_gradient_share(maps, output, kind, first, last, result)
    return result


def _norm_activate(
    maps: Tensor, weight: Tensor, bias: Tensor, epsilon: float, activation: int
) -> tuple[Tensor, Tensor]:
    """The output, and a table whose first two rows are the batch's mean and unbiased variance."""
    kind, channels = kind_of(maps), maps.shape[1]
    maps, output = packed(maps, maps.dtype, maps.shape), empty_maps(maps, maps.shape)
    affine = (packed(each, torch.float32, (channels,)).numpy(force=True) for each in (weight, bias))
    rows = maps.numel() // channels
    table = _forward(maps.data_ptr(), output.data_ptr(), kind, rows, *affine, epsilon, activation, task_count())
    return output, torch.from_numpy(table)


def _scale_activate(maps: Tensor, scale: Tensor, shift: Tensor, activation: int) -> Tensor:
    """A norm with fixed statistics. It has no gradient."""
    kind, channels = kind_of(maps), maps.shape[1]
    maps, output = packed(maps, maps.dtype, maps.shape), empty_maps(maps, maps.shape)
    table = np.empty((5, channels), np.float32)
    table[_SCALE], table[_SHIFT] = scale.numpy(force=True), shift.numpy(force=True)
    _apply(maps.data_ptr(), output.data_ptr(), kind, maps.numel() // channels, table, activation, task_count())
    return output


def _norm_activate_gradients(
    gradient: Tensor, maps: Tensor, table: Tensor, activation: int
) -> tuple[Tensor, Tensor, Tensor]:
    kind, channels = kind_of(maps), maps.shape[1]
    gradient, maps = packed(gradient, maps.dtype, maps.shape), packed(maps, maps.dtype, maps.shape)
    output, rows = empty_maps(maps, maps.shape), maps.numel() // channels
    addresses = (gradient.data_ptr(), maps.data_ptr(), output.data_ptr())
    values = packed(table, torch.float32, (5, channels)).numpy(force=True)
    result = _backward(*addresses, kind, rows, values, activation, task_count())
    return output, torch.from_numpy(result[0]), torch.from_numpy(result[1])


norm_activate = register(
    _norm_activate,
    lambda maps, *_: (empty_maps(maps, maps.shape), maps.new_empty((5, maps.shape[1]), dtype=torch.float32)),
)
scale_activate = register(_scale_activate, lambda maps, *_: empty_maps(maps, maps.shape))
_gradients = register(
    _norm_activate_gradients,
    lambda gradient, maps, table, _: (empty_maps(maps, maps.shape), table[0].clone(), table[0].clone()),
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.activation = inputs[4]


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_gradients(gradient, *ctx.saved_tensors, ctx.activation), None, None


torch.library.register_autograd(norm_activate, _differentiate, setup_context=_remember)
