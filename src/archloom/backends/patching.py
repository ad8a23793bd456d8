"""Runs an ordinary network on faster code for a while, and leaves no trace in it."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, TypeGuard

from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.nn.layers import Residual

Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]

_NO_ACTIVATION = nn.Identity()


def uses_kernels() -> bool:
    """Whether to use archloom's own kernels, or PyTorch's alone."""
    if (setting := os.environ.get("ARCHLOOM_KERNELS") or "on") not in ("on", "off"):
        raise ArchloomError(f"ARCHLOOM_KERNELS is {setting!r}. Set it to on or off.")
    return setting == "on"


@contextmanager
def patched(methods: Mapping[Any, Callable[..., Any]], name: str = "forward") -> Iterator[None]:
    """Within the block, each layer has that method in place of its own. A copy that is made meanwhile has not."""
    fresh = [layer for layer in methods if name not in vars(layer)]
    for layer in fresh:
        vars(layer)[name] = methods[layer]
        vars(layer)["__getstate__"] = _Unpatched(layer, name, vars(layer).get("__getstate__"))
    try:
        yield
    finally:
        for layer in fresh:
            del vars(layer)[name]
            if earlier := vars(layer).pop("__getstate__").earlier:
                vars(layer)["__getstate__"] = earlier


class _Unpatched:
    """What `copy` and `pickle` get of a patched layer."""

    def __init__(self, layer: nn.Module, name: str, earlier: Callable[[], dict[str, Any]] | None) -> None:
        self.earlier, self._state, self._name = earlier, earlier or layer.__getstate__, name

    def __call__(self) -> dict[str, Any]:
        return {key: value for key, value in self._state().items() if key not in (self._name, "__getstate__")}


def fused_forwards(
    network: nn.Module,
    norm: Callable[[Any, nn.Module, Tensor], Tensor],
    activations: Collection[type[nn.Module]],
    depthwise: Callable[..., Tensor],
) -> Forwards:
    """Gives batch norms and depthwise convolutions to a backend's two kernels.

    `norm` also takes over an activation that follows, and `depthwise` a ReLU that comes before.
    """
    forwards: Forwards = {}
    for layer in network.modules():
        if _is_depthwise(layer):
            forwards[layer] = partial(depthwise, layer)
        elif type(layer) is nn.BatchNorm2d:
            forwards[layer] = partial(norm, layer, _NO_ACTIVATION)
        elif type(layer) is BatchNormAct2d and type(layer.act) in activations and type(layer.drop) is nn.Identity:
            forwards[layer] = partial(norm, layer, layer.act)
    fused = set()
    for first, second in _neighbours(network):
        if type(first) is nn.BatchNorm2d and type(second) in activations:
            forwards[first], forwards[second] = partial(norm, first, second), _NO_ACTIVATION.forward
            fused.add(second)
        elif type(first) is nn.ReLU and first not in fused and not first.inplace and _is_depthwise(second):
            forwards[first], forwards[second] = _NO_ACTIVATION.forward, partial(depthwise, second, rectify=True)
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
