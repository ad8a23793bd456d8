"""Makes layers on a graph, and keeps the paper's count of their multiply-accumulates as it goes."""

import numpy as np
import torch
from torch import nn

from archloom.nn.masked import GatheredLinear, MaskedConv, MaskedLinear, slice_sizes
from archloom.topology.graph import Graph

_LINEAR_DEVIATION = 0.01


class Builder:
    """Makes the layers of a network. With `counting_only` it skips the costly ones, for a quick count."""

    def __init__(self, graph: Graph, size: int, gather_below: float, counting_only: bool) -> None:
        self.side, self.masked_macs = size, 0
        self.is_dense = graph.is_complete
        self._reads = graph.adjacency | np.eye(graph.nodes, dtype=bool)
        self._gather_below, self._counting_only = gather_below, counting_only

    def _connections(self, inputs: int, outputs: int, masked: bool) -> int:
        """The number of joined pairs of channels. A layer with fewer channels than nodes stays dense."""
        nodes = len(self._reads)
        if not masked or min(inputs, outputs) < nodes:
            return inputs * outputs
        return int(slice_sizes(outputs, nodes) @ self._reads @ slice_sizes(inputs, nodes))

    def shrink(self, stride: int) -> None:
        self.side = -(-self.side // stride)

    def conv(self, inputs: int, outputs: int, kernel: int, stride: int = 1, masked: bool = True) -> nn.Module:
        connections = self._connections(inputs, outputs, masked)
        self.shrink(stride)
        self.masked_macs += connections * (kernel * self.side) ** 2
        if self._counting_only:
            return nn.Identity()
        if connections == inputs * outputs:
            layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        else:
            layer = MaskedConv(self._reads, inputs, outputs, kernel, stride)
        return _drawn(layer, (2 * inputs / (kernel * kernel * connections)) ** 0.5)

    def depthwise(self, channels: int, kernel: int, stride: int) -> nn.Module:
        self.shrink(stride)
        self.masked_macs += channels * (kernel * self.side) ** 2
        layer = nn.Conv2d(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=False)
        return _drawn(layer, (2 / (kernel * kernel * channels)) ** 0.5)

    def linear(self, inputs: int, outputs: int, masked: bool = True, bias: bool = False) -> nn.Module:
        connections = self._connections(inputs, outputs, masked)
        self.masked_macs += connections
        if self._counting_only:
            return nn.Identity()
        if connections == inputs * outputs:
            return _drawn(nn.Linear(inputs, outputs, bias), _LINEAR_DEVIATION)
        is_gathered = GatheredLinear.share_of_dense(self._reads, inputs, outputs) < self._gather_below
        return _drawn(
            (GatheredLinear if is_gathered else MaskedLinear)(self._reads, inputs, outputs), _LINEAR_DEVIATION
        )


@torch.no_grad()
def _drawn(layer: nn.Conv2d | nn.Linear | GatheredLinear, deviation: float) -> nn.Module:
    layer.weight.normal_(0, deviation).mul_(getattr(layer, "mask", 1))
    if (bias := getattr(layer, "bias", None)) is not None:
        bias.zero_()
    return layer
