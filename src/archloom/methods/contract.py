"""What the pipeline asks of a method."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import nn

from archloom.cost.budget import Budget, Cost
from archloom.data.images import ImageSet
from archloom.networks.architecture import Architecture
from archloom.runs.clock import Clock
from archloom.training.throughput import Throughput


@dataclass(frozen=True)
class Task:
    images: ImageSet  # the training images; a method sees no others
    budget: Budget
    size: int | None
    seed: int
    device: torch.device
    throughput: Throughput
    clock: Clock
    search_seconds: float | None  # None: the run is sized by work, and timing must decide nothing
    training_seconds: float | None

    @property
    def affordable_work(self) -> float:
        """The most work an image for which the training time still gives a network a fair number of steps.

        That is taken to be 300·√n images: five epochs of 3,600 images, and more than one of 50,000.
        """
        if self.training_seconds is None:
            return math.inf
        return self.training_seconds / self.throughput.training_seconds(1, 300 * math.sqrt(len(self.images)))


@dataclass(frozen=True)
class Proposal:
    architecture: Architecture
    score: float | None
    estimate: Cost


@dataclass(frozen=True)
class Proposals:
    ranked: list[Proposal]  # in the order in which they deserve training
    record: dict[str, Any] = field(default_factory=dict)  # for result.json


class Method(Protocol):
    name: str
    pretrained: bool

    def smallest(self) -> Cost:
        """The cost of the cheapest network that the method can propose."""

    def least_work(self) -> float:
        """That network's `Counts.work`."""

    def largest_stock_models(self) -> list[Proposal]:
        """Well-known networks that fit, to show what the budget allows."""

    def propose(self) -> Proposals: ...

    def initialise(self, architecture: Architecture) -> nn.Module:
        """The network with its starting weights. Parameters that must not train do not require gradients."""
