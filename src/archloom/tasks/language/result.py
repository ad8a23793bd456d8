"""What a finished run on text says about itself."""

from typing import Literal

from archloom.records.result import Outcome
from archloom.storage import Document, Value
from archloom.targets.budget import Cost
from archloom.tasks.language.corpus import CorpusSummary


class LikelyCell(Value):
    cell: str
    probability: float  # if each node draws its edge and activation as the search would


class TextResult(Outcome):
    subject: Literal["text"] = "text"
    validation_perplexity: float | None
    test_perplexity: float | None
    data: CorpusSummary
    candidates: list[LikelyCell]  # the first was trained


class TextCheck(Document):
    subject: Literal["text"] = "text"
    data: CorpusSummary
    smallest: Cost
    width: int
    cost: Cost  # at that width


class TextEvaluation(Value):
    subject: Literal["text"] = "text"
    part: str  # "test" or "validation" if the data has that part, otherwise "all"
    tokens: int
    unknown_share: float
    perplexity: float
