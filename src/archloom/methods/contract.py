"""What a run asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from torch import nn

from archloom.run.stage import Deadline
from archloom.run.trial import Proposal
from archloom.targets.cost import Cost
from archloom.training.recipes import FROM_SCRATCH


@dataclass(frozen=True)
class Proposals:
    ranked: list[Proposal]  # in the order in which they deserve training
    record: dict[str, Any] = field(default_factory=dict)  # for result.json

    @classmethod
    def distinct(cls, ranked: Iterable[Proposal], record: dict[str, Any]) -> Self:
        """With only the first proposal of each architecture."""
        firsts: dict[str, Proposal] = {}
        for proposal in ranked:
            firsts.setdefault(proposal.architecture.model_dump_json(), proposal)
        return cls(list(firsts.values()), record)


class Method(ABC):
    """A method for images is made from a `SearchContext` and a space: a name, an `OwnNetwork`, or "" for none."""

    name: str
    recipe = FROM_SCRATCH  # for its finalists
    seconds: float | None = None  # that its search may take

    @abstractmethod
    def smallest(self) -> Cost:
        """The cost of the cheapest network that the method can propose."""

    def largest_stock_models(self) -> list[Proposal]:
        """Well-known networks that fit, to show what the budget allows."""
        return []

    @abstractmethod
    def propose(self, deadline: Deadline) -> Proposals:
        """Searches. It keeps any tensors in the run's checkpoint `SEARCH`, and other progress in its `State`."""

    def initialise(self, architecture: Any) -> nn.Module:
        """A proposed network with its starting weights. Parameters that must not train do not require gradients."""
        return architecture.build()
