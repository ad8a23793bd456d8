"""The family of networks made of donors' blocks. A whole model and a truncated one are assemblies of one block."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.networks.architecture import Architecture
from archloom.networks.donors import Donor, DonorRecord
from archloom.networks.stitch import Shape, Stitch
from archloom.nn.layers import Head, Normalise


@dataclass(frozen=True)
class Block:
    """Units start to stop - 1 of a donor."""

    donor: str
    start: int
    stop: int


class AssembledNetwork(nn.Module):
    def __init__(
        self, normalise: Normalise, blocks: list[nn.Sequential], stitches: list[Stitch], last: Shape, classes: int
    ) -> None:
        super().__init__()
        self.normalise = normalise
        self.blocks = nn.ModuleList(blocks)
        self.stitches = nn.ModuleList(stitches)
        self.last = last
        self.head = Head(last.channels, classes)

    def features(self, images: Tensor) -> Tensor:
        features = self.blocks[0](self.normalise(images))
        for index, stitch in enumerate(self.stitches):
            features = self.blocks[index + 1](stitch(features))
        return self.last.pool(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


class Assembly(Architecture):
    family: Literal["assembly"] = "assembly"
    donors: tuple[DonorRecord, ...]
    blocks: tuple[Block, ...] = Field(min_length=1, max_length=32)

    @model_validator(mode="after")
    def _blocks_join(self) -> Self:
        for position, block in enumerate(self.blocks):
            if block.donor not in {donor.name for donor in self.donors}:
                raise ValueError(f"block {position} comes from {block.donor!r}, which is not among the donors")
            if not 0 <= block.start < block.stop or (block.start == 0) != (position == 0):
                raise ValueError(f"block {position} needs start < stop, and only the first block starts at 0")
        return self

    @classmethod
    def whole(cls, donor: Donor, size: int, classes: int) -> Self:
        """The assembly of all of one donor. Build it with that same donor; see `Donor.for_whole_use`."""
        blocks = (Block(donor.record.name, 0, len(donor.chain(size).units)),)
        return cls(size=size, classes=classes, donors=(donor.record,), blocks=blocks)

    def describe(self) -> str:
        records = {donor.name: donor for donor in self.donors}
        parts = (records[b.donor].model + f"[{b.start}:{b.stop}]" * records[b.donor].is_split for b in self.blocks)
        return " + ".join(parts) + f" at {self.size} px"

    def credits(self) -> list[dict[str, str]]:
        return [donor.model_dump(include={"name", "licence", "revision"}, exclude_none=True) for donor in self.donors]

    def build(self, donors: Mapping[str, Donor] | None = None) -> AssembledNetwork:
        """The network. With `donors`, the blocks start from copies of their weights."""
        donors = donors or {record.name: Donor.untrained(record) for record in self.donors}
        chains = {record.name: donors[record.name].chain(self.size) for record in self.donors}
        for position, block in enumerate(self.blocks):
            # A donor's last unit pools the image away, so nothing can follow it.
            most = len(chains[block.donor].units) - (position < len(self.blocks) - 1)
            if block.stop > most:
                raise ArchloomError(f"Block {position} stops at {block.stop}, but {block.donor} allows at most {most}.")
        blocks = [copy.deepcopy(nn.Sequential(*chains[b.donor].units[b.start : b.stop])) for b in self.blocks]
        stitches = [
            Stitch(chains[front.donor].shapes[front.stop - 1], chains[rear.donor].shapes[rear.start - 1])
            for front, rear in pairwise(self.blocks)
        ]
        first, last = donors[self.blocks[0].donor].record, self.blocks[-1]
        normalise, last_shape = Normalise(first.mean, first.std), chains[last.donor].shapes[last.stop - 1]
        return AssembledNetwork(normalise, blocks, stitches, last_shape, self.classes).eval()
