"""Merging parallel convolutions where the result is exactly the same."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from archloom.nn.choice import Sum
from archloom.nn.layers import ChannelGroups
from archloom.nn.masked import MaskedConv


@torch.no_grad()
def fold(layer: nn.Module) -> nn.Module:
    """Changes a network that is in evaluation mode, and returns it."""
    for name, child in layer.named_children():
        setattr(layer, name, fold(child))
    if isinstance(layer, MaskedConv):  # as a plain one, the exporter merges it with its norm
        return _conv_with(layer, layer.weight * layer.mask, _bias(layer), 1)
    if isinstance(layer, Sum):
        return _fold_sum(layer)
    return _fold_groups(layer) if isinstance(layer, ChannelGroups) else layer


def _as_conv(path: nn.Module) -> nn.Conv2d | None:
    """A path that is one centred convolution, with or without a norm. An activation on it would rule out folding."""
    conv, *rest = list(path) or [path] if type(path) is nn.Sequential else [path]
    if type(conv) is not nn.Conv2d or conv.padding_mode != "zeros" or not all(side % 2 for side in conv.kernel_size):
        return None
    centring = tuple(side // 2 * step for side, step in zip(conv.kernel_size, conv.dilation, strict=True))
    if conv.padding not in ("same", centring):
        return None
    if len(rest) == 1 and type(rest[0]) is nn.BatchNorm2d and rest[0].track_running_stats:
        return fuse_conv_bn_eval(conv, rest[0])
    return None if rest else conv


def _conv_with(like: nn.Conv2d, weight: Tensor, bias: Tensor, groups: int) -> nn.Conv2d:
    height, width = weight.shape[2:]
    padding = (height // 2 * like.dilation[0], width // 2 * like.dilation[1])
    geometry = ((height, width), like.stride, padding, like.dilation, groups)
    conv = nn.Conv2d(weight.shape[1] * groups, len(weight), *geometry, device="meta")  # type: ignore[arg-type]
    conv.weight, conv.bias = nn.Parameter(weight), nn.Parameter(bias)
    return conv


def _bias(conv: nn.Conv2d) -> Tensor:
    return torch.zeros(conv.out_channels) if conv.bias is None else conv.bias


def _fold_sum(paths: Sum) -> nn.Module:
    kept: list[nn.Module] = []
    alike: dict[object, list[nn.Conv2d]] = {}
    for path in paths:
        if conv := _as_conv(path):
            alike.setdefault((conv.stride, conv.dilation, conv.groups), []).append(conv)
        else:
            kept.append(path)
    for convs in alike.values():
        height, width = (max(conv.kernel_size[axis] for conv in convs) for axis in (0, 1))
        margins = [((width - conv.kernel_size[1]) // 2, (height - conv.kernel_size[0]) // 2) for conv in convs]
        weights = [F.pad(conv.weight, (x, x, y, y)) for conv, (x, y) in zip(convs, margins, strict=True)]
        bias = torch.stack([_bias(conv) for conv in convs]).sum(0)
        kept.append(_conv_with(convs[0], torch.stack(weights).sum(0), bias, convs[0].groups))
    return kept[0] if len(kept) == 1 else Sum(kept)


def _fold_groups(groups: ChannelGroups) -> nn.Module:
    """Neighbours with the same kernel become one depthwise convolution."""
    convs = [conv for path in groups.paths if (conv := _as_conv(path)) and conv.groups == conv.out_channels]
    if len(convs) < len(groups.paths):
        return groups
    merged = []
    for _, neighbours in itertools.groupby(convs, key=lambda conv: (conv.kernel_size, conv.stride, conv.dilation)):
        run = list(neighbours)
        weight, bias = torch.cat([conv.weight for conv in run]), torch.cat([_bias(conv) for conv in run])
        merged.append(_conv_with(run[0], weight, bias, len(weight)))
    return merged[0] if len(merged) == 1 else ChannelGroups([conv.in_channels for conv in merged], merged)
