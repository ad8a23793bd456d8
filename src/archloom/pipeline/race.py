"""Successive halving among the finalists, and then the winner's training with the time that is left."""

import math
from dataclasses import replace
from functools import partial

from archloom.cost.measure import count_network, measure_cost
from archloom.pipeline.estimates import closing_seconds
from archloom.pipeline.finalists import Finalists, reporting_exhausted_memory
from archloom.progress import say
from archloom.runs.clock import Length
from archloom.runs.result import FINAL, Candidate, heat_name
from archloom.training.hints import Hints
from archloom.training.loop import DivergedError, TrainingError, finite

_HOPELESS = 1.3  # times the leader's validation loss
_WORK_POWER = 0.6
_RATE_SHARES = (1, 0.2, 0.2)  # of the learning rate, for each attempt at the final training
_LEAST_JOINING_SHARE = 0.05  # of the training images; fewer validation images would add nothing


def race(finalists: Finalists) -> None:
    ledger = finalists.ledger
    for round_ in range(ledger.journal.rounds):
        if len(ledger.journal.fields) <= round_:
            ledger.record(fields=(*ledger.journal.fields, _field(finalists, round_)))
        field = ledger.journal.fields[round_]
        if len(field) == 1:
            return
        shares = finalists.setup.task.remember(f"shares of round {round_}", partial(_shares, finalists, field))
        for place, (number, share) in enumerate(zip(field, shares, strict=True), 1):
            candidate = ledger.journal.candidates[number]
            if len(candidate.race) <= round_ and not candidate.failure:
                _heat(finalists, candidate, f"Round {round_ + 1}, {place} of {len(field)}", len(field), share)


def _field(finalists: Finalists, round_: int) -> tuple[int, ...]:
    entrants = finalists.ledger.journal.finalists
    if round_ == 0:
        return entrants
    ahead = finalists.standings()[: math.ceil(len(entrants) / 2**round_)]
    return tuple(
        each.id for each in ahead if (each.validation_loss or 0) <= _HOPELESS * (ahead[0].validation_loss or 0)
    )


def _shares(finalists: Finalists, field: tuple[int, ...]) -> list[float]:
    """Of an average heat's time. In equal time a small network is ahead by far more than it will be in the end."""
    entrants = [finalists.ledger.journal.candidates[number] for number in field]
    weights = [count_network(finalists.network(each), each.size).work ** _WORK_POWER for each in entrants]
    return [weight * len(weights) / sum(weights) for weight in weights]


def _heat(finalists: Finalists, candidate: Candidate, description: str, entrants: int, share: float) -> None:
    task, ledger, stage = finalists.setup.task, finalists.ledger, heat_name(candidate.id, len(candidate.race))
    try:
        with reporting_exhausted_memory():
            finalists.augmentation(candidate)  # before the heat's clock starts
        planned = finalists.setup.plan.heat(ledger.journal.rounds, entrants)
        allowed = task.remember(f"heats of round {len(candidate.race)}", lambda: planned.seconds)
        seconds = None if allowed is None else task.deadline(stage, share * allowed) - task.clock.seconds
        finalists.train(candidate, stage, replace(planned, seconds=seconds), description)
        found = finite(finalists.validate(candidate, racing=True))
    except TrainingError as error:
        finalists.forget(candidate)
        task.decided.pop(f"end of {stage}", None)
        ledger.update(candidate.id, failure=str(error))
        say(f"{description}: dropped {candidate.description}. {error}")
        return
    figures = {"validation_accuracy": found.accuracy, "validation_loss": found.loss, "sharpness": found.sharpness}
    ledger.update(candidate.id, race=(*candidate.race, found.accuracy), **figures)
    say(f"{description}: {found.accuracy:.1%} on validation images with {candidate.description}")


def train_winner(finalists: Finalists, hints: Hints | None) -> None:
    setup, ledger, winner = finalists.setup, finalists.ledger, finalists.standings()[0]
    cost = measure_cost(finalists.network(winner), winner.size, timed=False)
    finalists.augmentation(winner)  # before the time left is read
    closing = closing_seconds(setup.dataset, replace(cost, latency_ms=winner.latency_ms), setup.task.throughput)
    recipe, validation = finalists.recipe(winner), setup.dataset.validation
    joins = recipe.use_validation and len(validation) >= _LEAST_JOINING_SHARE * len(setup.task.images)
    divergences: list[bool] = setup.task.remember("divergences", list)
    while len(divergences) < len(_RATE_SHARES):
        gentler = recipe.replace(learning_rate=recipe.learning_rate * _RATE_SHARES[len(divergences)])
        try:
            finalists.train(
                winner, FINAL, setup.plan.final(closing), "Training", gentler, hints, validation if joins else None
            )
            break
        except DivergedError:
            say("Training diverged; going back to earlier weights.")
            finalists.forget(winner)
            if divergences:  # the checkpoint itself may be past saving
                ledger.folder.checkpoint(FINAL).unlink(missing_ok=True)
            divergences.append(True)
            ledger.record()
    else:
        finalists.train(winner, FINAL, Length(seconds=0), "Training")
    if not ledger.journal.trainings[FINAL].epochs:
        say("The network is delivered without its final training. A new run with more --time should do better.")
