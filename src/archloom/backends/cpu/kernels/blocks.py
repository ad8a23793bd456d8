"""The products of a `GatheredLinear`, without the gathering and the padding.

Features lie one to a row, with the batch along it, so that reading a neighbour's feature is one vector load.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from archloom.backends.cpu.kernels.operators import packed
from archloom.backends.cpu.kernels.simd import (
    FLOAT32,
    LANES,
    compiled,
    lane_sum,
    load,
    load_spread,
    spread,
    store,
    threaded,
)
from archloom.nn.masked import GatheredLinear
from archloom.threads import task_count


class Walk(NamedTuple):
    """The index tables of a sparse product.

    Node v writes the rows firsts[v]:firsts[v + 1], and reads its entries starts[v]:starts[v + 1].
    """

    firsts: np.ndarray
    starts: np.ndarray
    rows: np.ndarray  # that each entry reads
    weights: np.ndarray  # where each entry's weight for the node's first row lies
    step: int  # from there to its weight for the next row


def walks(layer: GatheredLinear) -> tuple[Walk, Walk]:
    """The tables for the output, and those for the input gradient."""
    nodes, longest, widest = layer.weight.shape
    read, written = layer.reads.repeat(layer.input_sizes, 1), layer.reads.T.repeat(layer.output_sizes, 1)
    input_firsts, output_firsts = (np.r_[0, sizes.cumsum()] for sizes in (layer.input_sizes, layer.output_sizes))
    slots = (layer.reads.cumsum(1) - 1) * layer.input_sizes.max() - input_firsts[:-1]
    places = (
        np.arange(nodes)[:, None] * longest + slots.repeat(layer.input_sizes, 1) + np.arange(read.shape[1])
    ) * widest
    node, rows = np.nonzero(read)
    forward = Walk(output_firsts, np.r_[0, read.sum(1).cumsum()], rows.copy(), places[node, rows], 1)
    node, rows = np.nonzero(written)
    reader = np.arange(nodes).repeat(layer.output_sizes)[rows]
    weights = places[reader, input_firsts[node]] + rows - output_firsts[reader]
    return forward, Walk(input_firsts, np.r_[0, written.sum(1).cumsum()], rows.copy(), weights, widest)


@compiled
def _multiply_node(source: int, weight: int, target: int, batch: int, walk: Walk, node: int) -> None:
    first, last = walk.firsts[node], walk.firsts[node + 1] - walk.firsts[node] - 1
    rows, weights = walk.rows, walk.weights
    for column in range(0, batch, LANES):
        for r0 in range(0, last + 1, 4):
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)  # a short group repeats its last row
            sum0 = sum1 = sum2 = sum3 = spread(0.0)
            for entry in range(np.uint64(walk.starts[node]), np.uint64(walk.starts[node + 1])):
                vector, at = load(source, rows[entry] * batch + column, FLOAT32), weights[entry]
                sum0 += load_spread(weight, at + r0 * walk.step) * vector
                sum1 += load_spread(weight, at + r1 * walk.step) * vector
                sum2 += load_spread(weight, at + r2 * walk.step) * vector
                sum3 += load_spread(weight, at + r3 * walk.step) * vector
            for row, total in ((r0, sum0), (r1, sum1), (r2, sum2), (r3, sum3)):
                store(target, (first + row) * batch + column, FLOAT32, total)


@threaded
def _multiply(
    source: int, weight: int, target: int, batch: int, firsts: Any, starts: Any, rows: Any, weights: Any, step: int
) -> None:
    for node in prange(len(firsts) - 1):
        _multiply_node(source, weight, target, batch, Walk(firsts, starts, rows, weights, step), np.int64(node))


@compiled
def _correlate_node(features: int, gradient: int, result: np.ndarray, batch: int, walk: Walk, node: int) -> None:
    first, last = walk.firsts[node], walk.firsts[node + 1] - walk.firsts[node] - 1
    for entry in range(walk.starts[node], walk.starts[node + 1]):
        row, at = walk.rows[entry] * batch, walk.weights[entry]
        for r0 in range(0, last + 1, 4):
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            sum0 = sum1 = sum2 = sum3 = spread(0.0)
            for column in range(0, batch, LANES):
                vector = load(features, row + column, FLOAT32)
                sum0 += load(gradient, (first + r0) * batch + column, FLOAT32) * vector
                sum1 += load(gradient, (first + r1) * batch + column, FLOAT32) * vector
                sum2 += load(gradient, (first + r2) * batch + column, FLOAT32) * vector
                sum3 += load(gradient, (first + r3) * batch + column, FLOAT32) * vector
            result[np.uint64(at + r0)], result[np.uint64(at + r1)] = lane_sum(sum0), lane_sum(sum1)
            result[np.uint64(at + r2)], result[np.uint64(at + r3)] = lane_sum(sum2), lane_sum(sum3)


@threaded
def _correlate(
    features: int,
    gradient: int,
    result: np.ndarray,
    batch: int,
    firsts: Any,
    starts: Any,
    rows: Any,
    weights: Any,
    step: int,
) -> None:
    for node in prange(len(firsts) - 1):
        _correlate_node(features, gradient, result, batch, Walk(firsts, starts, rows, weights, step), np.int64(node))


def suits(features: Tensor) -> bool:
    return features.is_cpu and features.dim() == 2 and len(features) % LANES == 0 and len(features) > 0


def _by_feature(values: Tensor, count: int) -> Tensor:
    return packed(values.T, torch.float32, (count, len(values)))


def _product(rows: Tensor, weight: Tensor, walk: Walk) -> Tensor:
    target = torch.empty(int(walk.firsts[-1]), rows.shape[1])
    task_count()
    _multiply(rows.data_ptr(), weight.data_ptr(), target.data_ptr(), rows.shape[1], *walk)
    return target.T


class BlockProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, forward: Walk, backward: Walk) -> Tensor:
        rows, weight = _by_feature(features, int(backward.firsts[-1])), packed(weight, torch.float32, weight.shape)
        ctx.save_for_backward(rows, weight)
        ctx.walks = forward, backward
        return _product(rows, weight, forward)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (forward, backward) = ctx.saved_tensors, ctx.walks
        gradient, for_weight = _by_feature(gradient, int(forward.firsts[-1])), torch.zeros_like(weight)
        _correlate(rows.data_ptr(), gradient.data_ptr(), for_weight.view(-1).numpy(), rows.shape[1], *forward)
        return _product(gradient, weight, backward) if ctx.needs_input_grad[0] else None, for_weight, None, None
