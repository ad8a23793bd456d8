"""The shapes that pass between units, and the layer that turns one into another."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_RIDGE = 1e-3


@dataclass(frozen=True)
class Shape:
    layout: Literal["maps", "maps_last", "tokens", "vector"]
    channels: int
    side: int = 1
    prefix_tokens: int = 0

    @classmethod
    def of(cls, features: Tensor, channels_last: bool, prefix_tokens: int) -> Shape:
        if features.dim() == 2:
            return cls("vector", features.shape[1])
        if features.dim() == 3:
            return cls("tokens", features.shape[2], math.isqrt(features.shape[1] - prefix_tokens), prefix_tokens)
        if channels_last:
            return cls("maps_last", features.shape[3], features.shape[1])
        return cls("maps", features.shape[1], features.shape[2])

    def as_maps(self, features: Tensor) -> Tensor:
        if self.layout == "tokens":
            features = features[:, self.prefix_tokens :].reshape(-1, self.side, self.side, self.channels)
        return features if self.layout == "maps" else features.permute(0, 3, 1, 2)

    def from_maps(self, maps: Tensor) -> Tensor:
        if self.layout == "tokens":
            return F.pad(maps.flatten(2).transpose(1, 2), (0, 0, self.prefix_tokens, 0))
        return maps if self.layout == "maps" else maps.permute(0, 2, 3, 1)

    def pool(self, features: Tensor) -> Tensor:
        return features if self.layout == "vector" else F.adaptive_avg_pool2d(self.as_maps(features), 1).flatten(1)


class Stitch(nn.Module):
    """Resample, then a 1×1 convolution. Tokens also get an offset each, which stands in for the position embedding."""

    def __init__(self, source: Shape, target: Shape) -> None:
        super().__init__()
        self.source, self.target = source, target
        self.project = nn.Conv2d(source.channels, target.channels, 1)
        tokens = target.prefix_tokens + target.side**2
        self.offsets = nn.Parameter(torch.zeros(tokens, target.channels)) if target.layout == "tokens" else None

    @staticmethod
    def params_and_macs(source: Shape, target: Shape) -> tuple[int, int]:
        offsets = target.prefix_tokens + target.side**2 if target.layout == "tokens" else 0
        return (source.channels + 1 + offsets) * target.channels, source.channels * target.channels * target.side**2

    def forward(self, features: Tensor) -> Tensor:
        output = self.target.from_maps(self.project(self._resample(features)))
        return output if self.offsets is None else output + self.offsets

    def _resample(self, features: Tensor) -> Tensor:
        maps, source, target = self.source.as_maps(features), self.source.side, self.target.side
        if source == target:
            return maps
        if (source + 1) // 2 == target:
            return F.avg_pool2d(maps, 2, ceil_mode=True, count_include_pad=False)
        return F.interpolate(maps, (target, target), mode="bilinear")

    @torch.no_grad()
    def fit(self, features: Tensor, wanted: Tensor) -> None:
        """Fits by ridge regression, from the front block's output to the rear block's input in its own model."""
        inputs, outputs = self._resample(features), self.target.as_maps(wanted)
        # If each token has its own offset, that takes up the mean at its position.
        centre_over = (0, 2, 3) if self.offsets is None else (0,)
        x, y = (
            (each - each.mean(centre_over, keepdim=True)).movedim(1, -1).flatten(0, 2) for each in (inputs, outputs)
        )
        covariance = (x.T @ x).double()
        variances = covariance.diagonal()
        variances += _RIDGE * (variances + 0.01 * variances.mean()) + 1e-12
        self.project.weight.copy_(torch.linalg.solve(covariance, (x.T @ y).double()).T[:, :, None, None])
        assert self.project.bias is not None
        self.project.bias.zero_()
        mapped = self.project(inputs.mean(0, keepdim=True))
        if self.offsets is None:
            self.project.bias.copy_(outputs.mean((0, 2, 3)) - mapped.mean((0, 2, 3)))
        else:
            self.offsets.copy_(wanted.mean(0) - self.target.from_maps(mapped)[0])
