"""What a run says about itself, in the terminal and on its page."""

import html
import json
from pathlib import Path

import pytest

import archloom
from archloom.cli import output
from archloom.inference.metrics import compare_labels
from archloom.records.result import Candidate, Result
from archloom.tasks.classification.evaluation import Evaluation
from tests.fixtures.release_0_4 import stored_run

STORED = stored_run("assembly") / "result.json"


def finalist(number, macs, race, loss, **more):
    costs = {"params": macs, "macs": macs, "latency_ms": macs / 10}
    described = {"method": "assemble", "description": "", "architecture": {}, "score": None}
    return Candidate(id=number, race=race, validation_loss=loss, **described, **costs, **more)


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
