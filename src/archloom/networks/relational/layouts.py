"""The paper's six networks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

from archloom.networks.relational.builder import Builder
from archloom.nn.layers import Residual

_RESNET_DEPTHS = (3, 4, 6, 3)
_B0_STAGES = ((1, 1, 3), (2, 2, 3), (2, 2, 5), (3, 2, 3), (3, 1, 5), (4, 2, 5), (1, 1, 3))  # depth, stride, kernel
_B0_EXPANSION, _B0_HEAD = 6, 1280


@dataclass(frozen=True)
class Widths:
    stages: Sequence[int]
    base: Sequence[int]  # those of the dense network that is matched
    stem: int
    scale: float


type Layers = Iterator[nn.Module]


@dataclass(frozen=True)
class Layout:
    layers: Callable[[Builder, Widths, int], Layers]
    stem: int
    base: tuple[int, ...]
    nodes: int = 64
    matching_rounds: int = 9
    squeeze: int = 1  # how much narrower than its stage a layer can be

    @property
    def narrowest(self) -> int:
        return min(self.base) // self.squeeze


def _mlp(build: Builder, widths: Widths, classes: int) -> Layers:
    yield nn.Flatten()
    features = 3 * build.side**2
    for position, outputs in enumerate((widths.stem, *[widths.stages[0]] * 3)):
        yield from (build.linear(features, outputs, masked=position > 0), nn.BatchNorm1d(outputs), nn.ReLU())
        features = outputs
    yield build.linear(features, classes, masked=False, bias=True)


def _stem_halvings(build: Builder) -> int:
    """How often the stem halves the image: twice at 224 px, as in the paper, and never for a small image."""
    return min(2, max(0, round(math.log2(build.side / 56))))


def _pooled_stem(build: Builder, outputs: int, kernel: int) -> Layers:
    halvings = _stem_halvings(build)
    yield build.conv(3, outputs, kernel if halvings == 2 else 3, 2 if halvings else 1, masked=False)
    yield from (nn.BatchNorm2d(outputs), nn.ReLU())
    if halvings == 2:
        build.shrink(2)
        yield nn.MaxPool2d(3, 2, 1)


def _classifier(build: Builder, channels: int, classes: int) -> Layers:
    yield from (nn.AdaptiveAvgPool2d(1), nn.Flatten(), build.linear(channels, classes, masked=False, bias=True))


def _cnn(build: Builder, widths: Widths, classes: int) -> Layers:
    yield from _pooled_stem(build, channels := widths.stem, 3)
    for outputs in widths.stages:
        for stride in (2, 1):
            yield from (build.conv(channels, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.ReLU())
            channels = outputs
    yield from _classifier(build, channels, classes)


class _ResidualBlock(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.branch(maps) + self.shortcut(maps)).relu_()


def _basic(build: Builder, inputs: int, outputs: int, stride: int) -> Layers:
    yield from (build.conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.ReLU())
    yield build.conv(outputs, outputs, 3)


def _separable(build: Builder, inputs: int, outputs: int, stride: int) -> Layers:
    yield from (build.depthwise(inputs, 3, stride), build.conv(inputs, outputs, 1), nn.BatchNorm2d(outputs), nn.ReLU())
    yield from (build.depthwise(outputs, 3, 1), build.conv(outputs, outputs, 1))


def _bottleneck(build: Builder, inputs: int, outputs: int, stride: int) -> Layers:
    inner = max(1, round(outputs / 4))
    yield from (build.conv(inputs, inner, 1), nn.BatchNorm2d(inner), nn.ReLU())
    yield from (build.conv(inner, inner, 3, stride), nn.BatchNorm2d(inner), nn.ReLU(), build.conv(inner, outputs, 1))


def _resnet(branch: Callable[[Builder, int, int, int], Layers], build: Builder, widths: Widths, classes: int) -> Layers:
    yield from _pooled_stem(build, channels := widths.stem, 7)
    for stage, (outputs, depth) in enumerate(zip(widths.stages, _RESNET_DEPTHS, strict=True)):
        for stride in (2 if stage else 1, *[1] * (depth - 1)):
            side, shortcut = build.side, []
            if stride > 1 or channels != outputs:
                shortcut = [
                    build.conv(channels, outputs, 1, stride, branch is not _bottleneck),
                    nn.BatchNorm2d(outputs),
                ]
            build.side, closing = side, nn.BatchNorm2d(outputs)
            nn.init.zeros_(closing.weight)
            yield _ResidualBlock([*branch(build, channels, outputs, stride), closing], shortcut)
            channels = outputs
    yield from _classifier(build, channels, classes)


def _efficientnet(build: Builder, widths: Widths, classes: int) -> Layers:
    channels, head = widths.stem, max(8, round(_B0_HEAD * widths.scale))
    yield build.conv(3, channels, 3, 2 if _stem_halvings(build) else 1, masked=False)
    yield from (nn.BatchNorm2d(channels), nn.SiLU())
    for stage, (depth, first_stride, kernel) in enumerate(_B0_STAGES):
        outputs = widths.stages[stage]
        for stride in (first_stride, *[1] * (depth - 1)):
            layers, inner, squeezed = [], channels, max(1, channels // 4)
            if stage:
                inner = _B0_EXPANSION * (channels if build.is_dense else widths.base[stage])
                layers += [build.conv(channels, inner, 1), nn.BatchNorm2d(inner), nn.SiLU()]
            layers += [build.depthwise(inner, kernel, stride), nn.BatchNorm2d(inner), nn.SiLU()]
            layers += [SqueezeExcite(inner, rd_channels=squeezed, act_layer=nn.SiLU)]
            build.masked_macs += 2 * inner * squeezed + inner + squeezed  # the paper counts these biases
            layers += [build.conv(inner, outputs, 1), nn.BatchNorm2d(outputs)]
            yield (Residual if stride == 1 and channels == outputs else nn.Sequential)(*layers)
            channels = outputs
    yield from (build.conv(channels, head, 1, masked=False), nn.BatchNorm2d(head), nn.SiLU())
    yield from _classifier(build, head, classes)


LAYOUTS = {
    "cnn": Layout(_cnn, 64, (64, 128, 256)),
    "mlp": Layout(_mlp, 512, (512,), matching_rounds=15),
    "resnet34": Layout(partial(_resnet, _basic), 64, (64, 128, 256, 512)),
    "resnet34-sep": Layout(partial(_resnet, _separable), 64, (64, 128, 256, 512)),
    "resnet50": Layout(partial(_resnet, _bottleneck), 64, (256, 512, 1024, 2048), squeeze=4),
    "efficientnet-b0": Layout(_efficientnet, 32, (16, 24, 40, 80, 112, 192, 320), nodes=16),
}
