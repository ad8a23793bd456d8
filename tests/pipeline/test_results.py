"""Which finalist wins, and what a run then says about itself."""

import html
import json
from pathlib import Path

import pytest

import archloom
from archloom import Budget
from archloom.cli import output
from archloom.errors import DivergedError
from archloom.tasks.classification.evaluation import Evaluation
from archloom.inference.metrics import compare_labels
from archloom.pipeline import steps
from archloom.pipeline.plan import Plan
from archloom.pipeline.ranking import ranked, tie_breaker
from archloom.pipeline.request import make_request
from archloom.runs.clock import Duration
from archloom.runs.result import Candidate, Result
from archloom.training import stints
from archloom.training.trainer import Trainer

STORED = Path(__file__).parents[1] / "fixtures/run-format-1/result.json"


def finalist(number, macs, race, loss, **more):
    costs = {"params": macs, "macs": macs, "latency_ms": macs / 10}
    described = {"method": "assemble", "description": "", "architecture": {}, "score": None}
    return Candidate(id=number, race=race, validation_loss=loss, **described, **costs, **more)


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
    field = [finalist(0, 50, large[:1], large[1]), finalist(1, 10, small[:1], small[1])]
    assert ["large", "small"][ranked(field, images, "macs")[0].id] == winner


def test_a_finalist_that_dropped_out_ties_with_nobody():
    field = [finalist(0, 10, (1,), 0.1), finalist(1, 50, (1, 1), 0.1), finalist(2, 30, (1, 1), 0.11)]
    assert [each.id for each in ranked(field, 10, "macs")] == [2, 1, 0]


def test_timing_breaks_no_tie_in_a_run_that_is_sized_by_epochs():
    limit = Budget(latency="1ms")
    assert tie_breaker(make_request(limit, None, {"epochs": 3})) == "macs"
    assert tie_breaker(make_request(limit, None, {})) == "latency_ms"
    assert tie_breaker(make_request(Budget(params="1M"), None, {"epochs": 3})) == "params"


def test_a_tie_and_a_lost_training_are_noted_also_after_a_resume(stripes, quick, tmp_path, monkeypatch, capsys):
    validate = stints.validate

    def favouring_size(network, *arguments):
        loss = 0.2 - 1e-9 * sum(each.numel() for each in network.parameters())
        return validate(network, *arguments).replace(accuracy=1.0, loss=loss)

    def stop(_):
        raise RuntimeError("stopped")

    monkeypatch.setattr(stints, "validate", favouring_size)
    monkeypatch.setattr(Plan, "final", lambda *_: Duration(seconds=0))
    with monkeypatch.context() as patched, pytest.raises(RuntimeError, match="stopped"):  # noqa: PT012
        patched.setattr(steps, "deliver", stop)
        archloom.search(stripes, out=tmp_path, **{**quick, "epochs": 1})
    result = archloom.search(stripes, out=tmp_path, **{**quick, "epochs": 1})
    assert result.macs == min(each.macs for each in result.candidates if each.race)
    tie, training = json.loads((tmp_path / "result.json").read_text())["notes"]
    assert ("the cheaper one won" in tie, "without its final training" in training) == (True, True)
    output.print_result(result, tmp_path)
    assert all(training in text for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()))


def test_a_slow_race_ends_early_and_leaves_the_winner_its_time(stripes, quick, tmp_path, monkeypatch):
    """By the run's clock, each validation takes a third of the hour."""
    validate, race, clocks = stints.validate, steps.race, []

    def slow(*arguments):
        clocks[0].add(1200)
        return validate(*arguments)

    monkeypatch.setattr(steps, "race", lambda finalists: (clocks.append(finalists.setup.plan.clock), race(finalists)))
    monkeypatch.setattr(stints, "validate", slow)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(time="1h"), **{**quick, "epochs": 2})
    assert (sum(len(each.race) for each in result.candidates), result.training.epochs >= 2) == (2, True)
    assert "cut short" in result.notes[0]


@pytest.mark.parametrize(("failures", "said"), [(1, "diverged 1 time"), (3, "diverged at every attempt")])
def test_divergence_is_noted(stripes, zoo, tmp_path, monkeypatch, failures, said):
    train, attempts = Trainer.train, []

    def unsteady(*arguments):
        if attempts.append(True) or len(attempts) <= failures:
            raise DivergedError
        return train(*arguments)

    monkeypatch.setattr(Trainer, "train", unsteady)
    (note,) = archloom.train(zoo[0], stripes, out=tmp_path, size=32, epochs=1).notes
    assert (said in note, "--time" in note) == (True, False)


def test_the_terminal_the_file_and_the_page_give_the_same_warnings(tmp_path, capsys):
    rare = "<b>\x1b[2J"
    figures = compare_labels(["ok", rare], ["ok"] * 99 + [rare], ["ok"] * 100, [1] * 100, [*range(50)] * 2)
    (result := Result.read(STORED).replace(test=figures)).write(tmp_path / "result.json")
    stored = json.loads((tmp_path / "result.json").read_text())["test"]
    assert (stored["baseline"], len(stored["warnings"])) == ({"label": "ok", "accuracy": 0.99}, 2)
    output.print_result(result, tmp_path)
    searched, page = capsys.readouterr().out, archloom.report(tmp_path).read_text()
    rest = {"part": "test", "skipped": [], "copies": 0, "seen": None, "unseen_accuracy": None}
    rest |= {"unseen": None, "labels_from": "a table", "notes": []}
    output.print_evaluation(Evaluation(**dict(figures), **rest))
    evaluated = capsys.readouterr().out
    for sentence in (*stored["warnings"], "Always answering 'ok' gets 99.00%.", "50 independent groups"):
        assert all(sentence in text for text in (searched, evaluated, html.unescape(page)))
    assert ("\x1b" in searched + evaluated, "<b>\\x1b" in page) == (False, False)


@pytest.mark.parametrize(("own", "is_ahead"), [(0.9, True), (0.8, False), (0.7, False)])
def test_a_gap_to_the_stock_model_is_mentioned_only_if_there_is_one(own, is_ahead, capsys):
    field = [finalist(0, 10, (own,), 0.1), finalist(1, 50, (0.8,), 0.2, stock=True)]
    output.print_result(Result.read(STORED).replace(candidates=field), Path())
    assert ("narrow that gap" in capsys.readouterr().out) == is_ahead
