"""What a finished run says about itself: result.json and split.json."""

from typing import Any

from archloom.inference.metrics import Figures
from archloom.storage import Document, Value


class Candidate(Value):
    id: int
    method: str
    description: str
    architecture: dict[str, Any]
    score: float | None  # the method's own estimate of accuracy, if it has one
    params: int
    macs: int
    latency_ms: float | None
    measured: bool = False  # whether the costs are those of the exported file, or estimates
    fallback: bool = False  # trained only if none before it fits
    validation_accuracy: float | None = None  # finalists only, after their short training
    validation_loss: float | None = None
    failure: str | None = None


class DataSummary(Value):
    classes: list[str]
    train: int
    validation: int
    test: int
    height: int
    width: int
    skipped: dict[str, str]  # path: reason
    notes: list[str]


class TrainingSummary(Value):
    epochs: float
    seconds: float
    trained_params: int
    precision: str
    augmentation: list[str]
    losses: list[float]  # the mean training loss over each of up to fifty equal stretches


class Result(Document):
    method: str
    description: str
    architecture: dict[str, Any]
    classes: list[str]
    size: int
    params: int
    macs: int
    latency_ms: float
    validation_accuracy: float | None
    test_accuracy: float | None
    seconds: float
    stage_seconds: dict[str, float]
    request: dict[str, Any]
    data: DataSummary
    donors: list[dict[str, str]]
    training: TrainingSummary | None
    test: Figures | None
    search: dict[str, Any]  # the method's own record
    winner: int
    candidates: list[Candidate]


class Split(Document):
    """Which file served what: for each part, paths below the data folder with a digest of the file's bytes."""

    train: dict[str, str]
    validation: dict[str, str]
    test: dict[str, str]
