"""Layers in which each node of a graph owns a slice of the channels, and reads only its own and its neighbours'."""

import functools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


@functools.lru_cache(maxsize=1024)
def slice_sizes(channels: int, nodes: int) -> np.ndarray:
    """The paper's partition: the spare channels go to nodes in a fixed random order."""
    return channels // nodes + (np.random.RandomState(1).permutation(nodes) < channels % nodes)


def channel_mask(reads: np.ndarray, inputs: int, outputs: int) -> Tensor:
    """`reads` is the adjacency matrix with self-loops."""
    rows, columns = slice_sizes(outputs, len(reads)), slice_sizes(inputs, len(reads))
    return torch.from_numpy(reads.repeat(rows, 0).repeat(columns, 1)).float()


class MaskedConv(nn.Conv2d):
    """Runs and stores the dense kernel."""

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
    """The same function as one small product for each node, padded to the node that reads and writes the most."""

    sources: Tensor
    mask: Tensor
    targets: Tensor

    def __init__(self, reads: np.ndarray, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reads = reads
        self.input_sizes, self.output_sizes = slice_sizes(inputs, len(reads)), slice_sizes(outputs, len(reads))
        read = reads.repeat(self.input_sizes, 1)
        sources = np.argsort(~read, axis=1, kind="stable")[:, : read.sum(1).max()]
        written = np.arange(self.output_sizes.max()) < self.output_sizes[:, None]
        mask = np.take_along_axis(read, sources, 1)[:, :, None] & written[:, None, :]
        self.register_buffer("sources", torch.from_numpy(sources.copy()), persistent=False)
        self.register_buffer("mask", torch.from_numpy(mask).float(), persistent=False)
        self.register_buffer("targets", torch.from_numpy(np.flatnonzero(written)), persistent=False)
        self.weight = nn.Parameter(torch.zeros(mask.shape))

    @staticmethod
    def share_of_dense(reads: np.ndarray, inputs: int, outputs: int) -> float:
        nodes = len(reads)
        return (reads @ slice_sizes(inputs, nodes)).max() * -(-outputs // nodes) * nodes / (inputs * outputs)

    def forward(self, features: Tensor) -> Tensor:
        by_node = torch.bmm(features[:, self.sources].transpose(0, 1), self.weight * self.mask)
        return by_node.transpose(0, 1).flatten(1)[:, self.targets]
