"""Layers that every family of networks uses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """(images - mean) / std, so that a network and its export take plain RGB in 0..1."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("scale", 1 / torch.tensor(std).view(3, 1, 1))
        self.register_buffer("shift", -torch.tensor(mean).view(3, 1, 1) * self.scale)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift


class Head(nn.Module):
    """A linear classifier on standardised features, so that one learning rate suits features of any scale."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(features, eps=1e-4, affine=False)
        self.linear = nn.Linear(features, classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        norm = self.norm
        if norm.training:
            return self.linear(norm(features))
        # Written out, because the exporter cannot infer the width of features that come from tokens.
        assert norm.running_mean is not None
        assert norm.running_var is not None
        return self.linear((features - norm.running_mean) * (norm.running_var + norm.eps).rsqrt())


def batch_norms(network: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]


def use_batch_statistics(network: nn.Module) -> nn.Module:
    """Evaluation mode, except that norms follow each batch as they will in training."""
    network.eval()
    for norm in batch_norms(network):
        norm.train()
    return network
