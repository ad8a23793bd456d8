"""A graph, and its form as one word of text."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MOST_NODES = 512


@dataclass(frozen=True, eq=False)
class Graph:
    adjacency: np.ndarray  # [v, u] is true if node v reads node u; false on the diagonal
    origin: dict[str, Any] = field(default_factory=dict)  # how it was made, for tables

    @classmethod
    def complete(cls, nodes: int) -> Graph:
        return cls(~np.eye(nodes, dtype=bool), {"generator": "complete"})

    @property
    def nodes(self) -> int:
        return len(self.adjacency)

    @property
    def is_directed(self) -> bool:
        return bool((self.adjacency != self.adjacency.T).any())

    @property
    def is_complete(self) -> bool:
        return int(self.adjacency.sum()) == self.nodes * (self.nodes - 1)

    @property
    def code(self) -> str:
        """The node count, an x, and the matrix row by row as hexadecimal bits."""
        return f"{self.nodes}x{np.packbits(self.adjacency).tobytes().hex()}"

    @classmethod
    def from_code(cls, code: str) -> Graph:
        """Raises ValueError."""
        match = re.fullmatch(r"(\d{1,4})x([0-9a-f]+)", code.lower())
        nodes = int(match[1]) if match else 0
        if not match or not 2 <= nodes <= MOST_NODES or len(match[2]) != 2 * -(-nodes * nodes // 8):
            raise ValueError("the graph's code is cut off or altered")
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(match[2]), np.uint8), count=nodes * nodes)
        return cls(bits.reshape(nodes, nodes).astype(bool) & ~np.eye(nodes, dtype=bool))
