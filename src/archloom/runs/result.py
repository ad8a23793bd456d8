"""What a finished run says about itself: result.json and mistakes.json."""

from typing import Any

from pydantic import Field, model_validator

from archloom.inference.metrics import Figures
from archloom.runs.data import DataSummary
from archloom.storage import Document, Value

FINAL = "final"  # the name of the winner's training


def heat_name(candidate: int, round_: int) -> str:
    return f"heat-{candidate}" + (f"-{round_ + 1}" if round_ else "")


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

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Up to 0.2, the race had one round."""
        accuracy = stored.get("validation_accuracy")
        return stored if accuracy is None else {"race": (accuracy,), **stored}


class HeldOut(Value):
    """What the validation images showed while they were still held out."""

    accuracy: float
    loss: float
    sharpness: float  # the factor on the logits that calibrates them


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
