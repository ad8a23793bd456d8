"""The training-free score of AZ-NAS (Lee and Ham, CVPR 2024), for a chain of blocks with random weights."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn
from torch.nn import functional as F

PARTS = ("expressivity", "progressivity", "trainability", "macs")
_IMAGES = 64


def parts_of(blocks: nn.Sequential, size: int) -> dict[str, float]:
    """The three parts that need a pass through the network, whose weights are drawn again. Higher is better."""
    for layer in blocks.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    maps = [torch.randn(_IMAGES, 3, size, size)]
    for block in blocks.train():
        maps.append(block(maps[-1]))
    entropies = [_spectral_entropy(each.detach()) for each in maps[1:]]
    gains = np.array([_largest_gain(*pair) for pair in pairwise(maps[1:])])
    return {
        "expressivity": sum(entropies),
        "progressivity": float(np.diff(entropies).min()),
        "trainability": float(np.mean(2 - gains - 1 / gains.clip(1e-12))),
    }


def combined(candidates: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Each candidate's sum of log ranks among the others, so that one bad part outweighs several good ones."""
    ranks = rankdata([[each[part] for part in PARTS] for each in candidates], axis=0)
    return np.log(ranks / len(candidates)).sum(1)


def _by_position(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(0, 2)


def _spectral_entropy(maps: Tensor) -> float:
    """How evenly the variance is spread over the directions of the channels."""
    variances = torch.linalg.eigvalsh(_by_position(maps).T.cov().double()).clamp(min=0)
    return float(torch.special.entr(variances / variances.sum().clamp(min=1e-30)).sum())


def _largest_gain(inputs: Tensor, outputs: Tensor) -> float:
    """The top singular value of a block's Jacobian at one position, estimated with random signs."""
    signs = torch.randn_like(outputs).sign()
    if not (outputs.requires_grad and inputs.requires_grad):  # a cell has cut the input off
        return 0
    (gradient,) = torch.autograd.grad(outputs, inputs, signs, retain_graph=True, materialize_grads=True)
    gradient = F.pixel_unshuffle(gradient, inputs.shape[-1] // outputs.shape[-1])
    jacobian = _by_position(gradient).T @ _by_position(signs) / signs[:, 0].numel()
    return float(torch.linalg.matrix_norm(jacobian, 2))
