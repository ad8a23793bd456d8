"""Layers in which each node of a graph owns a slice of the channels, and reads only its own and its neighbours'."""

import functools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


@functools.lru_cache(maxsize=1024)
def slice_sizes(channels: int, nodes: int) -> np.ndarray:
    """How many channels each node owns. As in the paper, the spare ones go to nodes in a fixed random order."""
    return channels // nodes + (np.random.RandomState(1).permutation(nodes) < channels % nodes)


def channel_mask(reads: np.ndarray, inputs: int, outputs: int) -> Tensor:
    """Ones where an output channel may read an input channel. `reads` is the adjacency matrix with self-loops."""
    rows, columns = slice_sizes(outputs, len(reads)), slice_sizes(inputs, len(reads))
    return torch.from_numpy(reads.repeat(rows, 0).repeat(columns, 1)).float()


class MaskedConv(nn.Conv2d):
    """A convolution whose weights are zero between nodes that are not joined. It runs and stores the dense kernel."""

    mask: Tensor

    def __init__(self, reads: np.ndarray, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.register_buffer("mask", channel_mask(reads, inputs, outputs)[..., None, None], persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self._conv_forward(maps, self.weight * self.mask, None)


class MaskedLinear(nn.Linear):
    mask: Tensor

    def __init__(self, reads: np.ndarray, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.register_buffer("mask", channel_mask(reads, inputs, outputs), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight * self.mask)


class GatheredLinear(nn.Module):
    """A `MaskedLinear` as one small product for each node, padded to the largest slice and the most neighbours."""

    slices: Tensor
    neighbours: Tensor
    mask: Tensor
    targets: Tensor

    def __init__(self, reads: np.ndarray, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reads = reads
        self.input_sizes, self.output_sizes = slice_sizes(inputs, len(reads)), slice_sizes(outputs, len(reads))
        owned, written = (np.arange(sizes.max()) < sizes[:, None] for sizes in (self.input_sizes, self.output_sizes))
        neighbours = np.argsort(~reads, axis=1, kind="stable")[:, : reads.sum(1).max()].copy()
        read = (np.take_along_axis(reads, neighbours, 1)[..., None] & owned[neighbours]).reshape(len(reads), -1)
        tables = {
            "slices": owned.cumsum().reshape(owned.shape).clip(1) - 1,
            "neighbours": neighbours,
            "mask": (read[:, :, None] & written[:, None, :]).astype(np.float32),
            "targets": np.flatnonzero(written),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        self.weight = nn.Parameter(torch.zeros_like(self.mask))

    @staticmethod
    def share_of_dense(reads: np.ndarray, inputs: int, outputs: int) -> float:
        largest_block = math.ceil(inputs / len(reads)) * math.ceil(outputs / len(reads))
        return len(reads) * reads.sum(1).max() * largest_block / (inputs * outputs)

    def forward(self, features: Tensor) -> Tensor:
        # In two steps, as a runtime copies whole slices far faster than single values.
        gathered = features[:, self.slices][:, self.neighbours].flatten(2)
        by_node = torch.bmm(gathered.transpose(0, 1), self.weight * self.mask)
        return by_node.transpose(0, 1).flatten(1)[:, self.targets]
