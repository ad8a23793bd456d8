"""What the stages ask of a task: how its networks are built, trained, exported and tested."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import nn

from archloom.clock import Duration
from archloom.exports.signature import Signature
from archloom.methods.contract import Method
from archloom.networks.weights import write_tensors
from archloom.records.folder import RunFolder
from archloom.records.result import HeldOut, Outcome
from archloom.run.run import Run
from archloom.run.trial import Trial, TrialState
from archloom.stages.networks import Networks
from archloom.storage import Document, write_bytes
from archloom.targets.contract import EarlierTiming, Target
from archloom.targets.cost import Cost
from archloom.training.jobs import TrainingJob
from archloom.training.recipes import Recipe


@dataclass(frozen=True)
class Exported:
    """A network as it is delivered, and its ONNX file."""

    architecture: Document
    network: nn.Module
    onnx: bytes
    held_out: HeldOut | None = None  # its validation, if that has calibrated it
    metadata: Mapping[str, str] = field(default_factory=dict)  # to store with the weights

    def write(self, folder: RunFolder) -> None:
        write_tensors(folder.weights, self.network.state_dict(), **self.metadata)
        write_bytes(folder.onnx, self.onnx)
        self.architecture.write(folder.architecture)


class Learner(ABC):
    """The side of a task that needs torch. It exists only while there is something left to train."""

    needs_training: ClassVar[bool] = False  # whether a network that has missed its final training is worthless

    def __init__(self, run: Run, methods: Mapping[str, Method], device: torch.device, target: Target) -> None:
        self.run, self.methods, self.device, self.target = run, methods, device, target
        self.networks = Networks(run, self.untrained)
        self._timed: dict[int, float | None] = {}  # by this process; a resumed run may be on another machine

    def untrained(self, trial: Trial) -> nn.Module:
        torch.default_generator.manual_seed(self.run.request.seed)
        return self.methods[trial.method].initialise(self.architecture(trial))

    def admit(self, trial: Trial, cost: Cost) -> None:
        """Makes a finalist of a trial that has been measured at this cost."""
        trial.state, trial.cost, trial.measured, trial.failure = TrialState.ADMITTED, cost, True, None
        self._timed[trial.id] = cost.latency_ms

    def earlier_timing(self, trial: Trial) -> EarlierTiming | None:
        def export() -> bytes:
            network = self.untrained(trial)
            return self.target.export(network, self.signature(trial, network))

        latency_ms = self._timed.get(trial.id)
        return None if latency_ms is None else EarlierTiming(latency_ms, export)

    def standings(self, trials: list[Trial]) -> list[Trial]:
        """The finalists among the trials, the best first."""
        return [trial for trial in trials if trial.is_finalist]

    @abstractmethod
    def architecture(self, trial: Trial) -> Document: ...

    @abstractmethod
    def signature(self, trial: Trial, network: Any) -> Signature: ...

    @abstractmethod
    def recipe(self, trial: Trial) -> Recipe: ...

    @abstractmethod
    def final_job(self, trial: Trial, recipe: Recipe, duration: Duration) -> TrainingJob:
        """The final training of the trial's network, on all the training data."""

    @abstractmethod
    def closing_seconds(self, trial: Trial) -> float:
        """The time to keep for exporting and testing the trained network, and for the report."""

    @abstractmethod
    def export(self, trial: Trial) -> Exported: ...

    @abstractmethod
    def write_untested(self, trial: Trial) -> str:
        """Writes the model of a run that was stopped, and returns what it scores on the validation data."""

    @abstractmethod
    def test(self, trial: Trial, exported: Exported, outcome: dict[str, Any]) -> Outcome:
        """Scores the file on the test data, and returns the result. `outcome` has the fields that all results share."""

    @abstractmethod
    def write_report(self, result: Any) -> None: ...
