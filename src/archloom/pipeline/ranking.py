"""The order of the finalists: by validation loss, with ties going to the cheaper network."""

from collections.abc import Iterable
from typing import Literal

from archloom.pipeline.request import Request
from archloom.runs.result import Candidate

CostName = Literal["latency_ms", "params", "macs"]

# Summed over the images, a gap in loss is a log likelihood ratio, and one under 2 is weak evidence.
_WEAK_EVIDENCE = 2.0
_NEGLIGIBLE_LOSS, _NEGLIGIBLE_ACCURACY = 0.01, 0.001


def tie_breaker(request: Request) -> CostName:
    """The cost that settles a tie: one that the user has limited, but never a timing in a run that must repeat."""
    budget = request.budget
    if budget.latency_ms is not None and request.epochs is None:
        return "latency_ms"
    return "params" if budget.params is not None and budget.macs is None else "macs"


def ranked(finalists: Iterable[Candidate], images: int, cost: CostName | None) -> list[Candidate]:
    """Best first, judged on so many validation images. Without a `cost`, the loss alone decides."""
    rest, order = sorted(finalists, key=lambda each: (-len(each.race), each.validation_loss or 0)), []
    while rest:
        tied = [rest[0], *(each for each in rest[1:] if _ties_with(each, rest[0], images))]
        order.append(min(tied, key=lambda each: getattr(each, cost)) if cost else rest[0])
        rest.remove(order[-1])
    return order


def _ties_with(rival: Candidate, leader: Candidate, images: int) -> bool:
    """Whether the rival came as far as the leader, is as accurate, and has a loss that is not clearly higher."""
    if not leader.race or len(rival.race) < len(leader.race):
        return False
    gap = (rival.validation_loss or 0) - (leader.validation_loss or 0)
    is_as_accurate = round(leader.race[-1] - rival.race[-1], 9) <= _NEGLIGIBLE_ACCURACY
    return is_as_accurate and gap <= max(_WEAK_EVIDENCE / images, _NEGLIGIBLE_LOSS)
