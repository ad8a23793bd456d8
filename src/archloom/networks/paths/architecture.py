"""The multi-path family: a space, its scale, and the decisions made in it."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal, Self

from pydantic import Field
from torch import nn

from archloom.networks.architecture import Architecture
from archloom.networks.paths.blocks import SLOTS, grouped_block, macro_block, slotted_cell, summed_block
from archloom.nn.choice import Choices, Decisions
from archloom.nn.layers import conv_norm, normalise_photos, pooled_classifier

# Output channels and stride of each block.
_S1 = (
    (48, 1), (48, 1), (96, 2), (96, 1), (96, 1), (192, 2), (192, 1), (192, 1), (256, 1), (256, 1), (320, 1), (320, 1),
)  # fmt: skip
_MACRO = ((64, 2), (64, 1), (128, 2), (128, 1), (128, 1), (256, 2), (256, 1), (256, 1))
_MOBILE_STAGES = ((24, 2), (40, 2), (80, 2), (112, 1), (192, 2))
_STEM, _MOBILE_STEM, _HEAD, _NB101_STACKS = 32, 16, 1280, (128, 256, 512)
_LAST_MOBILE_SIDE = 4


class MultiPath(Architecture):
    family: Literal["paths"] = "paths"
    space: Literal["mobile", "mobile-groups", "s1", "nb101", "macro"]
    width: float = Field(default=1, ge=1 / 64, le=8)  # a factor on every layer's channels
    depth: int = Field(default=1, ge=1, le=8)  # blocks in each stage of the mobile spaces
    most: int = Field(default=2, ge=1, le=SLOTS)  # paths summed in a layer
    decisions: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  # none: a sub-network of middling cost

    def build(self) -> nn.Module:
        choices = self.choices()
        return choices.freeze(choices.selection(self.decisions) if self.decisions else choices.middling()).eval()

    def choices(self) -> Choices:
        """The choices of a new supernet."""
        return Choices(self._supernet())

    def deciding(self, decisions: Decisions) -> Self:
        return self.replace(decisions=dict(decisions))

    def describe(self) -> str:
        labels = ["+".join(labels) for labels in self.decisions.values()]
        if self.space not in ("macro", "nb101"):
            is_first = [name.endswith("expansion") for name in self.decisions]
            labels = [f" {label}×" if first else f"{label}," for label, first in zip(labels, is_first, strict=True)]
        layout = "".join(labels).replace(", ", " ").strip(" ,")
        return f"{self.space} [{layout}], width {self.width:g}, at {self.size} px"

    def _supernet(self) -> nn.Sequential:
        """The supernet. It is a chain, so that sub-networks which begin alike can share their first results."""
        if self.space == "nb101":
            return self._stacks_of_cells()
        if self.space == "macro":
            return self._chain(_STEM, 1, _MACRO, macro_block, nn.ReLU)
        block = partial(grouped_block if self.space == "mobile-groups" else summed_block, most=self.most)
        if self.space == "s1":
            return self._chain(_STEM, 1, _S1, block, nn.ReLU6)
        stem_stride, *strides = self._mobile_strides()
        stages = zip(_MOBILE_STAGES, strides, strict=True)
        layout = [(outputs, 1 if later else stride) for (outputs, _), stride in stages for later in range(self.depth)]
        return self._chain(_MOBILE_STEM, stem_stride, layout, block, nn.ReLU6)

    def _mobile_strides(self) -> Iterator[int]:
        """The strides of the stem and of each stage.

        A small image is halved less often: the first two stages lose their stride first, and then the stem.
        """
        strides = [2, *(stride for _, stride in _MOBILE_STAGES)]
        halvings = int(math.log2(self.size / _LAST_MOBILE_SIDE))
        spared = (1, 2, 0, 3, 5)[: max(0, strides.count(2) - halvings)]
        return (1 if position in spared else stride for position, stride in enumerate(strides))

    def _scaled(self, channels: int) -> int:
        step = 8 if channels * self.width >= 16 else 4
        return max(step, step * round(channels * self.width / step))

    def _chain(
        self,
        stem: int,
        stem_stride: int,
        layout: Iterable[tuple[int, int]],
        block: Callable[[str, int, int, int], nn.Module],
        activation: type[nn.Module],
    ) -> nn.Sequential:
        channels, head = self._scaled(stem), self._scaled(_HEAD)
        stages: list[nn.Module] = [
            nn.Sequential(normalise_photos(), *conv_norm(3, channels, 3, stem_stride), activation())
        ]
        for position, (outputs, stride) in enumerate(layout):
            stages.append(block(f"block {position}", channels, self._scaled(outputs), stride))
            channels = self._scaled(outputs)
        ending = [*conv_norm(channels, head, 1), activation(), *pooled_classifier(head, self.classes)]
        return nn.Sequential(*stages, nn.Sequential(*ending))

    def _stacks_of_cells(self) -> nn.Sequential:
        channels = self._scaled(_NB101_STACKS[0])
        stages: list[nn.Module] = [nn.Sequential(normalise_photos(), *conv_norm(3, channels, 3), nn.ReLU())]
        for stack, outputs in enumerate(map(self._scaled, _NB101_STACKS)):
            stages += [nn.MaxPool2d(2)] * (stack > 0)
            stages += [slotted_cell(inputs, outputs, self.most) for inputs in (channels, outputs, outputs)]
            channels = outputs
        return nn.Sequential(*stages, nn.Sequential(*pooled_classifier(channels, self.classes)))
