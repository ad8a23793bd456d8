import itertools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import archloom
from archloom import ArchloomError
from archloom.cli.app import app
from archloom.tables import to_csv

POINTS = [*itertools.product(np.arange(1, 10) / 10, np.arange(6, 14) / 4), (1, 1)]


def planted(family="net", best=(0.5, 2.25), seeds=4):
    """A bowl, with a seed deviation of 0.1. The first epoch is all noise."""
    rng = np.random.default_rng(len(family))
    return [
        {"family": family, "graph": graph, "clustering": c, "path_length": length, "seed": seed, "epoch": epoch}
        | {"error": 30 + (epoch > 1) * (20 * (c - best[0]) ** 2 + 3 * (length - best[1]) ** 2) + rng.normal(0, 0.1)}
        for graph, (c, length) in enumerate(POINTS)
        for seed in range(seeds)
        for epoch in (1, 5, 9)
    ]


@pytest.mark.slow
def test_a_planted_bowl_is_recovered(tmp_path):
    (tmp_path / "t.csv").write_text(to_csv([*planted(), *planted("$other^$", best=(0.5, 2.3))]))
    analysis = archloom.graphs.analyse(tmp_path / "t.csv", out=tmp_path / "figures")
    found = analysis.families["net"]
    assert found.sweet_spot.holds(np.array([[0.5, 2.25], [0.7, 2.25], [0.5, 2.75]])).tolist() == [True, False, False]
    assert [found.fits[each].minimum for each in ("clustering", "path_length")] == pytest.approx([0.5, 2.25], abs=0.02)
    assert found.seed_deviation == pytest.approx(0.1, rel=0.1)
    assert found.held_out_gain == pytest.approx(20 * 0.25 + 3 * 1.25**2, abs=0.2)
    assert abs(found.epoch_correlations[1]) < 0.3 < 0.99 < found.epoch_correlations[5]
    assert analysis.family_correlations["net and $other^$"] > 0.98
    assert analysis.common_sweet_spot.holds(np.array([[0.5, 2.25]])).all()
    assert len(list((tmp_path / "figures").glob("*.pdf"))) == 5


def test_a_table_from_a_european_spreadsheet_gives_the_same_result(tmp_path):
    text = to_csv(planted())
    (tmp_path / "clean.csv").write_text(text)
    saved = "Results;;\n;;\n" + text.replace(",", ";").replace(".", ",").replace("path_length", "Path Length")
    (tmp_path / "saved.csv").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    printed = CliRunner().invoke(app, ["graphs", "analyse", str(tmp_path / "saved.csv"), "--json"]).stdout
    assert json.loads(printed) == archloom.graphs.analyse(tmp_path / "clean.csv").model_dump(mode="json")


def test_separate_cliques_are_not_taken_for_the_complete_graph(tmp_path):
    rows = [{"graph": "#1", "connected": False, "error": 10}, {"graph": "all", "connected": True, "error": 30}]
    (tmp_path / "t.csv").write_text(to_csv([row | {"clustering": 1, "path_length": 1} for row in rows]))
    assert archloom.graphs.analyse(tmp_path / "t.csv").families["t"].mean_gain == 20


def test_one_seed_gives_no_sweet_spot_and_says_why(tmp_path):
    (tmp_path / "t.csv").write_text(to_csv(planted(seeds=1)))
    printed = CliRunner().invoke(app, ["graphs", "analyse", str(tmp_path / "t.csv")]).stdout
    assert "the test needs two seeds" in printed
    assert "unknown from one seed" in printed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-12] + rows[-2:-1], "no error at the last epoch"),
        (lambda rows: rows + rows[:1], "repeats an earlier"),
        (lambda rows: [rows[0] | {"error": "n/a"}], "line 2: error is 'n/a'"),
        (lambda rows: [rows[0] | {"family": "Net"}, *rows[1:]], "also spelled"),
        (lambda rows: [{"clustering": 1}], "needs a header"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, change, message):
    (tmp_path / "t.csv").write_text(to_csv(change(planted())))
    with pytest.raises(ArchloomError, match=message):
        archloom.graphs.analyse(tmp_path / "t.csv")
