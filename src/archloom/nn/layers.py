"""Layers that every family of networks uses."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

BatchNorm = nn.modules.batchnorm._BatchNorm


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


def batch_norms(network: nn.Module) -> list[BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, BatchNorm)]


def trained_params(network: nn.Module) -> int:
    return sum(each.numel() for each in network.parameters() if each.requires_grad)


def trained_norms(network: nn.Module) -> list[BatchNorm]:
    """The batch norms that are not frozen. A frozen one keeps its statistics as well as its weights."""
    return [norm for norm in batch_norms(network) if norm.weight is None or norm.weight.requires_grad]


@torch.no_grad()
def last_to_run(network: nn.Module, size: int, kind: Any) -> nn.Module | None:
    """The layer of this kind that runs last, such as the classifier. Puts the network in evaluation mode."""
    ran: list[nn.Module] = []
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, kind):
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: ran.append(layer)))
        network.eval()(torch.zeros(2, 3, size, size, device=next(network.parameters()).device))
    return ran[-1] if ran else None


def conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, affine: bool = True
) -> list[nn.Module]:
    """A size-preserving convolution and its batch norm, to be spread into a Sequential."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, batch_norm(outputs, affine)]


def batch_norm(channels: int, affine: bool = True) -> nn.BatchNorm2d:
    """A batch norm. A supernet's is not affine, and keeps no running statistics, which would mix its sub-networks."""
    return nn.BatchNorm2d(channels, affine=affine, track_running_stats=affine)


def normalise_photos() -> Normalise:
    """The normalisation for training from scratch. A norm follows the first layer, so round figures do."""
    return Normalise((0.5,) * 3, (0.25,) * 3)


def pooled_classifier(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


class DropsPaths(nn.Module):
    """A module with branches that training may drop, image by image, at a rate that the training loop sets."""

    drop_rate = 0.0

    def drop(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_rate):
            return branch
        return branch * branch.new_empty(len(branch), 1, 1, 1).bernoulli_(1 - self.drop_rate).div_(1 - self.drop_rate)


class Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class ChannelGroups(nn.Module):
    """Cuts the channels into consecutive groups, and gives each its own path."""

    def __init__(self, widths: Sequence[int], paths: Sequence[nn.Module]) -> None:
        super().__init__()
        self.widths, self.paths = list(widths), nn.ModuleList(paths)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([path(part) for path, part in zip(self.paths, maps.split(self.widths, 1), strict=True)], 1)
