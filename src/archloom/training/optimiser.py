"""Muon for the hidden weight matrices and AdamW for the rest; or the papers' SGD."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

from archloom.training.recipes import Recipe

_MOMENTUM = 0.85
_MUON_SHARE = 0.5  # of the learning rate; all of a Muon step is useful, where much of Adam's cancels out
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al., 2024
_ITERATIONS = 3
_LEAST_SCALE, _VECTOR_SCALE = 1 / 64, 1 / 8
_LARGEST_MUON_SIDE = 512  # of a matrix's shorter side, which the cost of orthogonalising grows with


class Optimiser(torch.optim.Optimizer):
    """Parameters without a gradient, such as those of options that were not sampled, are left alone."""

    def set_learning_rate(self, share_of_peak: float) -> None:
        for group in self.param_groups:
            group["lr"] = group["peak_lr"] * share_of_peak

    def _clip(self) -> None:
        if largest := self.defaults["largest_gradient"]:
            trained = [each for group in self.param_groups for each in group["params"]]
            nn.utils.clip_grad_norm_(trained, largest, foreach=True)


def make_optimiser(network: nn.Module, recipe: Recipe) -> Optimiser:
    optimiser = (_Sgd if recipe.optimiser == "sgd" else _RelativeAdamW)(network, recipe)
    optimiser.defaults["largest_gradient"] = recipe.largest_gradient  # an attribute would not reach another rank
    return optimiser


class _Sgd(Optimiser, torch.optim.SGD):
    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        trained = [each for each in network.parameters() if each.requires_grad]
        settings = {"momentum": recipe.momentum, "weight_decay": recipe.weight_decay, "nesterov": recipe.nesterov}
        torch.optim.SGD.__init__(self, [{"params": trained, "peak_lr": recipe.learning_rate}], fused=True, **settings)  # type: ignore[arg-type]
        for parameter in trained if recipe.momentum else ():  # the fused step cannot start some and continue others
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def step(self, closure: Any = None) -> Any:
        self._clip()
        return super().step(closure)


class _RelativeAdamW(Optimiser, torch.optim.AdamW):
    """Donors were trained to very different weight sizes, so each tensor's rate is a share of its own size."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        parameters = list(network.parameters())
        members = network if isinstance(network, nn.ModuleList) else [network]  # a group has several classifiers
        classifiers = {each for member in members for each in [p for p in member.parameters() if p.dim() > 1][-1:]}
        # A gate's gradient has no higher rank than the batch, and its wide matrices would be most of Muon's work.
        gates = {each for layer in network.modules() if isinstance(layer, SqueezeExcite) for each in layer.parameters()}
        groups, for_adam = defaultdict(list), classifiers | gates
        for position, parameter in enumerate(parameters):
            if not parameter.requires_grad:
                continue
            is_matrix = parameter.dim() > 1
            scale = max(_LEAST_SCALE, float(parameter.detach().square().mean().sqrt())) if is_matrix else _VECTOR_SCALE
            scale *= recipe.first_layer_share + (1 - recipe.first_layer_share) * position / len(parameters)
            muon = recipe.optimiser == "muon" and parameter not in for_adam and _suits_muon(parameter)
            # Rounding the rates leaves few groups, and each group is one fused call.
            groups[round(2 * math.log2(scale * (_MUON_SHARE if muon else 1))) / 2, is_matrix, muon].append(parameter)
        settings = [
            {
                "params": alike,
                "peak_lr": recipe.learning_rate * 2**power,
                "weight_decay": recipe.weight_decay * is_matrix,
                "muon": muon,
            }
            for (power, is_matrix, muon), alike in groups.items()
        ]
        torch.optim.AdamW.__init__(self, settings, betas=(0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self._clip()
        by_side = defaultdict(list)
        for group in self.param_groups:
            for parameter in group["params"] if group["muon"] else ():
                if parameter.grad is not None:
                    by_side[_shorter_side(parameter)].append((parameter, group))
        for alike in by_side.values():
            updates = orthogonalised([self._looking_ahead(parameter) for parameter, _ in alike])
            for (parameter, group), update in zip(alike, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(update.reshape(parameter.shape), alpha=-group["lr"] * max(update.shape) ** 0.5)
        return super().step(closure)

    def _looking_ahead(self, parameter: Tensor) -> Tensor:
        """Nesterov's momentum, as a matrix. The gradient is taken away, so that AdamW passes the parameter over."""
        state, gradient, parameter.grad = self.state[parameter], parameter.grad, None
        assert gradient is not None
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(1)


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each with its singular values pushed towards one. Their shorter sides are equal, so they share the iterations."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    # Each iteration multiplies by a polynomial in the Gram matrix, so all but two products can be of that small size.
    gram = torch.stack([each.T @ each if _is_tall(each) else each @ each.T for each in matrices])
    scale = (gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24).rsqrt()
    gram, product = gram * scale**2, None
    for iteration in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        product = factor * scale if product is None else factor @ product
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return [each @ its.T if _is_tall(each) else its @ each for each, its in zip(matrices, product, strict=True)]


def _is_tall(matrix: Tensor) -> bool:
    return len(matrix) > matrix.shape[1]


def _shorter_side(parameter: Tensor) -> int:
    return min(len(parameter), parameter.numel() // len(parameter))


def _suits_muon(parameter: Tensor) -> bool:
    """Not a depthwise kernel, whose rows act on different channels, nor an embedding."""
    is_layer = parameter.dim() in (2, 4) and min(parameter.shape[:2]) > 1
    return is_layer and _shorter_side(parameter) <= _LARGEST_MUON_SIDE
