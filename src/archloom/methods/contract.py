"""What a run asks of a method."""

from abc import ABC, abstractmethod
from typing import Any

from torch import nn

from archloom.run.stage import Deadline
from archloom.searching.proposals import Proposal, Proposals
from archloom.targets.cost import Cost
from archloom.training.checkpoints import Checkpoint
from archloom.training.recipes import Recipe


class Method(ABC):
    """A method for images is made from a `SearchContext` and a space: a name, an `OwnNetwork`, or "" for none."""

    name: str
    recipe: Recipe  # for its finalists
    seconds: float | None = None  # that its search may take

    @abstractmethod
    def smallest(self) -> Cost:
        """The cost of the cheapest network that the method can propose."""

    def largest_stock_models(self) -> list[Proposal]:
        """Well-known networks that fit, to show what the budget allows."""
        return []

    @abstractmethod
    def propose(self, deadline: Deadline, checkpoint: Checkpoint | None = None) -> Proposals:
        """Searches. A search that trains keeps its tensors in `checkpoint`, and other progress in its `State`."""

    @abstractmethod
    def initialise(self, architecture: Any) -> nn.Module:
        """A proposed network with its starting weights. Parameters that must not train do not require gradients."""
