"""Common PyTorch idioms that hold only for some memory layouts or batch sizes, made to hold for all.

| Idiom | Breaks | Becomes |
|---|---|---|
| `x.view(n, -1)` | on maps that are channels-last in memory | `reshape` |
| `x.squeeze()` | on one image, whose batch axis goes too | a reshape that keeps that axis |
| `len(x)` as a first size | in an export, where it is a constant | the traced size |
| torch's attention layers | when their fused kernel runs, which cannot be exported or counted | their plain code |
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

LIBRARIES = ("torch.", "archloom.")
_NAMES = {"view", "view_as", "squeeze", "len"}
_ATTENTION = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_SIZED_METHODS = (Tensor.reshape, torch.reshape, Tensor.expand, Tensor.repeat, Tensor.new_zeros, Tensor.new_ones)
_SIZED_FUNCTIONS = (torch.zeros, torch.ones)


def allow_idioms(network: nn.Module) -> nn.Module:
    """Makes the idioms safe in this network and in its copies, and returns it. Weights and their names do not change.

    Rewriting slows every operation a little, so it is confined to the layers whose code has such an idiom.
    """
    kinds = {kind: _has_an_idiom(_methods(kind)) for kind in set(map(type, network.modules()))}
    for layer in network.modules():
        if isinstance(layer, _ATTENTION) or kinds[type(layer)] or _has_an_idiom(vars(layer).values()):
            vars(layer).setdefault("forward", partial(_forward, layer))
    return network


def _methods(kind: type) -> list[Any]:
    own = [base for base in kind.__mro__ if not base.__module__.startswith(LIBRARIES)]
    return [each for base in own for name, each in vars(base).items() if name != "__init__"]


def _has_an_idiom(candidates: Iterable[Any]) -> bool:
    """Whether any of these functions names an idiom, itself or through the functions that it names."""
    pending, seen = list(candidates), set()
    while pending:
        function = pending.pop()
        if isinstance(function, staticmethod | classmethod):
            pending.append(function.__wrapped__)
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            if not (function.__module__ or "").startswith(LIBRARIES):
                names = set(_names(function.__code__))
                if names & _NAMES:
                    return True
                named = [function.__globals__.get(name) for name in names]
                modules = [each for each in named if isinstance(each, ModuleType)]
                pending += named + [vars(module).get(name) for module in modules for name in names]
                pending += [cell.cell_contents for cell in function.__closure__ or ()]
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _forward(layer: nn.Module, /, *inputs: Any, **named: Any) -> Any:
    is_one_image = bool(inputs and isinstance(inputs[0], Tensor) and inputs[0].dim() and inputs[0].shape[0] == 1)
    with _Rewriting(is_one_image) as rewriting:
        output = type(layer).forward(layer, *inputs, **named)
    rewriting.write_back([output])
    return output


class _Rewriting(TorchFunctionMode):
    """Rewrites the idioms as they run. Attention needs no rule: torch avoids its fused kernel under any such mode."""

    def __init__(self, is_one_image: bool) -> None:
        self._is_one_image = is_one_image
        self._lengths: dict[int, Any] = {}  # what `len` has returned while tracing, and the traced size behind it
        self._copies: dict[int, tuple[Tensor, Tensor, int]] = {}  # by id: a tensor, its would-be view and its version

    def write_back(self, used: Iterable[Any]) -> None:
        """Passes any write to a would-be view on to these tensors, as `reshape` may copy where `view` would not."""
        for original, copy, version in filter(None, map(self._copies.get, map(id, used))):
            if copy._version != version:
                original.copy_(copy.reshape(original.shape))
                self._copies[id(original)] = original, copy, copy._version

    def _viewed(self, reshape: Callable[..., Tensor], tensor: Tensor, *shape: Any) -> Tensor:
        result = reshape(tensor, *shape)
        if not (tensor.is_contiguous() or result.is_inference()) and result._base is None:
            self._copies[id(tensor)] = tensor, result, result._version
        return result

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if self._copies and getattr(func, "__name__", "") not in ("size", "__get__"):
            self.write_back(args)
        if func is Tensor.view and not kwargs and not isinstance(args[-1], torch.dtype):
            return self._viewed(Tensor.reshape, args[0], *self._with_traced_length(args[1:]))
        if func is Tensor.view_as:
            return self._viewed(Tensor.reshape_as, *args, *(kwargs or {}).values())
        if func in (Tensor.squeeze, torch.squeeze) and len(args) == 1 and not kwargs:
            return self._squeezed(args[0])
        if func is Tensor.__len__ and args[0].dim() and not isinstance(traced := args[0].shape[0], int):
            # int() would turn torch.export's symbolic size into a constant.
            length: Any = traced.node.hint if isinstance(traced, torch.SymInt) else int(traced)
            self._lengths[length] = traced
            return length
        if self._lengths and func in (*_SIZED_METHODS, *_SIZED_FUNCTIONS):
            start = int(func in _SIZED_METHODS)
            args = (*args[:start], *self._with_traced_length(args[start:]))
        return func(*args, **(kwargs or {}))

    def _squeezed(self, tensor: Tensor) -> Tensor:
        keeps_first = self._is_one_image and not isinstance(tensor, nn.Parameter)
        return tensor.reshape([side for at, side in enumerate(tensor.shape) if side != 1 or (at == 0 and keeps_first)])

    def _with_traced_length(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The sizes, given one by one or as a sequence, with the traced size in place of a leading `len(x)`."""
        sizes = args[0] if args and isinstance(args[0], tuple | list) else args
        if not sizes or type(sizes[0]) is not int:
            return args
        return ([self._lengths.get(sizes[0], sizes[0]), *sizes[1:]],)
