"""Runs an ordinary network's layers on the CPU's fast kernels for a while, and leaves no trace in it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, TypeGuard

import torch
from timm.layers import BatchNormAct2d
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.backends.cpu.kernels import blocks
from archloom.backends.cpu.kernels.depthwise import depthwise
from archloom.backends.cpu.kernels.gate import channel_gate
from archloom.backends.cpu.kernels.norm import ACTIVATIONS, norm_activate, scale_activate
from archloom.backends.cpu.kernels.operators import supports
from archloom.backends.cpu.kernels.pool import LARGEST_WINDOW, average_pool, max_pool
from archloom.backends.cpu.kernels.simd import LANES
from archloom.errors import ArchloomError
from archloom.nn.layers import Normalise, Residual
from archloom.nn.masked import GatheredLinear

type _Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]

_NO_ACTIVATION = nn.Identity()
# Below this many pixels in a batch, setting up a oneDNN convolution takes longer than the matrix product.
_MATRIX_PRODUCT_PIXELS = 4096


def uses_kernels() -> bool:
    """Whether to use archloom's own kernels, or PyTorch's alone."""
    if (setting := os.environ.get("ARCHLOOM_KERNELS") or "on") not in ("on", "off"):
        raise ArchloomError(f"ARCHLOOM_KERNELS is {setting!r}. Set it to on or off.")
    return setting == "on"


@contextmanager
def accelerated(network: nn.Module) -> Iterator[None]:
    """Within the block, layers that have a fast kernel use it. A copy that is made meanwhile is a plain network."""
    convs = [layer for layer in network.modules() if type(layer) is nn.Conv2d and _is_pointwise(layer)]
    forwards: _Forwards = {
        conv: partial(_pointwise, conv) for conv in convs if uses_kernels() or _is_narrow_stride(conv)
    }
    if uses_kernels():
        forwards |= _fast_forwards(network) | _fused_forwards(network)
    patched = [layer for layer in forwards if "forward" not in vars(layer)]
    for layer in patched:
        vars(layer).update(forward=forwards[layer], __getstate__=partial(_unpatched_state, layer))
    try:
        yield
    finally:
        for layer in patched:
            del vars(layer)["forward"], vars(layer)["__getstate__"]


def _unpatched_state(layer: nn.Module) -> dict[str, Any]:
    """What `copy` and `pickle` get of a patched layer."""
    state = type(layer).__getstate__(layer)
    return {name: value for name, value in state.items() if name not in ("forward", "__getstate__")}


def _fast_forwards(network: nn.Module) -> _Forwards:
    forwards: _Forwards = {}
    for layer in network.modules():
        if _is_depthwise(layer):
            forwards[layer] = partial(_depthwise, layer)
        elif type(layer) is nn.BatchNorm2d:
            forwards[layer] = partial(_norm, layer, _NO_ACTIVATION)
        elif type(layer) is BatchNormAct2d and type(layer.act) in ACTIVATIONS and type(layer.drop) is nn.Identity:
            forwards[layer] = partial(_norm, layer, layer.act)
        elif type(layer) in (nn.AvgPool2d, nn.MaxPool2d) and _is_plain_pool(layer):
            forwards[layer] = partial(_pool, layer)
        elif type(layer) is GatheredLinear:
            forwards[layer] = partial(_gathered, layer, blocks.walks(layer))
        elif type(layer) is nn.BatchNorm1d:
            forwards[layer] = partial(_norm_of_vectors, layer)
        elif type(layer) is SqueezeExcite:
            forwards[layer] = partial(_squeeze_excite, layer)
        elif type(layer) is Normalise:
            forwards[layer] = partial(_normalise, layer)
    return forwards


def _fused_forwards(network: nn.Module) -> _Forwards:
    """A batch norm takes over the activation after it, and a depthwise convolution the ReLU before it."""
    forwards: _Forwards = {}
    for first, second in _neighbours(network):
        if type(first) is nn.BatchNorm2d and type(second) in ACTIVATIONS:
            forwards[first], forwards[second] = partial(_norm, first, second), _NO_ACTIVATION.forward
        elif type(first) is nn.ReLU and first not in forwards and not first.inplace and _is_depthwise(second):
            forwards[first], forwards[second] = _NO_ACTIVATION.forward, partial(_depthwise, second, rectify=True)
    return forwards


def _neighbours(network: nn.Module) -> Iterator[tuple[nn.Module, nn.Module]]:
    """Layers that follow each other in a plain chain and are used nowhere else."""
    uses = Counter(layer for _, layer in network.named_modules(remove_duplicate=False))
    for chain in uses:
        if isinstance(chain, nn.Sequential) and type(chain).forward in (nn.Sequential.forward, Residual.forward):
            yield from (pair for pair in pairwise(chain) if uses[pair[0]] == uses[pair[1]] == 1)


def _is_depthwise(conv: nn.Module) -> TypeGuard[nn.Conv2d]:
    if type(conv) is not nn.Conv2d or isinstance(conv.padding, str):
        return False
    square = all(pair[0] == pair[1] for pair in (conv.kernel_size, conv.stride, conv.padding, conv.dilation))
    return conv.groups == conv.in_channels == conv.out_channels and conv.padding_mode == "zeros" and square


def _is_narrow_stride(conv: nn.Conv2d) -> bool:
    """Whether a 1×1 convolution is strided and has few channels. oneDNN's gradient of one overruns its workspace."""
    return conv.stride != (1, 1) and conv.in_channels < LANES


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return conv.kernel_size == (1, 1) and conv.padding == (0, 0) and conv.groups == 1


