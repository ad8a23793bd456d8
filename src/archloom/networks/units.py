"""Splitting any timm classifier into a chain of units, by watching which layer hands its output to which."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class SplitError(Exception):
    pass


class _Stem(nn.Module):
    """The model's own code up to the first block, which may do more than call layers, as when adding positions."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)


class _Neck(_Stem):
    """The model's own code from its last feature map to the vector that its classifier read."""

    def forward(self, features: Tensor) -> Tensor:
        return self.model.forward_head(features, pre_logits=True)


class Unsplit(_Stem):
    """A whole model as one unit, from images to the vector that its classifier read."""

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_head(self.model.forward_features(images), pre_logits=True)


@dataclass
class _Call:
    layer: nn.Module
    input: Any
    output: Any = None
    inner: list[_Call] = field(default_factory=list)

    def is_chain(self) -> bool:
        """Whether the layer does nothing but pass its input through its children in turn."""
        ends = bool(self.inner) and self.inner[0].input is self.input and self.inner[-1].output is self.output
        return ends and all(first.output is second.input for first, second in pairwise(self.inner))


@torch.no_grad()
def split_into_units(model: Any, size: int) -> list[nn.Module]:
    """Units that compute the model's pooled features when run in turn. The model must have no classifier.

    The first unit is the stem. Each further one is a block or a layer with weights, together with any weightless
    layers after it. Blocks are the model's own objects, not copies.
    """
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    calls, features = _record(model.eval(), images)
    pieces = _open_containers(calls, _stage_layers(model))
    groups: list[list[_Call]] = [[]]
    for piece in pieces:
        if _has_weights(piece.layer) and any(_has_weights(earlier.layer) for earlier in groups[-1]):
            groups.append([])
        groups[-1].append(piece)
    if len(groups) < 2:
        raise SplitError("it has no blocks after its stem")

    later = [piece.layer for group in groups[1:] for piece in group]
    used = {layer for piece in pieces for layer in piece.layer.modules()}
    head_layers = [child for child in model.children() if used.isdisjoint(child.modules())]
    stem = _Stem(_copy_without(model, later + head_layers))
    neck = _Neck(_copy_without(model, [piece.layer for piece in pieces], list(model.parameters(recurse=False))))
    blocks = [nn.Sequential(*(piece.layer for piece in group)) for group in groups[1:]]
    if _has_weights(neck):
        blocks.append(nn.Sequential())
    blocks[-1].append(neck)

    units: list[nn.Module] = [stem, *blocks]
    try:
        actual = nn.Sequential(*units).eval()(images)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise SplitError("its blocks do not form a simple chain") from error
    expected = model.forward_head(features, pre_logits=True)
    if actual.shape != expected.shape or not torch.allclose(actual, expected, rtol=1e-3, atol=1e-5):
        raise SplitError("its blocks do not form a simple chain")
    return units


def _record(model: Any, images: Tensor) -> tuple[list[_Call], Tensor]:
    stack = [_Call(model, images)]

    def enter(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        call = _Call(layer, inputs[0] if inputs else None)
        stack[-1].inner.append(call)
        stack.append(call)

    def leave(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        stack.pop().output = output

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_pre_hook(enter))
            hooks.enter_context(layer.register_forward_hook(leave))
        return stack[0].inner, model.forward_features(images)


def _stage_layers(model: Any) -> set[nn.Module]:
    stage_names = {stage["module"] for stage in getattr(model, "feature_info", ())}
    return {layer for name, layer in model.named_modules() if name in stage_names}


def _open_containers(calls: list[_Call], stages: set[nn.Module]) -> list[_Call]:
    pieces = []
    for call in calls:
        holds_blocks = any(inner.inner and _has_weights(inner.layer) for inner in call.inner)
        if holds_blocks and (isinstance(call.layer, nn.Sequential) or call.layer in stages) and call.is_chain():
            pieces += _open_containers(call.inner, stages)
        else:
            pieces.append(call)
    return pieces


def _has_weights(layer: nn.Module) -> bool:
    return any(isinstance(inner, nn.Conv2d | nn.Linear) for inner in layer.modules())


def _copy_without(model: nn.Module, layers: list[nn.Module], parameters: list[nn.Parameter] | None = None) -> nn.Module:
    stand_ins: dict[int, Any] = {id(layer): nn.Identity() for layer in layers}
    return copy.deepcopy(model, stand_ins | {id(parameter): None for parameter in parameters or ()})
