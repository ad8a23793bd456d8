"""An assembly of pretrained blocks in the short form that a search works with."""

import json
from dataclasses import dataclass

from archloom.networks.assembly import Block


@dataclass(frozen=True)
class Route:
    """An input size and a path through the zoo."""

    size: int
    blocks: tuple[Block, ...]

    @property
    def last(self) -> Block:
        return self.blocks[-1]

    @property
    def key(self) -> str:
        return json.dumps([self.size, *((block.donor, block.start, block.stop) for block in self.blocks)])

    @classmethod
    def from_key(cls, key: str) -> Route:
        size, *blocks = json.loads(key)
        return cls(size, tuple(Block(*block) for block in blocks))

    def stopping_at(self, stop: int) -> Route:
        return Route(self.size, (*self.blocks[:-1], Block(self.last.donor, self.last.start, stop)))

    def then(self, donor: str, start: int) -> Route:
        return Route(self.size, (*self.blocks, Block(donor, start, start + 1)))
