"""work/journal.json: all that a run needs to resume, apart from tensors."""

from typing import Any

from pydantic import Field, field_validator

from archloom.records.result import TrainingSummary
from archloom.run.policy import Policy
from archloom.run.trial import Trial
from archloom.storage import Document, Mutable


class StageRecord(Mutable):
    started: float  # on the run's clock
    seconds: float | None  # that the stage may take, over all attempts at the run
    output: list[int] | None = None  # the trials that it handed on, once it has finished


class Journal(Document):
    model_config = Mutable.model_config

    request: dict[str, Any]  # see `Request.identity`
    policy: Policy = Field(default_factory=Policy)
    data_digest: str = ""
    data_sample: int | None = None  # see `DataSummary.sample`
    seconds: float = 0
    phase_seconds: dict[str, float] = Field(default_factory=dict)  # see `Stage.phase`
    uncounted_seconds: dict[str, float] = Field(default_factory=dict)  # see `Clock.uncounted`
    stages: dict[str, StageRecord] = Field(default_factory=dict)  # those that have begun
    trials: list[Trial] = Field(default_factory=list)  # a trial's id is its position
    trainings: dict[str, TrainingSummary] = Field(default_factory=dict)  # those whose weights are in the folder
    searches: dict[str, dict[str, Any]] = Field(default_factory=dict)  # each method's record, for result.json
    states: dict[str, Any] = Field(default_factory=dict)  # see `Run.track`, which gives each its type
    notes: list[str] = Field(default_factory=list)

    @field_validator("policy", mode="before")
    @classmethod
    def _without_retired_names(cls, policy: object) -> Policy:
        """A later release may drop a name from the policy, and must still open the run."""
        return Policy.model_validate(policy, extra="ignore")
