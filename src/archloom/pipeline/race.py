"""Successive halving among the finalists, and then the winner's training with the time that is left."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from archloom.cost.measure import count_network, measure_cost
from archloom.errors import TrainingError
from archloom.pipeline.divergence import train_until_stable
from archloom.pipeline.estimates import closing_seconds
from archloom.pipeline.finalists import Finalists
from archloom.progress import say
from archloom.runs.clock import Duration
from archloom.runs.result import FINAL, Candidate, heat_name
from archloom.training.distillation import TeacherTargets
from archloom.training.jobs import TrainingJob, TrainingResult
from archloom.training.memory import MemoryExhaustedError
from archloom.training.recipes import Recipe

_HOPELESS = 1.3  # times the leader's validation loss
_WORK_POWER = 0.6
_MOST_TIME = 0.5  # of what the race and the winner have between them
_CUT_SHORT = "The race was cut short, to leave time for the final training."
_LEAST_JOINING_SHARE = 0.05  # of the training images; fewer validation images would add nothing


def race(finalists: Finalists) -> None:
    ledger = finalists.ledger
    for round_ in range(ledger.journal.rounds):
        if ledger.decided.get("race cut short"):
            return
        if len(ledger.journal.fields) <= round_:
            ledger.record(fields=(*ledger.journal.fields, _field(finalists, round_)))
        if len(field := [ledger.journal.candidates[number] for number in ledger.journal.fields[round_]]) == 1:
            return
        waiting = {
            f"Round {round_ + 1}, {place} of {len(field)}": each
            for place, each in enumerate(field, 1)
            if len(each.race) <= round_ and not each.failure
        }
        outcomes = finalists.setup.task.executor.run(_heats(finalists, round_, field, waiting))
        for outcome, (description, candidate) in zip(outcomes, waiting.items(), strict=False):  # heats may end early
            _take_in(finalists, candidate, description, outcome)


def _field(finalists: Finalists, round_: int) -> tuple[int, ...]:
    entrants = finalists.ledger.journal.finalists
    if round_ == 0:
        return entrants
    ahead = finalists.standings()[: math.ceil(len(entrants) / 2**round_)]
    return tuple(
        each.id for each in ahead if (each.validation_loss or 0) <= _HOPELESS * (ahead[0].validation_loss or 0)
    )


def _shares(finalists: Finalists, field: list[Candidate]) -> list[float]:
    """Of an average heat's time. In equal time a small network is ahead by far more than it will be in the end."""
    weights = [count_network(finalists.network(each), each.size).work ** _WORK_POWER for each in field]
    return [weight * len(field) / sum(weights) for weight in weights]


def _latest_end(finalists: Finalists, first: Candidate) -> float | None:
    """The time on the clock by which the race must end, if time is limited.

    A heat's share covers only its steps. Validation and the test of the augmentations come on top, and with many
    classes they take longer than the steps.
    """
    if (left := finalists.setup.plan.seconds_left) is None:
        return None
    return finalists.setup.task.clock.seconds + _MOST_TIME * (left - _closing_seconds(finalists, first))


def _closing_seconds(finalists: Finalists, candidate: Candidate) -> float:
    setup, cost = finalists.setup, measure_cost(finalists.network(candidate), candidate.size, timed=False)
    return closing_seconds(setup.dataset, replace(cost, latency_ms=candidate.latency_ms), setup.task.throughput)


def _heats(
    finalists: Finalists, round_: int, field: list[Candidate], waiting: dict[str, Candidate]
) -> Iterator[TrainingJob]:
    task, images = finalists.setup.task, finalists.race_images
    end = task.remember("end of the race", partial(_latest_end, finalists, field[0]))
    shares = task.remember(f"shares of round {round_}", partial(_shares, finalists, field))
    if task.executor.width > 1:  # the round lasts as long as its longest heats
        shares = [share / max(shares) * len(field) / math.ceil(len(field) / task.executor.width) for share in shares]
    for candidate in field:  # before the time left is read
        with suppress(MemoryExhaustedError):
            finalists.augmentation(candidate)
    plan = finalists.setup.plan
    planned = plan.heat(finalists.ledger.journal.rounds, len(field), task.remember("race share", plan.race_share))
    allowed = task.remember(f"heats of round {round_}", lambda: planned.seconds)
    for description, candidate in waiting.items():
        stage, seconds = heat_name(candidate.id, round_), allowed and allowed * shares[field.index(candidate)]
        if seconds and task.executor.is_local:  # it may be half done
            seconds = task.deadline(stage, seconds) - task.clock.seconds
        if end is not None and task.clock.seconds + (seconds or 0) > end:
            task.decided["race cut short"] = True
            task.decided.note(_CUT_SHORT)
            return
        stint = finalists.stint(candidate, stage, replace(planned, seconds=seconds), description)
        yield replace(stint, validation=images, checkpoint=stint.checkpoint if task.executor.is_local else None)


def _take_in(
    finalists: Finalists, candidate: Candidate, description: str, outcome: TrainingResult | TrainingError
) -> None:
    stage = heat_name(candidate.id, len(candidate.race))
    if isinstance(outcome, TrainingError):
        finalists.forget(candidate)
        finalists.ledger.decided.pop(f"end of {stage}", None)
        finalists.ledger.update(candidate.id, failure=str(outcome))
        say(f"{description}: dropped {candidate.description}. {outcome}")
        return
    found = outcome.held_out
    assert found is not None
    figures = {"validation_accuracy": found.accuracy, "validation_loss": found.loss, "sharpness": found.sharpness}
    finalists.keep(candidate, stage, outcome, race=(*candidate.race, found.accuracy), **figures)
    say(f"{description}: {found.accuracy:.1%} on validation images with {candidate.description}")


def train_winner(finalists: Finalists, hints: TeacherTargets | None) -> None:
    setup, ledger, winner = finalists.setup, finalists.ledger, finalists.standings()[0]
    finalists.augmentation(winner)  # before the time left is read
    closing = _closing_seconds(finalists, winner)
    images, validation = setup.dataset.train, setup.dataset.validation
    usual = finalists.recipe(winner)
    if hints and setup.plan.request.training.label_smoothing is None:  # the teacher does its work, and better
        usual = usual.replace(label_smoothing=0)

    def train(recipe: Recipe, length: Duration | None = None) -> None:
        stint = finalists.stint(winner, FINAL, length or setup.plan.final(closing), "Training")
        joins = recipe.use_validation and len(validation) >= _LEAST_JOINING_SHARE * len(images)
        extended = {"examples": images, "teacher_targets": hints, "joining": validation if joins else None}
        trainer = replace(stint.trainer, recipe=recipe, together=True, **extended)  # type: ignore[arg-type]
        if isinstance(outcome := replace(stint, trainer=trainer)(setup.task.backend.device), TrainingError):
            finalists.forget(winner)
            raise outcome
        finalists.keep(winner, FINAL, outcome)

    if not train_until_stable(train, usual, ledger):
        train(usual, Duration(seconds=0))
