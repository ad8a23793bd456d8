import csv
import io
import signal

import pytest
import torch

import archloom
from archloom import ArchloomError, Budget
from archloom.clock import Duration
from archloom.networks.relational.architecture import Relational
from archloom.topology.generators import generate
from archloom.training.groups import Group
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from archloom.workers.executor import Executor
from tests.making import command, crash_repeatedly, failing_at, image_set, signal_at_step, striped_images

GRAPHS = [generate("ws-flex", 16, degree, 0.3) for degree in (3, 4, 6, 9, 13)]
SMALL = {"graphs": GRAPHS, "width": 0.125, "size": 16, "epochs": 4, "seeds": 2}


@pytest.mark.parametrize("recipe", ["relational", "supernet"])
def test_networks_trained_in_a_group_equal_those_trained_apart(recipe):
    images = image_set(striped_images(22, size=8))
    trainer = Trainer(images, RECIPES[recipe], ("mirror", "shift"))

    def networks():
        torch.manual_seed(0)
        return [
            Relational(space="mlp", size=8, classes=3, graph=g.code, scale=0.1, gather_below=1).build()
            for g in GRAPHS[::2]
        ]

    together, apart = networks(), networks()
    Group(together, 8, trainer, images, [0.5, 1]).train(Duration(4))
    for member, alone in zip(together, apart, strict=True):
        trainer.train(alone, 8, Duration(4))
        torch.testing.assert_close(member.state_dict(), alone.state_dict())


@pytest.fixture(scope="module")
def rows(stripes, tmp_path_factory):
    return archloom.graphs.sweep(stripes, out=tmp_path_factory.mktemp("sweep"), **SMALL)


def test_a_sweep_that_crashes_within_a_group_keeps_its_groups_on_other_hardware(stripes, rows, tmp_path, monkeypatch):
    def sweep():
        try:
            return archloom.graphs.sweep(stripes, out=tmp_path, **SMALL)
        finally:
            monkeypatch.setattr(Executor, "width", 6)

    calls = failing_at(monkeypatch, Group, "train", 0, None)
    assert crash_repeatedly(monkeypatch, sweep) == (["checkpoint-group"], rows)
    assert [len(group.networks) for group, *_ in calls] == [4, 4, 2, 4, 2]
    assert not list(tmp_path.glob("work/checkpoint-*"))


def test_a_sweep_that_runs_out_of_memory_gives_the_same_rows_from_smaller_groups(stripes, rows, tmp_path, monkeypatch):
    calls = failing_at(monkeypatch, Group, "train", 3, MemoryError())
    assert archloom.graphs.sweep(stripes, out=tmp_path, **SMALL) == rows
    assert [len(group.networks) for group, *_ in calls] == [4, 2, 4, 2, 2, 2]


@pytest.mark.usefixtures("usual_signals")
def test_sigterm_leaves_a_checkpoint_and_the_table_so_far(stripes, tmp_path, monkeypatch, capsys):
    signal_at_step(monkeypatch, signal.SIGTERM, 20)
    with pytest.raises(SystemExit, match="143"):
        archloom.graphs.sweep(stripes, out=tmp_path, **SMALL)
    assert "results.csv has 4 of the 12 networks" in capsys.readouterr().err
    assert archloom.graphs.analyse(tmp_path).families["mlp"].graphs == 4
    assert list(tmp_path.glob("work/checkpoint-*"))
    with pytest.raises(ArchloomError, match="graphs analyse"):
        archloom.report(tmp_path)


@pytest.mark.usefixtures("now")
def test_a_sweep_trains_for_the_whole_epochs_that_its_time_allows(stripes, tmp_path, monkeypatch):
    """Twelve networks make three full groups, an epoch has four steps, and a group's step takes ten seconds."""
    monkeypatch.setattr(Group, "step_seconds", lambda _: 10)
    options = {**SMALL, "epochs": None}
    assert {row["epoch"] for row in archloom.graphs.sweep(stripes, out=tmp_path / "a", time="5m", **options)} == {1, 2}
    with pytest.raises(ArchloomError, match="One epoch of these 12 networks takes about 3 minutes"):
        archloom.graphs.sweep(stripes, out=tmp_path / "b", time="2m", **options)


def test_the_narrowest_width_that_the_settings_allow_is_built(stripes):
    assert archloom.check(stripes, space="mlp", size=16, relational={"width": 1 / 64}).smallest.params < 10_000


def test_a_sweep_resumes_to_the_same_table_and_can_be_analysed(stripes, rows, tmp_path, monkeypatch):
    train = Group.train
    assert len(rows) == 6 * 2 * 4
    assert {row["epoch"] for row in rows} == {1, 2, 3, 4}
    assert len({row["width"] for row in rows}) == 6
    assert max(row["masked_macs"] for row in rows) < 1.02 * rows[0]["masked_macs"]
    calls = []

    def failing(group, *arguments):
        if calls.append(group) or len(calls) == 3:
            raise KeyboardInterrupt
        return train(group, *arguments)

    monkeypatch.setattr(Group, "train", failing)
    with pytest.raises(KeyboardInterrupt):
        archloom.graphs.sweep(stripes, out=tmp_path / "b", **SMALL)
    assert archloom.graphs.sweep(stripes, out=tmp_path / "b", **SMALL) == rows
    assert len(calls) == 5
    assert archloom.graphs.analyse(tmp_path / "b").families["mlp"].complete_error < 60
    with pytest.raises(ArchloomError, match="another epochs"):
        archloom.graphs.sweep(stripes, out=tmp_path / "b", **SMALL | {"epochs": 5})
    with pytest.raises(ArchloomError, match="holds other files"):
        archloom.graphs.sweep(stripes, out=tmp_path, **SMALL)


@pytest.mark.slow
def test_a_sampled_graph_is_measured_and_trained_from_its_file(stripes, tmp_path):
    sampled = command("graphs", "sample", "--generator", "ring", "--nodes", 8, "--degree", 4).stdout
    (tmp_path / "ring.csv").write_text(sampled)
    (measured,) = csv.DictReader(io.StringIO(command("graphs", "measure", tmp_path / "ring.csv").stdout))
    assert (float(measured["clustering"]), int(measured["diameter"])) == (0.5, 2)
    settings = {"graphs": [str(tmp_path / "ring.csv")]}
    options = {"space": "mlp", "epochs": 2, "budget": Budget(macs="200k")}
    result = archloom.search(stripes, out=tmp_path / "run", relational=settings, **options)
    assert result.architecture["graph"] in sampled
    assert result.candidates[-1].fallback
    assert 120e3 < result.macs <= 200e3


def test_a_budget_too_narrow_for_the_given_graph_is_refused(stripes, tmp_path):
    (tmp_path / "ring.txt").write_text("".join(f"{node} {(node + 1) % 64}\n" for node in range(64)))
    options = {"method": "relational", "relational": {"graphs": [str(tmp_path / "ring.txt")]}}
    with pytest.raises(ArchloomError, match="smallest network on offer"):
        archloom.check(stripes, budget=Budget(params="30k"), **options)
