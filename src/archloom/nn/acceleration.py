"""Runs an ordinary network on the fast CPU kernels for a while, and leaves no trace in it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.nn.kernels.depthwise import depthwise
from archloom.nn.kernels.gate import channel_gate
from archloom.nn.kernels.norm import ACTIVATIONS, norm_activate
from archloom.nn.kernels.operators import supports
from archloom.nn.layers import Normalise

Forward = Callable[[Tensor], Tensor]

# Below this many pixels in a batch, setting up a oneDNN convolution takes longer than the matrix product.
_MATRIX_PRODUCT_PIXELS = 4096
_NO_ACTIVATION = nn.Identity()


@contextmanager
def accelerated(network: nn.Module) -> Iterator[None]:
    """Within the block, layers that have a fast kernel use it. Parameters, buffers and their names do not change."""
    forwards = {layer: forward for layer, forward in _fast_forwards(network).items() if "forward" not in vars(layer)}
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer in forwards:
            del vars(layer)["forward"]


def _fast_forwards(network: nn.Module) -> dict[nn.Module, Forward]:
    forwards: dict[nn.Module, Forward] = {}
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _is_depthwise(layer):
            forwards[layer] = partial(_depthwise, layer)
        elif type(layer) is nn.Conv2d and _is_pointwise(layer):
            forwards[layer] = partial(_pointwise, layer)
        elif type(layer) is nn.BatchNorm2d:
            forwards[layer] = partial(_norm, layer, _NO_ACTIVATION)
        elif type(layer) is BatchNormAct2d and type(layer.act) in ACTIVATIONS and type(layer.drop) is nn.Identity:
            forwards[layer] = partial(_norm, layer, layer.act)
        elif type(layer) is SqueezeExcite:
            forwards[layer] = partial(_squeeze_excite, layer)
        elif type(layer) is Normalise:
            forwards[layer] = partial(_normalise, layer)
    for norm, activation in _norms_before_activations(network):
        forwards[norm] = partial(_norm, norm, activation)
        forwards[activation] = _NO_ACTIVATION.forward
    return forwards


def _norms_before_activations(network: nn.Module) -> Iterator[tuple[nn.BatchNorm2d, nn.Module]]:
    uses = Counter(layer for _, layer in network.named_modules(remove_duplicate=False))
    for chain in uses:
        if isinstance(chain, nn.Sequential) and type(chain).forward is nn.Sequential.forward:
            for norm, after in pairwise(chain):
                if type(norm) is nn.BatchNorm2d and type(after) in ACTIVATIONS and uses[norm] == uses[after] == 1:
                    yield norm, after


def _is_depthwise(conv: nn.Conv2d) -> bool:
    square = all(pair[0] == pair[1] for pair in (conv.kernel_size, conv.stride, conv.padding, conv.dilation))
    return conv.groups == conv.in_channels == conv.out_channels and conv.padding_mode == "zeros" and square


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return conv.kernel_size == conv.stride == (1, 1) and conv.padding == (0, 0) and conv.groups == 1


def _depthwise(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    if not supports(maps):
        return nn.Conv2d.forward(conv, maps)
    output = depthwise(maps, conv.weight, conv.stride[0], conv.padding[0], conv.dilation[0])
    return output if conv.bias is None else output + conv.bias.to(output.dtype)[:, None, None]


def _pointwise(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    if not supports(maps) or maps.numel() > _MATRIX_PRODUCT_PIXELS * conv.in_channels:
        return nn.Conv2d.forward(conv, maps)
    return F.linear(maps.permute(0, 2, 3, 1), conv.weight.flatten(1), conv.bias).permute(0, 3, 1, 2)


def _norm(norm: nn.BatchNorm2d, activation: nn.Module, maps: Tensor) -> Tensor:
    if not (norm.training and supports(maps) and maps.numel() > norm.num_features):
        return type(activation).forward(activation, nn.BatchNorm2d.forward(norm, maps))
    weight = torch.ones(norm.num_features) if norm.weight is None else norm.weight
    bias = torch.zeros(norm.num_features) if norm.bias is None else norm.bias
    output, statistics = norm_activate(maps, weight, bias, norm.eps, ACTIVATIONS[type(activation)])
    mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    if norm.track_running_stats and mean is not None and variance is not None and batches is not None:
        batches.add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        mean.lerp_(statistics[0], momentum)
        variance.lerp_(statistics[1], momentum)
    return output


def _squeeze_excite(block: SqueezeExcite, maps: Tensor) -> Tensor:
    if not supports(maps):
        return SqueezeExcite.forward(block, maps)
    # The gradient of a sum is a view, where that of a mean is a tensor as large as the maps.
    pooled = maps.sum((2, 3), keepdim=True) / (maps.shape[2] * maps.shape[3])
    return channel_gate(maps, block.gate(block.conv_expand(block.act1(block.conv_reduce(pooled)))))


def _normalise(layer: Normalise, images: Tensor) -> Tensor:
    # Broadcasting along whole rows gives the inner loop more than three values to work on.
    scale, shift = (each.flatten().repeat(images.shape[3], 1) for each in (layer.scale, layer.shift))
    return torch.addcmul(shift, images.permute(0, 2, 3, 1), scale).permute(0, 3, 1, 2)
