"""What an edge of a cell can do, under the names that the literature uses."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.nn.choice import Zero
from archloom.nn.layers import batch_norm, conv_norm


class FactorisedReduce(nn.Module):
    """Halves the maps with two 1×1 convolutions, of which one reads the even pixels and one the odd."""

    def __init__(self, inputs: int, outputs: int, affine: bool) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, stride=2, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, stride=2, bias=False)
        self.norm = batch_norm(outputs, affine)

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps.shape[2] % 2 == maps.shape[3] % 2 == 0:
            # As one 2×2 convolution it has four times the products, but far fewer passes through memory.
            corners = [F.pad(self.even.weight, (0, 1, 0, 1)), F.pad(self.odd.weight, (1, 0, 1, 0))]
            return self.norm(F.conv2d(maps, torch.cat(corners), stride=2))
        return self.norm(torch.cat([self.even(maps), self.odd(F.pad(maps, (-1, 1, -1, 1)))], 1))


def rectified_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, affine: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), *conv_norm(inputs, outputs, kernel, stride, affine=affine))


def _separable(kernel: int, dilation: int, repeats: int, channels: int, stride: int, affine: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for step in (stride, 1)[:repeats]:
        padding = dilation * (kernel // 2)
        depthwise = nn.Conv2d(channels, channels, kernel, step, padding, dilation, groups=channels, bias=False)
        layers += [nn.ReLU(), depthwise, *conv_norm(channels, channels, 1, affine=affine)]
    return nn.Sequential(*layers)


def _dense(kernel: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return rectified_conv(channels, channels, kernel, stride, affine)


def _skip(channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Identity() if stride == 1 else nn.Sequential(nn.ReLU(), FactorisedReduce(channels, channels, affine))


# Each takes channels, stride, and whether its norms are affine.
OPERATIONS: dict[str, Callable[[int, int, bool], nn.Module]] = {
    "none": lambda channels, stride, affine: Zero(stride),
    "skip_connect": _skip,
    "max_pool_3x3": lambda channels, stride, affine: nn.MaxPool2d(3, stride, 1),
    "avg_pool_3x3": lambda channels, stride, affine: nn.AvgPool2d(3, stride, 1, count_include_pad=False),
    "sep_conv_3x3": partial(_separable, 3, 1, 2),
    "sep_conv_5x5": partial(_separable, 5, 1, 2),
    "dil_conv_3x3": partial(_separable, 3, 2, 1),
    "dil_conv_5x5": partial(_separable, 5, 2, 1),
    "nor_conv_1x1": partial(_dense, 1),
    "nor_conv_3x3": partial(_dense, 3),
}
