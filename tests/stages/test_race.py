"""Which proposals become finalists, which of those wins, and what happens when one fails."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

import archloom
from archloom import Budget
from archloom.arguments import make_request
from archloom.cli import output
from archloom.errors import DivergedError
from archloom.records.result import HeldOut
from archloom.run.policy import RacePolicy
from archloom.run.trial import Trial
from archloom.stages.export import Export
from archloom.stages.images import ImageLearner
from archloom.stages.ranking import ranked, tie_breaker
from archloom.stages.train import Train
from archloom.targets.contract import Target
from archloom.targets.cost import Cost
from archloom.training import jobs
from archloom.training.trainer import Trainer


def finalist(number, macs, race, loss):
    rungs = [HeldOut(accuracy=accuracy, loss=loss, sharpness=1) for accuracy in race]
    return Trial(id=number, method="assemble", description="", architecture={}, cost=Cost(macs, macs), rungs=rungs)


@pytest.mark.parametrize(
    ("images", "large", "small", "winner"),
    [
        (10, (1, 0.18), (1, 0.25), "small"),
        (10, (1, 0.18), (1, 0.6), "large"),
        (10, (1, 0.18), (0.9, 0.2), "large"),
        (1000, (0.9, 0.3), (0.9, 0.305), "small"),
        (1000, (0.9, 0.3), (0.9, 0.34), "large"),
        (1000, (0.9, 0.3), (0.89, 0.305), "large"),
    ],
)
def test_only_a_tie_goes_to_the_cheaper_network(images, large, small, winner):
    trials = [finalist(0, 50, large[:1], large[1]), finalist(1, 10, small[:1], small[1])]
    assert ["large", "small"][ranked(trials, images, "macs", RacePolicy())[0].id] == winner


def test_a_finalist_that_dropped_out_ties_with_nobody():
    trials = [finalist(0, 10, (1,), 0.1), finalist(1, 50, (1, 1), 0.1), finalist(2, 30, (1, 1), 0.11)]
    assert [each.id for each in ranked(trials, 10, "macs", RacePolicy())] == [2, 1, 0]


def test_timing_breaks_no_tie_in_a_run_that_is_sized_by_epochs():
    limit = Budget(latency="1ms")
    assert tie_breaker(make_request(limit, None, {"epochs": 3})) == "macs"
    assert tie_breaker(make_request(limit, None, {})) == "latency_ms"
    assert tie_breaker(make_request(Budget(params="1M"), None, {"epochs": 3})) == "params"


def test_a_tie_and_a_lost_training_are_noted_also_after_a_resume(stripes, quick, tmp_path, monkeypatch, capsys):
    validate = jobs.validate

    def favouring_size(network, *arguments):
        loss = 0.2 - 1e-9 * sum(each.numel() for each in network.parameters())
        return validate(network, *arguments).replace(accuracy=1.0, loss=loss)

    monkeypatch.setattr(jobs, "validate", favouring_size)
    monkeypatch.setattr(Train, "seconds", lambda *_: 0)
    with monkeypatch.context() as patched, pytest.raises(RuntimeError, match="stopped"):  # noqa: PT012
        patched.setattr(Export, "run", Mock(side_effect=RuntimeError("stopped")))
        archloom.search(stripes, out=tmp_path, **{**quick, "epochs": 1})
    result = archloom.search(stripes, out=tmp_path, **{**quick, "epochs": 1})
    assert result.macs == min(each.macs for each in result.candidates if each.race)
    tie, training = json.loads((tmp_path / "result.json").read_text())["notes"]
    assert ("the cheaper one won" in tie, "without its final training" in training) == (True, True)
    output.print_result(result, tmp_path)
    assert all(training in text for text in (capsys.readouterr().out, archloom.report(tmp_path).read_text()))


def unstitched(options, **changes):
    """On a clock that stands still, a search ends only when it has scored its whole space."""
    return options | changes | {"assemble": options["assemble"] | {"max_blocks": 1}}


def test_a_slow_race_ends_early_and_leaves_the_winner_its_time(stripes, quick, now, tmp_path, monkeypatch):
    """By the run's clock, each validation takes a third of the hour."""
    validate = jobs.validate

    def slow(*arguments):
        now.seconds += 1200
        return validate(*arguments)

    monkeypatch.setattr(jobs, "validate", slow)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(time="1h"), **unstitched(quick, epochs=2))
    assert (sum(len(each.race) for each in result.candidates), result.training.epochs >= 2) == (2, True)
    assert "cut short" in result.notes[0]


