"""What a finished run says about itself: result.json, mistakes.json, and what `export` returns."""

from pathlib import Path
from typing import Any

from pydantic import Field

from archloom.inference.metrics import Figures
from archloom.records.data import DataSummary
from archloom.storage import Document, Value

SEARCH, FINAL = "search", "final"  # the names of a search's training and of the winner's


def rung_name(candidate: int, rung: int) -> str:
    """The name of a finalist's training in one rung of the race. Finished runs have it in their files' names."""
    return f"heat-{candidate}" + (f"-{rung + 1}" if rung else "")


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
    stock: bool = False  # a whole pretrained model
    race: tuple[float, ...] = ()  # validation accuracy after each round that it took part in
    validation_accuracy: float | None = None  # finalists only, after the last of those
    validation_loss: float | None = None
    sharpness: float = 1  # see `HeldOut`
    failure: str | None = None

    @property
    def size(self) -> int:
        return self.architecture["size"]


class HeldOut(Value):
    """What the validation images showed while they were still held out."""

    accuracy: float
    loss: float
    sharpness: float  # the inverse temperature: the factor on the logits that calibrates them


class TrainingSummary(Value):
    epochs: float
    seconds: float
    trained_params: int
    precision: str
    augmentation: list[str]
    losses: list[float]  # the mean training loss over each of up to fifty equal stretches
    ranks: int = 1  # under torchrun
    teacher: str | None = None
    reduced_batch_size: int | None = None  # only if the recipe's did not fit in memory
    held_out: HeldOut | None = None  # only if the validation images then joined the training


class Outcome(Document):
    """What every result.json has."""

    method: str
    description: str
    architecture: dict[str, Any]
    params: int
    macs: int
    latency_ms: float
    seconds: float
    stage_seconds: dict[str, float]
    request: dict[str, Any]
    training: TrainingSummary | None
    search: dict[str, Any]  # the own record of the winner's method
    notes: list[str] = []  # noqa: RUF012  # pydantic copies defaults


class Result(Outcome):
    classes: list[str]
    size: int
    validation_accuracy: float | None
    test_accuracy: float | None
    data: DataSummary
    donors: list[dict[str, str]]
    test: Figures | None
    other_searches: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    winner: int
    candidates: list[Candidate]


class Thumbnail(Value):
    path: str
    jpeg: str = Field(pattern="^[A-Za-z0-9+/=]*$")  # in base 64


class Mistake(Thumbnail):
    truth: str
    answer: str
    confidence: float


class Mistakes(Document):
    most_confident: list[Mistake]
    near_copies: list[list[Thumbnail]] = []  # noqa: RUF012  # a few of the pairs that were kept together


class Measured(Value):
    latency_ms: float
    bytes: int
    validation_accuracy: float
    test_accuracy: float


class Int8(Value):
    float32: Measured
    int8: Measured
    answers_changed: float  # of the validation images
    recommended: bool  # the test images have no say in it


class Export(Value):
    path: Path
    description: str
    architecture: Path | None  # of a finalist that did not win, and so has had only its short training
    int8: Int8 | None = None
