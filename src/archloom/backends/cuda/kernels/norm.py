"""Batch normalisation in training, fused with the activation after it. Only the input is kept for the backward pass.

Each direction takes two kernels. In the first, each program sums over its stripe of pixels. In the second, each adds
up those sums for itself and then writes its stripe. No atomic is used, so results repeat exactly.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from archloom.backends.cuda.kernels.tiles import (
    CHANNELS,
    OCTET,
    channel_tiles,
    packed,
    pixel_count,
    supports,
    tile_of_program,
)

_RELU, _RELU6, _HARDSWISH, _SILU = map(tl.constexpr, range(1, 5))
ACTIVATIONS = {nn.Identity: tl.constexpr(0), nn.ReLU: _RELU, nn.ReLU6: _RELU6, nn.Hardswish: _HARDSWISH, nn.SiLU: _SILU}
_PIXELS, _MOST_STRIPES, _WARPS = tl.constexpr(128), tl.constexpr(128), 8
_kernel = triton.jit(do_not_specialize=["pixels", "octets", "stripes"])


@triton.jit
def _activate(value, ACTIVATION: tl.constexpr):
    if ACTIVATION == _RELU:
        value = tl.where(value < 0, 0.0, value)
    elif ACTIVATION == _RELU6:
        value = tl.where(value < 0, 0.0, tl.where(value > 6, 6.0, value))
    elif ACTIVATION == _HARDSWISH:
        value = value * tl.clamp(value * (1 / 6) + 0.5, 0.0, 1.0)
    elif ACTIVATION == _SILU:
        value = value * tl.sigmoid(value)
    return value


@triton.jit
def _through_activation(gradient, value, ACTIVATION: tl.constexpr):
    if ACTIVATION == _RELU:
        gradient = tl.where(value > 0, gradient, 0.0)
    elif ACTIVATION == _RELU6:
        gradient = tl.where((value > 0) & (value < 6), gradient, 0.0)
    elif ACTIVATION == _HARDSWISH:
        gradient = gradient * tl.where(value > -3, tl.where(value < 3, value * (1 / 3) + 0.5, 1.0), 0.0)
    elif ACTIVATION == _SILU:
        gate = tl.sigmoid(value)
        gradient = gradient * gate * (1 + value * (1 - gate))
    return gradient


@triton.jit
def _tile(first, pixels, channel, octets):
    """The offsets of a tile in a matrix with so many rows, and which of them lie inside it."""
    pixel = first + tl.arange(0, _PIXELS)[:, None]
    return pixel * (octets * OCTET) + channel[None, :], (pixel < pixels) & (channel[None, :] < octets * OCTET)


@triton.jit
def _for_channels(table, channel, octets, default):
    if table is None:
        values = tl.full((CHANNELS,), default, tl.float32)
    else:
        values = tl.load(table + channel, channel < octets * OCTET, default).to(tl.float32)
    return values


@triton.jit
def _store_sums(sums, first, second, stripe, stripes, channel, octets):
    width = octets * OCTET
    tl.store(sums + stripe * width + channel, tl.sum(first, 0), channel < width)
    tl.store(sums + (stripes + stripe) * width + channel, tl.sum(second, 0), channel < width)


@triton.jit
def _totals(sums, stripes, channel, octets):
    tl.static_assert(_MOST_STRIPES <= _PIXELS)
    at, inside = _tile(0, stripes, channel, octets)
    first = tl.sum(tl.load(sums + at, inside, 0.0), 0)
    return first, tl.sum(tl.load(sums + stripes * (octets * OCTET) + at, inside, 0.0), 0)


@_kernel
def _sum_moments(maps, sums, batches, pixels, octets, stripes):
    stripe, channel = tile_of_program(octets)
    origin = _for_channels(maps, channel, octets, 0.0)  # moments about the first pixel keep their digits
    first, second = tl.zeros((_PIXELS, CHANNELS), tl.float32), tl.zeros((_PIXELS, CHANNELS), tl.float32)
    for start in range(stripe * _PIXELS, pixels, stripes * _PIXELS):
        at, inside = _tile(start, pixels, channel, octets)
        value = tl.where(inside, tl.load(maps + at, inside, 0.0).to(tl.float32) - origin[None, :], 0.0)
        first, second = first + value, second + value * value
    _store_sums(sums, first, second, stripe, stripes, channel, octets)
    if batches is not None:  # noqa: SIM102  # the first test is made by the compiler
        if tl.program_id(0) == 0:
            tl.store(batches, tl.load(batches) + 1)


@_kernel
def _normalise(
    maps, output, sums, weights, biases, statistics, running_mean, running_variance, momentum, epsilon,
    pixels, octets, stripes, ACTIVATION: tl.constexpr,
):  # fmt: skip
    stripe, channel = tile_of_program(octets)
    first, second = _totals(sums, stripes, channel, octets)
    offset = first / pixels
    mean = _for_channels(maps, channel, octets, 0.0) + offset
    variance = second / pixels - offset * offset
    variance = tl.where(variance < 0, 0.0, variance)
    inverse_deviation = tl.rsqrt(variance + epsilon)
    writes = (stripe == 0) & (channel < octets * OCTET)
    tl.store(statistics + channel, mean, writes)
    tl.store(statistics + octets * OCTET + channel, inverse_deviation, writes)
    if running_mean is not None:
        old_mean, old_variance = tl.load(running_mean + channel, writes), tl.load(running_variance + channel, writes)
        unbiased = variance * pixels / (pixels - 1)
        tl.store(running_mean + channel, old_mean + momentum * (mean - old_mean), writes)
        tl.store(running_variance + channel, old_variance + momentum * (unbiased - old_variance), writes)
    scale = inverse_deviation * _for_channels(weights, channel, octets, 1.0)
    bias = _for_channels(biases, channel, octets, 0.0)
    for start in range(stripe * _PIXELS, pixels, stripes * _PIXELS):
        at, inside = _tile(start, pixels, channel, octets)
        value = (tl.load(maps + at, inside, 0.0).to(tl.float32) - mean[None, :]) * scale[None, :] + bias[None, :]
        tl.store(output + at, _activate(value, ACTIVATION), inside)


@_kernel
def _backward(
    maps, gradients, result, sums, weights, biases, statistics, for_parameters, pixels, octets, stripes,
    ACTIVATION: tl.constexpr,
):  # fmt: skip
    """The first kernel if there is no `result`, and otherwise the second."""
    stripe, channel = tile_of_program(octets)
    mean = _for_channels(statistics, channel, octets, 0.0)[None, :]
    inverse_deviation = _for_channels(statistics + octets * OCTET, channel, octets, 1.0)[None, :]
    weight = _for_channels(weights, channel, octets, 1.0)[None, :]
    bias = _for_channels(biases, channel, octets, 0.0)[None, :]
    first, second = tl.zeros((_PIXELS, CHANNELS), tl.float32), tl.zeros((_PIXELS, CHANNELS), tl.float32)
    if result is not None:
        for_bias, for_weight = _totals(sums, stripes, channel, octets)
        writes = (stripe == 0) & (channel < octets * OCTET)
        tl.store(for_parameters + channel, for_weight, writes)
        tl.store(for_parameters + octets * OCTET + channel, for_bias, writes)
        mean_gradient, mean_product = (for_bias / pixels)[None, :], (for_weight / pixels)[None, :]
    for start in range(stripe * _PIXELS, pixels, stripes * _PIXELS):
        at, inside = _tile(start, pixels, channel, octets)
        standard = (tl.load(maps + at, inside, 0.0).to(tl.float32) - mean) * inverse_deviation
        gradient = tl.load(gradients + at, inside, 0.0).to(tl.float32)
        gradient = _through_activation(gradient, standard * weight + bias, ACTIVATION)
        if result is None:
            first, second = first + gradient, second + gradient * standard
        else:
            centred = gradient - mean_gradient - standard * mean_product
            tl.store(result + at, centred * (weight * inverse_deviation), inside)
    if result is None:
        _store_sums(sums, first, second, stripe, stripes, channel, octets)


def _layout(maps: Tensor) -> tuple[tuple[int], tuple[int, int, int]]:
    """The grid, and the kernels' last three arguments."""
    stripes = min(_MOST_STRIPES.value, triton.cdiv(pixel_count(maps), 4 * _PIXELS.value))
    return (stripes * channel_tiles(maps),), (pixel_count(maps), maps.shape[1] // OCTET.value, stripes)


class _NormActivate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d, activation: Any) -> Tensor:
        (grid, sizes), output, ctx.activation = _layout(maps), torch.empty_like(maps), activation
        sums, statistics = (maps.new_empty(rows, maps.shape[1], dtype=torch.float32) for rows in (2 * sizes[2], 2))
        _sum_moments[grid](maps, sums, norm.num_batches_tracked, *sizes, num_warps=_WARPS)
        running = (norm.running_mean, norm.running_var, float(norm.momentum or 0), norm.eps)
        _normalise[grid](maps, output, sums, weight, bias, statistics, *running, *sizes, activation, num_warps=_WARPS)
        ctx.save_for_backward(maps, weight, bias, statistics)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, bias, statistics = ctx.saved_tensors
        (grid, sizes), gradient, result = _layout(maps), packed(gradient), torch.empty_like(maps)
        sums, for_parameters = statistics.new_empty(2 * sizes[2], maps.shape[1]), torch.empty_like(statistics)
        for target in (None, result):
            tensors = (maps, gradient, target, sums, weight, bias, statistics, for_parameters)
            _backward[grid](*tensors, *sizes, ctx.activation, num_warps=_WARPS)
        for_weight, for_bias = (None, None) if weight is None else for_parameters
        return result, for_weight, None if bias is None else for_bias, None, None


def norm_activate(norm: nn.BatchNorm2d, activation: nn.Module, maps: Tensor) -> Tensor:
    is_usual = norm.momentum is not None and norm.track_running_stats == (norm.running_mean is not None)
    if not (norm.training and is_usual and supports(maps) and maps.shape[1] == norm.num_features < maps.numel()):
        return type(activation).forward(activation, nn.BatchNorm2d.forward(norm, maps))
    return _NormActivate.apply(packed(maps), norm.weight, norm.bias, norm, ACTIVATIONS[type(activation)])
