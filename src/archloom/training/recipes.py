"""How networks are trained: one recipe for pretrained weights and one for random ones."""

import math
from collections import defaultdict

import torch
from pydantic import Field
from torch import nn

from archloom.storage import Value


class Recipe(Value):
    learning_rate: float = Field(gt=0)  # as a share of each weight tensor's starting size
    weight_decay: float = Field(ge=0)
    batch_size: int = Field(ge=2)
    label_smoothing: float = Field(ge=0, lt=1)
    warm_up: float  # share of the training
    cutout: bool

    def schedule(self, progress: float) -> float:
        """Linear up, then linear down to zero."""
        return min(0.05 + progress / self.warm_up, (1 - progress) / (1 - self.warm_up), 1)


FINE_TUNING = Recipe(
    learning_rate=0.015, weight_decay=0.02, batch_size=64, label_smoothing=0.1, warm_up=0.1, cutout=False
)
FROM_SCRATCH = Recipe(
    learning_rate=0.06, weight_decay=0.05, batch_size=64, label_smoothing=0.1, warm_up=0.2, cutout=True
)


def make_optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            scale = float(parameter.detach().square().mean().sqrt())
            is_matrix = parameter.dim() > 1
            groups[round(math.log2(min(max(scale, 1 / 64), 1))) if is_matrix else -3, is_matrix].append(parameter)
    settings = [
        {"params": members, "peak_lr": recipe.learning_rate * 2.0**power, "weight_decay": recipe.weight_decay * decays}
        for (power, decays), members in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)
