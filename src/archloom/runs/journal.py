"""The decisions of a run so far. Some come from timing and cannot be made again, so a resumed run reads them here."""

from typing import Any

from archloom.runs.result import Candidate, TrainingSummary
from archloom.storage import Document


class Journal(Document):
    request: dict[str, Any]
    data_digest: str
    seconds: float = 0
    stage_seconds: dict[str, float] = {}  # noqa: RUF012  # pydantic copies defaults
    decided: dict[str, Any] = {}  # noqa: RUF012  # see Task.remember
    search: dict[str, Any] | None = None
    candidates: tuple[Candidate, ...] = ()
    finalists: tuple[int, ...] = ()
    augmentation: tuple[str, ...] | None = None
    trainings: dict[str, TrainingSummary] = {}  # noqa: RUF012
