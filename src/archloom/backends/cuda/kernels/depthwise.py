"""Depthwise convolution, with an optional ReLU before it.

Only the kernel's side is compiled in, and not its stride or dilation, so that a first run has little to compile.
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

_PIXELS, _GRADIENT_PIXELS = tl.constexpr(64), tl.constexpr(32)
_GRADIENT_PROGRAMS = 2048  # enough to fill a large GPU several times
_LARGEST_SIDE = 11
_SIZES = ["pixels", "rows", "columns", "source_rows", "source_columns", "octets", "stride", "offset", "dilation"]


@triton.jit
def _place(pixel, rows, columns, stride, offset):
    """The image of each pixel, and the row and column at which its window begins."""
    return pixel // (rows * columns), pixel // columns % rows * stride + offset, pixel % columns * stride + offset


@triton.jit(do_not_specialize=[*_SIZES, "spread"])
def _correlate(
    source, weights, target, gate, pixels, rows, columns, source_rows, source_columns, octets, stride, offset, dilation,
    spread, SIDE: tl.constexpr, RECTIFY: tl.constexpr,
):  # fmt: skip
    """With `spread` 1, the source has a zero between its pixels, as the gradient of a stride of 2 needs."""
    tile, channel = tile_of_program(octets)
    width, pixel, channel = octets * OCTET, tile * _PIXELS + tl.arange(0, _PIXELS)[:, None], channel[None, :]
    inside = (pixel < pixels) & (channel < width)
    image, top, left = _place(pixel, rows, columns, stride, offset)
    total = tl.zeros((_PIXELS, CHANNELS), tl.float32)
    for down in range(SIDE):
        row = top + down * dilation
        in_row = inside & (row >= 0) & (row & spread == 0) & (row >> spread < source_rows)
        line = source + (image * source_rows + (row >> spread)) * source_columns * width + channel
        for across in tl.static_range(SIDE):
            column = left + across * dilation
            present = in_row & ((column >= 0) & (column & spread == 0) & (column >> spread < source_columns))
            value = tl.load(line + (column >> spread) * width, present, 0.0).to(tl.float32)
            if RECTIFY:
                value = tl.maximum(value, 0.0, tl.PropagateNan.ALL)
            total += value * tl.load(weights + (down * SIDE + across) * width + channel, channel < width).to(tl.float32)
    if gate is not None:
        total = tl.where(tl.load(gate + pixel * width + channel, inside, 0.0) > 0, total, 0.0)
    tl.store(target + pixel * width + channel, total, inside)


@triton.jit(do_not_specialize=[*_SIZES, "stripes"])
def _sum_weight_gradient(
    source, gradients, sums, pixels, rows, columns, source_rows, source_columns, octets, stride, offset, dilation,
    stripes, SIDE: tl.constexpr, RECTIFY: tl.constexpr,
):  # fmt: skip
    """Each program sums one row of the kernel over its stripe of pixels."""
    place, channels = tile_of_program(octets)
    width, stripe, down, channel = octets * OCTET, place // SIDE, place % SIDE, channels[None, :]
    totals = ()
    for _ in tl.static_range(SIDE):
        totals = totals + (tl.zeros((_GRADIENT_PIXELS, CHANNELS), tl.float32),)  # noqa: RUF005  # Triton has no *
    for start in range(stripe * _GRADIENT_PIXELS, pixels, stripes * _GRADIENT_PIXELS):
        pixel = start + tl.arange(0, _GRADIENT_PIXELS)[:, None]
        image, top, left = _place(pixel, rows, columns, stride, offset)
        row = top + down * dilation
        inside = ((pixel < pixels) & (row >= 0) & (row < source_rows)) & (channel < width)
        gradient = tl.load(gradients + pixel * width + channel, inside, 0.0).to(tl.float32)
        line, updated = source + (image * source_rows + row) * source_columns * width + channel, ()
        for across in tl.static_range(SIDE):
            column = left + across * dilation
            present = inside & ((column >= 0) & (column < source_columns))
            value = tl.load(line + column * width, present, 0.0).to(tl.float32)
            if RECTIFY:
                value = tl.maximum(value, 0.0, tl.PropagateNan.ALL)
            updated = updated + (totals[across] + gradient * value,)  # noqa: RUF005
        totals = updated
    for across in tl.static_range(SIDE):
        at = (stripe * width + channels) * (SIDE * SIDE) + down * SIDE + across
        tl.store(sums + at, tl.sum(totals[across], 0), channels < width)


def _sizes(target: Tensor, source: Tensor) -> tuple[int, ...]:
    return pixel_count(target), *target.shape[2:], *source.shape[2:], target.shape[1] // OCTET.value


def _launch(source: Tensor, taps: Tensor, target: Tensor, gate: Tensor | None, walk: Any, rectify: bool) -> Tensor:
    grid = (triton.cdiv(pixel_count(target), _PIXELS.value) * channel_tiles(target),)
    _correlate[grid](source, taps, target, gate, *_sizes(target, source), *walk, len(taps), rectify)
    return target


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, conv: Any, rectify: bool) -> Tensor:
        side, stride, padding, dilation = weight.shape[2], conv.stride[0], conv.padding[0], conv.dilation[0]
        sides = [(each + 2 * padding - dilation * (side - 1) - 1) // stride + 1 for each in maps.shape[2:]]
        output = maps.new_empty(len(maps), *sides, maps.shape[1]).permute(0, 3, 1, 2)
        taps = maps.new_empty(side, side, len(weight)).copy_(weight[:, 0].permute(1, 2, 0))
        ctx.save_for_backward(maps, taps)
        ctx.geometry = stride, padding, dilation, rectify
        return _launch(maps, taps, output, None, (stride, -padding, dilation, 0), rectify)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, taps), (stride, padding, dilation, rectify) = ctx.saved_tensors, ctx.geometry
        gradient, side, for_maps, for_weight = packed(gradient), len(taps), None, None
        if ctx.needs_input_grad[0]:
            walk = (1, padding, -dilation, stride - 1)
            for_maps = _launch(gradient, taps, torch.empty_like(maps), maps if rectify else None, walk, False)
        if ctx.needs_input_grad[1]:
            for_a_stripe = side * channel_tiles(maps)
            most = triton.cdiv(pixel_count(gradient), 8 * _GRADIENT_PIXELS.value)
            stripes = min(most, triton.cdiv(_GRADIENT_PROGRAMS, for_a_stripe))
            sums = maps.new_empty(stripes, maps.shape[1], 1, side, side, dtype=torch.float32)
            _sum_weight_gradient[(stripes * for_a_stripe,)](
                maps, gradient, sums, *_sizes(gradient, maps), stride, -padding, dilation, stripes, side, rectify
            )
            for_weight = sums.sum(0)
        return for_maps, for_weight, None, None


def depthwise(conv: nn.Conv2d, maps: Tensor, rectify: bool = False) -> Tensor:
    suits = conv.stride[0] <= 2 and conv.kernel_size[0] <= _LARGEST_SIDE and conv.weight.dtype == torch.float32
    if not (suits and supports(maps) and maps.shape[1] == conv.in_channels):
        return nn.Conv2d.forward(conv, maps.relu() if rectify else maps)
    output = _Depthwise.apply(packed(maps), conv.weight, conv, rectify)
    return output if conv.bias is None else output + conv.bias.to(output.dtype)[:, None, None]
