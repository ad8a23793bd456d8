"""What every task must do. A task that joins the list needs an entry in `example`."""

import re
import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget
from archloom.errors import DivergedError
from archloom.targets.onnx import OnnxRuntime
from archloom.tasks.catalogue import TASKS, task_for
from archloom.training.loop import Loop
from tests.making import (
    crash_repeatedly,
    failing_at,
    signal_at_step,
    striped_images,
    tear,
    weights,
    write_folder,
    write_text,
)


@dataclass
class Example:
    architecture: str
    data: Path
    other_data: Path
    options: dict[str, Any]  # for `train`
    searching: dict[str, Any]  # for `search`
    test_figure: Callable[[Any], float]  # of a result
    evaluated_figure: Callable[[Any], float]
    evaluated_count: Callable[[Any], int]  # of the examples that the figure is from

    def train(self, out, **changes):
        return archloom.train(self.architecture, self.data, out=out, **self.options | changes)

    def tested(self, run):
        return self.evaluated_count(archloom.evaluate(run, self.data))

    def evaluate(self, run):
        return self.evaluated_figure(archloom.evaluate(run, self.data))


@pytest.fixture(scope="module", params=TASKS, ids=lambda task: task.__name__)
def example(request, stripes, zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    found = {
        "Classification": lambda: Example(
            zoo[1],
            stripes,
            write_folder(folder, striped_images(9, seed=4)),
            {"size": 16, "epochs": 2},
            {"size": 16, "assemble": {"zoo": zoo, "passes": 2}},
            lambda result: result.test_accuracy,
            lambda evaluation: evaluation.unseen_accuracy,
            lambda evaluation: evaluation.unseen.images,
        ),
        "LanguageModelling": lambda: Example(
            "lstm",
            write_text(folder / "text.txt"),
            write_text(folder / "other.txt", seed=1),
            {"epochs": 4, "gdas": {"width": 8}},
            {"space": "recurrent", "gdas": {"width": 8}},
            lambda result: result.test_perplexity,
            lambda evaluation: evaluation.perplexity,
            lambda evaluation: evaluation.tokens,
        ),
    }[request.param.__name__]()
    assert task_for(architecture=found.architecture) is task_for(found.searching.get("space")) is request.param
    return found


@pytest.fixture(scope="module")
def finished(example, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    return out, example.train(out)


def test_the_delivered_file_gives_the_reported_figure(example, finished):
    run, result = finished
    assert example.evaluate(run) == example.test_figure(result)
    assert result.params == sum(each.numel() for each in archloom.load(run).module.parameters())
    assert archloom.measure(run).made_latency_ms == result.latency_ms
    assert result.seconds == pytest.approx(sum(result.stage_seconds.values()), abs=0.1)
    assert result.description in archloom.report(run).read_text()


def test_a_finished_run_is_returned_and_never_overwritten(example, finished):
    run, result = finished
    assert example.train(run) == result
    with pytest.raises(ArchloomError, match="another seed"):
        example.train(run, seed=1)
    with pytest.raises(ArchloomError, match="other data"):
        archloom.train(example.architecture, example.other_data, out=run, **example.options)
    with pytest.raises(ArchloomError, match="holds other files"):
        example.train(run.parent)


def test_a_run_that_crashes_again_and_again_ends_as_an_unbroken_one(example, finished, tmp_path, monkeypatch):
    crashes, _ = crash_repeatedly(monkeypatch, lambda: example.train(tmp_path))
    assert crashes == ["checkpoint-final", "weights-final", "model.onnx", "result.json"]
    assert_close(weights(tmp_path), weights(finished[0]), rtol=0, atol=0)


@pytest.mark.usefixtures("usual_signals")
@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_leaves_a_model_and_a_run_that_resumes(
    example, finished, tmp_path, monkeypatch, capsys, number, ending
):
    signal_at_step(monkeypatch, number, 5)
    with pytest.raises(ending):
        example.train(tmp_path)
    said = capsys.readouterr().err
    assert ("The same command resumes" in said, "model.onnx is ready to use" in said) == (True, True)
    assert (archloom.load(tmp_path).module.training, (tmp_path / "result.json").exists()) == (False, False)
    assert example.tested(tmp_path) == example.tested(finished[0])
    example.train(tmp_path)
    assert_close(weights(tmp_path), weights(finished[0]), rtol=0, atol=0)


def test_a_training_that_runs_out_of_memory_goes_on_with_smaller_batches(example, tmp_path, monkeypatch):
    calls = failing_at(monkeypatch, Loop, "fit", 1, MemoryError())
    result = example.train(tmp_path, training={"batch_size": 16})
    first, second = (arguments[0].recipe for arguments in calls)
    assert (second.batch_size, second.learning_rate) == (4, first.learning_rate / 2)
    assert (result.training.reduced_batch_size, "batches of 4" in result.notes[0]) == (4, True)


def test_a_training_that_diverges_is_tried_more_gently(example, tmp_path, monkeypatch):
    calls = failing_at(monkeypatch, Loop, "fit", 1, DivergedError())
    (note,) = example.train(tmp_path).notes
    first, second = (arguments[0].recipe.learning_rate for arguments in calls)
    assert ("diverged 1 time" in note, second < first) == (True, True)


def test_a_machine_that_is_busy_at_the_end_does_not_cost_the_trained_network(example, tmp_path, monkeypatch):
    monkeypatch.setattr(OnnxRuntime, "latency", lambda _, model, rounds: 999 if rounds >= 10 else 2)
    monkeypatch.setattr(OnnxRuntime, "relative_latency", lambda *_: 1.5)
    result = example.train(tmp_path, budget=Budget(latency="50ms"))
    assert (result.latency_ms, "999ms" in result.notes[-1]) == (3, True)


def test_a_lost_model_file_is_written_again(example, finished, tmp_path):
    run, figure = shutil.copytree(finished[0], tmp_path / "run"), example.test_figure(finished[1])
    (run / "model.onnx").unlink()
    with pytest.raises(ArchloomError, match="archloom export"):
        archloom.load(run)
    example.train(run)
    assert example.evaluate(run) == figure
    tear(run / "model.onnx")
    assert archloom.export(run, out=tmp_path / "copy.onnx").path.read_bytes() == (run / "model.onnx").read_bytes()
    assert example.evaluate(run) == figure
    tear(run / "model.onnx")
    tear(run / "model.safetensors")
    with pytest.raises(ArchloomError, match="both missing or damaged"):
        archloom.export(run)


def test_a_search_without_training_gives_an_architecture_to_train(example, tmp_path):
    found = archloom.search(example.data, out=tmp_path / "found", search_only=True, epochs=1, **example.searching)
    assert (found.training, example.test_figure(found)) == (None, None)
    for command in (archloom.load, archloom.export):
        with pytest.raises(ArchloomError, match="archloom train"):
            command(tmp_path / "found")
    trained = archloom.train(tmp_path / "found", example.data, out=tmp_path / "trained", epochs=1)
    assert (trained.architecture, trained.params) == (found.architecture, found.params)


def test_a_limit_below_the_smallest_network_is_refused_and_leaves_nothing(example, tmp_path):
    with pytest.raises(ArchloomError, match="Raise the limit") as refusal:
        archloom.search(example.data, out=tmp_path / "run", epochs=1, budget=Budget(params=10), **example.searching)
    assert not (tmp_path / "run").exists()
    named = int(re.search(r"has ([\d,]+) parameters", str(refusal.value))[1].replace(",", ""))
    assert archloom.check(example.data, budget=Budget(params=named), **example.searching).smallest.params == named
    with pytest.raises(ArchloomError, match=f"has {named:,} parameters"):
        archloom.check(example.data, budget=Budget(params=named - 1), **example.searching)
