"""What a search returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from archloom.targets.cost import Cost


@dataclass(frozen=True)
class Proposal:
    architecture: Any  # a `Document` that can `describe` itself; its family depends on the task
    score: float | None
    estimate: Cost
    fallback: bool = False  # cheap, and wanted only should every estimate before it prove too low
    stock: bool = False  # a whole pretrained model

    def as_trial(self) -> dict[str, Any]:
        """Its fields of a `Trial`."""
        return {
            "description": self.architecture.describe(),
            "architecture": self.architecture.model_dump(mode="json"),
            "cost": self.estimate,
            "score": self.score,
            "fallback": self.fallback,
            "stock": self.stock,
        }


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
