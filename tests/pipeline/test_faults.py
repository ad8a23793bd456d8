import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget
from archloom.search.stitching import Scorer
from archloom.runs.result import Result
from archloom.training.trainer import Trainer

LIMIT = Budget(params="60k")

# Each process is forked from one that has done the slow imports, and dies just before a file would be put in place.
KILLED_AGAIN_AND_AGAIN = """
import faulthandler, json, os, pathlib, signal, sys
import matplotlib.figure, numba, scipy.optimize, timm  # not ONNX Runtime, whose thread does not survive a fork

replace = pathlib.Path.replace
data, out, options, lives = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), json.loads(sys.argv[4])
for writes in lives:
    if os.fork() == 0:
        faulthandler.dump_traceback_later(300, exit=True)
        import archloom.training.checkpoints

        archloom.training.checkpoints.Checkpoint.interval_seconds = property(lambda _: 0, lambda *_: None)

        def replace_or_die(draft, target):
            global writes
            if out in str(target) and (writes := writes - 1) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(draft, target)

        pathlib.Path.replace = replace_or_die
        archloom.search(data, out=out, budget=archloom.Budget(macs="3M"), **options)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""

# A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
AS_FROM_A_TERMINAL = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
import archloom.__main__
"""


def weights(run):
    return load_file(run / "model.safetensors")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("method", ["assemble", "gdas", "mixpath", "relational"])
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(stripes, quick, tmp_path, method):
    options = {
        **quick,
        "method": method,
        "epochs": 3,
        "gdas": {"search_size": 16, "width": 4, "depth": 1},
        "mixpath": {"evaluations": 4},
    }
    lives = [8, 19, 18, 11]
    arguments = [stripes, tmp_path / "broken", json.dumps(options), json.dumps(lives)]
    killed = subprocess.run([sys.executable, "-c", KILLED_AGAIN_AND_AGAIN, *arguments], capture_output=True, text=True)
    assert killed.stdout.split() == [str(-signal.SIGKILL)] * len(lives), killed.stderr
    for name in ("broken", "whole"):
        archloom.search(stripes, out=tmp_path / name, budget=Budget(macs="3M"), **options)
    assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert not list((tmp_path / "broken").rglob("*.draft"))


def failing_at(monkeypatch, owner, name, call, error):
    original, calls = getattr(owner, name), []

    def sometimes(*arguments, **options):
        if calls.append(arguments) or len(calls) == call:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, sometimes)
    return calls


def test_an_interrupted_assembly_search_keeps_its_scores(stripes, quick, finished_run, tmp_path, monkeypatch):
    calls = failing_at(monkeypatch, Scorer, "scores", 6, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    result = archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert (result.search, len(calls)) == (Result.read(finished_run / "result.json").search, 9)


def test_ctrl_c_leaves_the_best_model_so_far_and_says_how_to_go_on(stripes, zoo, tmp_path):
    command = [sys.executable, "-c", AS_FROM_A_TERMINAL, "train", zoo[1], stripes, "--out", tmp_path, "--size", "32"]
    with subprocess.Popen([*command, "--epochs", "100000"], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Augmentation"))
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert (process.returncode, "The same command resumes" in said, "Traceback" in said) == (130, True, False)
    assert archloom.evaluate(tmp_path, stripes).unseen_accuracy > 0.7
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("write", [3, 12, 30])
def test_a_full_disk_loses_nothing(stripes, quick, finished_run, tmp_path, monkeypatch, write):
    failing_at(monkeypatch, Path, "write_bytes", write, OSError(errno.ENOSPC, "No space left on device"))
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
        patched.setattr("archloom.pipeline.steps.train_winner", Mock(side_effect=KeyboardInterrupt))
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "work/checkpoint-final.safetensors")
    for file in tmp_path.glob("work/*.safetensors"):
        file.write_bytes(file.read_bytes()[:-9])
    assert archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick).training.epochs >= 6
    assert capsys.readouterr().err.count("damaged") == 2
