"""WS-flex, clustering and path length on graphs whose rows are bit sets."""

from typing import Any

import numpy as np
from numba import njit, types, uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

_ATTEMPTS = 100
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # without reference counts, which would dominate
_compiled = njit(cache=True, nogil=True, error_model="numpy")


@intrinsic
def _ones(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@_inlined
def _bit(node: int) -> int:
    return uint64(1) << uint64(node & 63)


@_inlined
def _at(row: int, node: int, words: int) -> int:
    return uint64(row * words + (node >> 6 if words > 1 else 0))


@_inlined
def _toggle(rows: np.ndarray, first: int, second: int, words: int) -> None:
    rows[_at(first, second, words)] ^= _bit(second)
    rows[_at(second, first, words)] ^= _bit(first)


@_inlined
def _scrambled(state: int) -> int:
    """SplitMix64, whose state advances by `_GOLDEN`."""
    bits = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@_inlined
def _stranger(rows: np.ndarray, node: int, nodes: int, words: int, bits: int) -> int:
    """A uniformly random node that is neither this one nor its neighbour; -1 if there is none."""
    count = nodes - 1
    for word in range(words):
        count -= _ones(rows[uint64(node * words + word)])
    if count == 0:
        return -1
    rank = (bits * count) >> 32
    for word in range(words):
        free = ~rows[uint64(node * words + word)] & ~(_bit(node) if node >> 6 == word else uint64(0))
        if rank < _ones(free):
            position = 0
            for width in (32, 16, 8, 4, 2, 1):  # a binary search for that one, free of branches
                below = _ones((free >> uint64(position)) & ((uint64(1) << uint64(width)) - uint64(1)))
                beyond = rank >= below
                rank, position = rank - below * beyond, position + width * beyond
            return 64 * word + position
        rank -= _ones(free)
    return -1


@_inlined
def _distances(rows: np.ndarray, nodes: int, words: int, work: np.ndarray) -> tuple[int, int]:
    """The sum of all finite distances, and the number of ordered pairs that have one."""
    total = pairs = 0
    for source in range(nodes):
        reached = 1
        for word in range(words):
            work[word] = rows[uint64(source * words + word)] | (_bit(source) if source >> 6 == word else uint64(0))
            work[words + word] = rows[uint64(source * words + word)]
            reached += _ones(work[words + word])
        total, distance, found = total + reached - 1, 1, reached - 1
        while found and reached < nodes:
            distance, found = distance + 1, 0
            for word in range(words):
                grown = uint64(0)
                for part in range(words):
                    frontier = work[words + part]
                    while frontier:
                        grown |= rows[uint64((64 * part + np.int64(trailing_zeros(frontier))) * words + word)]
                        frontier &= frontier - uint64(1)
                work[2 * words + word] = grown & ~work[word]
            for word in range(words):
                work[words + word] = work[2 * words + word]
                work[word] |= work[words + word]
                found += _ones(work[words + word])
            total, reached = total + distance * found, reached + found
        pairs += reached - 1
    return total, pairs


@_inlined
def _clustering(rows: np.ndarray, nodes: int, words: int) -> float:
    total = 0.0
    for node in range(nodes):
        degree = closed = 0
        for part in range(words):
            others = rows[uint64(node * words + part)]
            degree += _ones(others)
            while others:
                other = 64 * part + np.int64(trailing_zeros(others))
                others &= others - uint64(1)
                for word in range(words):
                    closed += _ones(rows[uint64(node * words + word)] & rows[uint64(other * words + word)])
        if degree > 1:
            total += closed / (degree * (degree - 1))
    return total / nodes


@_inlined
def _ws_flex(rows: np.ndarray, nodes: int, words: int, edges: int, rewire: float, seed: int, work: np.ndarray) -> float:
    """Fills `rows` with a connected graph and returns its path length; NaN if none was found."""
    state = _scrambled(_scrambled(uint64(seed) << uint64(32) | uint64(edges)) ^ uint64(rewire * 2.0**52))
    threshold, least, extra = np.int64(rewire * 2.0**32), edges // nodes, edges % nodes
    for _ in range(_ATTEMPTS):
        for at in range(nodes * words):
            rows[at] = 0
        for owner in range(nodes):
            for ahead in range(owner + 1, owner + 1 + least + (owner < extra)):
                _toggle(rows, owner, ahead - nodes * (ahead >= nodes), words)
        for owner in range(nodes):
            for ahead in range(owner + 1, owner + 1 + least + (owner < extra)):
                state += _GOLDEN
                bits = _scrambled(state)
                if np.int64(bits >> uint64(32)) < threshold:
                    other = _stranger(rows, owner, nodes, words, np.int64(bits & uint64(0xFFFFFFFF)))
                    if other >= 0:
                        _toggle(rows, owner, ahead - nodes * (ahead >= nodes), words)
                        _toggle(rows, owner, other, words)
        total, pairs = _distances(rows, nodes, words, work)
        if pairs == nodes * (nodes - 1):
            return total / pairs
    return np.nan


@_compiled
def ws_flex(rows: np.ndarray, nodes: int, edges: int, rewire: float, seed: int) -> tuple[float, float]:
    """Fills `rows`; returns clustering and path length."""
    words = len(rows) // nodes
    work = np.empty(3 * words, np.uint64)
    if words == 1:  # as a constant, it takes the loops over words away
        path_length = _ws_flex(rows, nodes, 1, edges, rewire, seed, work)
        return _clustering(rows, nodes, 1), path_length
    path_length = _ws_flex(rows, nodes, words, edges, rewire, seed, work)
    return _clustering(rows, nodes, words), path_length


@_compiled
def ws_flex_grid(nodes: int, edges: int, rewires: np.ndarray, seeds: int) -> np.ndarray:
    """Clustering and path length, by rewiring probability and seed."""
    result, rows = np.empty((len(rewires), seeds, 2)), np.empty(nodes * ((nodes + 63) // 64), np.uint64)
    for index, rewire in enumerate(rewires):
        for seed in range(seeds):
            result[index, seed, 0], result[index, seed, 1] = ws_flex(rows, nodes, edges, rewire, seed)
    return result


@_compiled
def clustering_and_distances(rows: np.ndarray, nodes: int) -> tuple[float, int, int]:
    words = len(rows) // nodes
    total, pairs = _distances(rows, nodes, words, np.empty(3 * words, np.uint64))
    return _clustering(rows, nodes, words), total, pairs


def pack(adjacency: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(adjacency), 64 * -(-len(adjacency) // 64)), bool)
    padded[:, : len(adjacency)] = adjacency
    return np.packbits(padded, bitorder="little").view(np.uint64)


def unpack(rows: np.ndarray, nodes: int) -> np.ndarray:
    return np.unpackbits(rows.view(np.uint8), bitorder="little").reshape(nodes, -1)[:, :nodes].astype(bool)
