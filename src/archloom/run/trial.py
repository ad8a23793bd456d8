"""A network that a run considers, and how far it has come."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import Field

from archloom.records.result import Candidate, HeldOut
from archloom.storage import Mutable
from archloom.targets.cost import Cost


class TrialState(StrEnum):
    PROPOSED = "proposed"
    REJECTED = "rejected"  # measured, and over a limit
    ADMITTED = "admitted"  # measured, and a finalist
    PRUNED = "pruned"  # dropped from the race; it is delivered only if those ahead of it cannot be
    FAILED = "failed"  # it diverged or ran out of memory
    COMPLETE = "complete"  # it has had its final training


@dataclass(frozen=True)
class Proposal:
    """An architecture that a method or a stage puts forward, and that becomes a trial."""

    architecture: Any  # a `Document` that can `describe` itself; its family depends on the task
    score: float | None
    estimate: Cost
    fallback: bool = False  # cheap, and wanted only should every estimate before it prove too low
    stock: bool = False  # a whole pretrained model


class Trial(Mutable):
    id: int
    parent: int | None = None  # the trial whose architecture this one's was made from
    state: TrialState = TrialState.PROPOSED
    method: str
    description: str
    architecture: dict[str, Any]
    cost: Cost
    measured: bool = False  # whether the cost is that of the exported file, or an estimate
    score: float | None = None  # the method's own estimate of accuracy
    fallback: bool = False  # it is wanted only if none before it fits
    stock: bool = False  # a whole pretrained model
    trainings: list[str] = Field(default_factory=list)  # the names of those that it has begun, in order
    rungs: list[HeldOut] = Field(default_factory=list)  # its validation after each rung of the race
    failure: str | None = None  # why it is rejected or has failed
    notes: list[str] = Field(default_factory=list)  # for the result, should this trial be delivered

    @property
    def size(self) -> int:
        """The side of its images."""
        return self.architecture["size"]

    @property
    def is_finalist(self) -> bool:
        """Whether it fits the limits and has not failed, and so can be delivered."""
        return self.state in (TrialState.ADMITTED, TrialState.PRUNED, TrialState.COMPLETE)

    def begin_training(self, name: str) -> None:
        """Names the training that its next weights will come from. One that resumes is not named twice."""
        if name not in self.trainings:
            self.trainings.append(name)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def as_candidate(self) -> Candidate:
        """The trial as result.json lists it."""
        last = self.rungs[-1] if self.rungs else None
        return Candidate(
            **self.model_dump(include=set(Candidate.model_fields)),
            **self.cost.limited(),
            race=tuple(each.accuracy for each in self.rungs),
            validation_accuracy=last.accuracy if last else None,
            validation_loss=last.loss if last else None,
            sharpness=last.sharpness if last else 1,
        )
