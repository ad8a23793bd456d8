"""What goes into an exported network, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from archloom.inference.session import INPUT, OUTPUT


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, Tensor]  # examples, in a batch of two; a batch of one would be taken for a constant
    outputs: Sequence[str]

    @classmethod
    def of_images(cls, size: int) -> Self:
        return cls({INPUT: torch.zeros(2, 3, size, size)}, [OUTPUT])
