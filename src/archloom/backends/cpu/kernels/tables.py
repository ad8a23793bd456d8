"""Sliding windows as tables: for each pixel written, the pixels read and the kernel taps that join them.

Padding costs nothing, as it is never listed, and an input gradient is the same walk over the transposed table.
"""

import functools
from typing import Any, NamedTuple

import numpy as np


class Table(NamedTuple):
    starts: np.ndarray  # entries of written pixel p are starts[p]:starts[p + 1]
    sources: np.ndarray
    taps: np.ndarray


def _output_side(side: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    return (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


@functools.lru_cache(maxsize=512)
def window_table(
    height: int, width: int, kernel: int, stride: int, padding: int, dilation: int, transposed: bool
) -> Table:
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
    return Table(starts.astype(np.uint32), read.astype(np.uint32), taps.astype(np.uint32))


def output_shape(shape: Any, kernel: int, stride: int, padding: int, dilation: int) -> tuple[int, ...]:
    return (*shape[:2], *(_output_side(side, kernel, stride, padding, dilation) for side in shape[2:]))


@functools.lru_cache(maxsize=128)
def window_sizes_table(height: int, width: int, kernel: int, stride: int, padding: int, transposed: bool) -> Table:
    """The window table for average pooling: in place of each tap, one less than the pixels in its window."""
    sizes = np.diff(window_table(height, width, kernel, stride, padding, 1, False).starts)
    table = window_table(height, width, kernel, stride, padding, 1, transposed)
    return table._replace(taps=(sizes[table.sources] if transposed else sizes.repeat(sizes)) - np.uint32(1))