def _is_plain_pool(pool: Any) -> bool:
    if not all(isinstance(each, int) for each in (pool.kernel_size, pool.stride, pool.padding)) or pool.ceil_mode:
        return False
    if isinstance(pool, nn.AvgPool2d):
        return pool.divisor_override is None and not (pool.padding and pool.count_include_pad)
    return pool.dilation == 1 and not pool.return_indices and pool.kernel_size <= LARGEST_WINDOW


def _pool(pool: Any, maps: Tensor) -> Tensor:
    if not supports(maps):
        return type(pool).forward(pool, maps)
    geometry = (pool.kernel_size, pool.stride, pool.padding)
    return average_pool(maps, *geometry) if isinstance(pool, nn.AvgPool2d) else max_pool(maps, *geometry)[0]


def _depthwise(conv: nn.Conv2d, maps: Tensor, rectify: bool = False) -> Tensor:
    if not supports(maps):
        return nn.Conv2d.forward(conv, maps.relu() if rectify else maps)
    output = depthwise(maps, conv.weight, conv.stride[0], conv.padding[0], conv.dilation[0], rectify)
    return output if conv.bias is None else output + conv.bias.to(output.dtype)[:, None, None]


def _pointwise(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    if _is_narrow_stride(conv):
        maps = maps[..., :: conv.stride[0], :: conv.stride[1]]
    elif conv.stride != (1, 1):
        return nn.Conv2d.forward(conv, maps)
    if not supports(maps) or maps.numel() > _MATRIX_PRODUCT_PIXELS * conv.in_channels:
        return F.conv2d(maps, conv.weight, conv.bias)
    return F.linear(maps.permute(0, 2, 3, 1), conv.weight.flatten(1), conv.bias).permute(0, 3, 1, 2)


def _norm(norm: nn.BatchNorm2d, activation: nn.Module, maps: Tensor) -> Tensor:
    mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    suits = maps.numel() > norm.num_features if norm.training else mean is not None and not torch.is_grad_enabled()
    if not (suits and supports(maps)):
        return type(activation).forward(activation, nn.BatchNorm2d.forward(norm, maps))
    weight = torch.ones(norm.num_features) if norm.weight is None else norm.weight
    bias = torch.zeros(norm.num_features) if norm.bias is None else norm.bias
    if not norm.training and mean is not None and variance is not None:
        scale = weight * (variance + norm.eps).rsqrt()
        return scale_activate(maps, scale, bias - mean * scale, ACTIVATIONS[type(activation)])
    output, statistics = norm_activate(maps, weight, bias, norm.eps, ACTIVATIONS[type(activation)])
    if norm.track_running_stats and mean is not None and variance is not None and batches is not None:
        batches.add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        mean.lerp_(statistics[0], momentum)
        variance.lerp_(statistics[1], momentum)
    return output


def _gathered(layer: GatheredLinear, walks: tuple[blocks.Walk, blocks.Walk], features: Tensor) -> Tensor:
    if not blocks.suits(features):
        return GatheredLinear.forward(layer, features)
    return blocks.BlockProduct.apply(features, layer.weight, *walks)


def _norm_of_vectors(norm: nn.BatchNorm1d, features: Tensor) -> Tensor:
    if features.dim() != 2 or features.is_contiguous():
        return nn.BatchNorm1d.forward(norm, features)
    return nn.BatchNorm1d.forward(norm, features.T.unsqueeze(0)).squeeze(0).T  # keeps the block kernel's layout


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
