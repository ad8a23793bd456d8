"""The layers of the multi-path spaces."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from archloom.nn.choice import Choice, ShadowNorm
from archloom.nn.layers import ChannelGroups, Residual, conv_norm

KERNELS, EXPANSIONS = (3, 5, 7, 9), (3, 6)
SLOTS, SLOT_OPERATIONS = 4, ("conv1x1", "conv3x3", "maxpool3x3")
_GROUPS = 4
_RESIDUAL_START, _IDENTITY_NOISE = 0.1, 0.3


def _bottleneck(
    inputs: int,
    outputs: int,
    stride: int,
    inner: int,
    middle: Sequence[nn.Module],
    norm: nn.Module,
    activation: nn.Module,
) -> nn.Module:
    chain = Residual if stride == 1 and inputs == outputs else nn.Sequential
    for layer in norm.modules():
        if chain is Residual and isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, _RESIDUAL_START)
    return chain(*conv_norm(inputs, inner, 1), activation, *middle, nn.Conv2d(inner, outputs, 1, bias=False), norm)


@torch.no_grad()
def _start_alike(convs: Sequence[Any]) -> None:
    """Copies the first kernel into the others, padded, so that later layers see the same features from every path."""
    for conv in convs[1:]:
        conv.weight.copy_(F.pad(convs[0].weight, [(conv.kernel_size[0] - convs[0].kernel_size[0]) // 2] * 4))


@torch.no_grad()
def _near_identity(layers: list[nn.Module]) -> list[nn.Module]:
    for conv in layers:
        if isinstance(conv, nn.Conv2d) and conv.in_channels == conv.out_channels:
            conv.weight.mul_(_IDENTITY_NOISE).add_(nn.init.dirac_(torch.empty_like(conv.weight)))
    return layers


def _depthwise(channels: int, kernel: int, stride: int, *activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(*conv_norm(channels, channels, kernel, stride, groups=channels), *activation)


def summed_block(name: str, inputs: int, outputs: int, stride: int, most: int) -> nn.Module:
    """An inverted bottleneck with a choice of expansion, in which 1 to `most` depthwise kernels are summed."""

    def expanded(inner: int) -> nn.Module:
        paths = {str(kernel): _depthwise(inner, kernel, stride, nn.ReLU6()) for kernel in KERNELS}
        _start_alike([path[0] for path in paths.values()])
        kernels = Choice(f"{name} kernels", paths, most)
        return _bottleneck(inputs, outputs, stride, inner, [kernels], ShadowNorm(kernels.name, outputs), nn.ReLU6())

    return Choice(f"{name} expansion", {str(each): expanded(each * inputs) for each in EXPANSIONS})


def grouped_block(name: str, inputs: int, outputs: int, stride: int, most: int) -> nn.Module:
    """An inverted bottleneck with a choice of expansion, and a choice of kernel for each quarter of the channels."""

    def expanded(inner: int) -> nn.Module:
        widths = [len(part) for part in torch.arange(inner).tensor_split(_GROUPS)]
        groups = [
            Choice(f"{name} group {group}", {str(kernel): _depthwise(width, kernel, stride) for kernel in KERNELS})
            for group, width in enumerate(widths)
        ]
        for group in groups:
            _start_alike([path[0] for path in group.options])  # type: ignore[index]
        middle = [ChannelGroups(widths, groups), nn.ReLU6()]
        return _bottleneck(inputs, outputs, stride, inner, middle, nn.BatchNorm2d(outputs), nn.ReLU6())

    return Choice(f"{name} expansion", {str(each): expanded(each * inputs) for each in EXPANSIONS})


def macro_block(name: str, inputs: int, outputs: int, stride: int) -> nn.Module:
    """A layer of NAS-Bench-Macro. The labels are that benchmark's digits."""

    def bottleneck(kernel: int, inner: int) -> nn.Module:
        middle = [_depthwise(inner, kernel, stride, nn.ReLU())]
        return _bottleneck(inputs, outputs, stride, inner, middle, nn.BatchNorm2d(outputs), nn.ReLU())

    least = nn.Identity() if stride == 1 else nn.Sequential(*conv_norm(inputs, outputs, 1, stride))
    return Choice(name, [least, bottleneck(3, 3 * inputs), bottleneck(5, 6 * inputs)])


def slotted_cell(inputs: int, outputs: int, most: int) -> nn.Module:
    """A NAS-Bench-101 cell of parallel nodes. Every cell makes the same choice."""
    operations: dict[str, Callable[[], list[nn.Module]]] = {
        "conv1x1": lambda: [*conv_norm(outputs, outputs, 1), nn.ReLU()],
        "conv3x3": lambda: [*conv_norm(outputs, outputs, 3), nn.ReLU()],
        "maxpool3x3": lambda: [nn.MaxPool2d(3, 1, 1)],
    }
    paths = {
        f"{slot}:{name}": nn.Sequential(
            *_near_identity([*conv_norm(inputs, outputs, 1), nn.ReLU(), *operations[name]()])
        )
        for slot in range(most)
        for name in SLOT_OPERATIONS
    }
    _start_alike([path[0] for path in paths.values()])
    closing = _near_identity([nn.Conv2d(outputs, outputs, 1, bias=False)])
    return nn.Sequential(Choice("paths", paths, most), *closing, ShadowNorm("paths", outputs), nn.ReLU())