def test_a_stock_model_races_and_the_survivors_halve(stripes, quick, tmp_path):
    result = archloom.search(stripes, out=tmp_path, **quick)
    raced = [each for each in result.candidates if each.race]
    assert len(raced) == 4
    assert sum(each.stock for each in raced) == 1
    assert sum(len(each.race) == 2 for each in raced) <= 2
    last = [each for each in raced if len(each.race) == max(len(other.race) for other in raced)]
    lowest, winner = min(last, key=lambda each: each.validation_loss), result.candidates[result.winner]
    assert winner == lowest or (winner in last and winner.macs < lowest.macs and winner.race[-1] >= lowest.race[-1])


def test_real_measurements_overrule_estimates(stripes, quick, tmp_path, monkeypatch):
    """The first proposal times too slow when admitted, and the race's winner when exported."""
    measure, admissions, winners = Target.measure, [], []

    def slow_first(target, network, size):
        admissions.append(measure(target, network, size, timed=False))
        return replace(admissions[-1], latency_ms=999 if len(admissions) == 1 else 1)

    def slow_winner(target, model, limit_ms, earlier):
        winners.append(model)
        return 999 if len(winners) == 1 else 1, []

    monkeypatch.setattr(Target, "measure", slow_first)
    monkeypatch.setattr(Target, "final_latency", slow_winner)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(latency="500ms"), **{**quick, "epochs": 1})
    assert "999ms" in result.candidates[0].failure
    assert (result.candidates[result.winner].race != (), result.latency_ms) == (True, 1)
    assert "This is a runner-up, without a final training" in result.notes[-1]
    assert result.training.epochs < 1


def test_a_few_near_misses_do_not_empty_the_race(stripes, quick, tmp_path, monkeypatch):
    measure, admissions = Target.measure, []

    def four_are_too_large(*arguments, **options):
        admissions.append(cost := measure(*arguments, **options))
        return replace(cost, params=10**9) if 3 <= len(admissions) <= 6 else cost

    monkeypatch.setattr(Target, "measure", four_are_too_large)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(params="10M"), **{**quick, "epochs": 1})
    assert sum(bool(each.race) for each in result.candidates) == 4


def test_a_finalist_that_diverges_is_dropped(stripes, quick, tmp_path, monkeypatch):
    train = Trainer.train

    def diverge_first(self, network, size, duration, checkpoint, description):
        if description.startswith("Round 1, 1 of"):
            raise DivergedError("Training diverged.")
        return train(self, network, size, duration, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", diverge_first)
    result = archloom.search(stripes, out=tmp_path, **quick)
    assert (result.candidates[0].failure, result.winner > 0) == ("Training diverged.", True)


def test_a_final_training_that_keeps_diverging_leaves_the_winner_of_the_race(stripes, quick, tmp_path, monkeypatch):
    train = Trainer.train

    def diverge_at_the_end(self, network, size, duration, checkpoint, description):
        if description == "Training" and duration.seconds != 0:
            torch.nn.init.constant_(network.head.linear.weight, float("nan"))
        return train(self, network, size, duration, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", diverge_at_the_end)
    result = archloom.search(stripes, out=tmp_path, **quick)
    assert result.validation_accuracy == result.candidates[result.winner].validation_accuracy
    assert "diverged at every attempt" in result.notes[-1]


def test_a_usable_model_exists_when_no_time_is_left_to_train(stripes, quick, now, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageLearner, "closing_seconds", lambda *_: 1e6)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(time="40s"), **unstitched(quick, epochs=None))
    assert result.training.epochs == 0
    assert result.test_accuracy > 0.7
