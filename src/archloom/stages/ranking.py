"""The order of the finalists: by how far they came and by validation loss, with ties going to the cheaper network."""

from collections.abc import Iterable

from archloom.run.policy import RacePolicy
from archloom.run.request import Request
from archloom.run.trial import Trial


def tie_breaker(request: Request) -> str:
    """The metric that settles a tie: one that the user has limited, but never a timing in a run that must repeat."""
    budget = request.budget
    if budget.latency_ms is not None and request.epochs is None:
        return "latency_ms"
    return "params" if budget.params is not None and budget.macs is None else "macs"


def validation_loss(trial: Trial) -> float:
    """The loss after the trial's last rung, or zero if it has had none."""
    return trial.rungs[-1].loss if trial.rungs else 0


def by_loss(trials: Iterable[Trial]) -> list[Trial]:
    """The best first, with no regard to ties."""
    return sorted(trials, key=lambda trial: (-len(trial.rungs), validation_loss(trial)))


def ranked(trials: Iterable[Trial], images: int, metric: str, policy: RacePolicy) -> list[Trial]:
    """The best first, as far as so many validation images can tell. Where they cannot, the lower `metric` wins."""

    def ties(rival: Trial, leader: Trial) -> bool:
        if not leader.rungs or len(rival.rungs) < len(leader.rungs):
            return False
        behind, ahead = rival.rungs[-1], leader.rungs[-1]
        is_as_accurate = round(ahead.accuracy - behind.accuracy, 9) <= policy.tie_accuracy
        return is_as_accurate and behind.loss - ahead.loss <= max(policy.tie_evidence / images, policy.tie_loss)

    rest, order = by_loss(trials), []
    while rest:
        tied = [rest[0], *(trial for trial in rest[1:] if ties(trial, rest[0]))]
        order.append(min(tied, key=lambda trial: getattr(trial.cost, metric)))
        rest.remove(order[-1])
    return order
