import errno
import json
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget
from archloom.records.result import Result
from archloom.run.run import Run
from archloom.searching.stitching import Scorer
from archloom.stages.train import Train
from archloom.training.trainer import Trainer
from tests.making import failing_at, python, weights

LIMIT = Budget(params="60k")

KILLED = """
import json, os, pathlib, signal, sys
import archloom

def replace_or_die(draft, target, replace=pathlib.Path.replace):
    if target.name.startswith("weights-heat-1"):
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(draft, target)

pathlib.Path.replace = replace_or_die
archloom.search(sys.argv[1], out=sys.argv[2], budget=archloom.Budget(params="60k"), **json.loads(sys.argv[3]))
"""


def test_a_killed_run_ends_as_an_unbroken_one_and_leaves_no_draft(stripes, quick, finished_run, tmp_path):
    assert python("-c", KILLED, stripes, tmp_path, json.dumps(quick)).returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("*.draft"))
    archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert_close(weights(tmp_path), weights(finished_run), rtol=0, atol=0)
    assert not list(tmp_path.rglob("*.draft"))


def test_a_run_stopped_whenever_it_has_got_further_ends_as_an_unbroken_one(
    stripes, quick, finished_run, tmp_path, monkeypatch
):
    save, entries = Run.save, set()

    def save_then_stop(run):
        save(run)
        progress = len(run.journal.stages), len(run.trials), len(run.journal.trainings)
        if progress not in entries:
            entries.add(progress)
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "save", save_then_stop)
    while not (tmp_path / "result.json").exists():
        with suppress(KeyboardInterrupt):
            archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert len(entries) > 10
    assert_close(weights(tmp_path), weights(finished_run), rtol=0, atol=0)


def test_an_interrupted_assembly_search_keeps_its_scores(stripes, quick, finished_run, tmp_path, monkeypatch):
    calls = failing_at(monkeypatch, Scorer, "scores", 6, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    result = archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert (result.search, len(calls)) == (Result.read(finished_run / "result.json").search, 9)


def test_a_full_disk_loses_nothing(stripes, quick, finished_run, tmp_path, monkeypatch):
    failing_at(monkeypatch, Path, "write_bytes", 15, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(ArchloomError, match="Make room"):
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert_close(weights(tmp_path), weights(finished_run), rtol=0, atol=0)


def test_a_finalist_and_then_the_winner_run_out_of_memory(stripes, quick, tmp_path, monkeypatch, capsys):
    train, batches, rates = Trainer.train, [], []

    def hungry(self, network, size, length, checkpoint, description):
        batches.append(self.recipe.batch_size)
        rates.append(self.recipe.learning_rate)
        if description.startswith("Round 1, 1 of") or (description == "Training" and batches[-1] == batches[0]):
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 99 bytes")
        return train(self, network, size, length, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", hungry)
    result = archloom.search(stripes, out=tmp_path, **quick)
    assert "out of memory" in result.candidates[0].failure
    assert (batches[-1], result.training.epochs >= 6) == (batches[0] // 4, True)
    assert rates[-1] == rates[0] / 2
    assert f"batches of {batches[-1]}" in capsys.readouterr().err


def test_a_shortage_of_memory_that_passes_costs_nothing(stripes, quick, finished_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ArchloomError, match="out of memory"):  # noqa: PT012
        patched.setattr(Trainer, "train", Mock(side_effect=MemoryError))
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert_close(weights(tmp_path), weights(finished_run), rtol=0, atol=0)


def test_torn_checkpoints_and_weights_are_passed_over(stripes, quick, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(Train, "run", Mock(side_effect=KeyboardInterrupt))
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "work/checkpoint-final.safetensors")
    for file in tmp_path.glob("work/*.safetensors"):
        file.write_bytes(file.read_bytes()[:-9])
    assert archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick).training.epochs >= 6
    assert capsys.readouterr().err.count("damaged") == 2
