"""First use, the clock, signals, and whatever state the caller's process is in."""

import json
import platform
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget, progress
from archloom.arguments import make_request
from archloom.cli.app import main
from archloom.clock import WAITING, Clock, Duration
from archloom.exports.onnx import to_onnx
from archloom.inference.session import open_session
from archloom.interrupts import stopping_on_sigterm
from archloom.methods.assemble import zoo as zoo_module
from archloom.networks.donors import load_donor
from archloom.run.runtime import working
from archloom.stages.train import Train
from archloom.targets import onnx
from archloom.tasks.language import task as language
from archloom.training import loop
from archloom.training.recipes import FROM_SCRATCH
from archloom.training.trainer import Trainer
from tests.fixtures.release_0_4 import stored_run
from tests.making import context_for, image_set, signal_at_step, striped_images, tear, write_text

STRIPES = image_set(striped_images(8))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHLOOM_CACHE", str(tmp_path / "cache"))


def recording(monkeypatch, owner, name):
    original, calls = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


@pytest.mark.usefixtures("empty_cache")
def test_timings_follow_the_processor_and_not_the_host_name(zoo, monkeypatch):
    donor, context, calls = load_donor(zoo[1]), context_for(STRIPES), recording(monkeypatch, zoo_module, "_measure")
    processor = dict(torch.cpu.get_capabilities())
    for host, changes, measurements in [
        ("a", {}, 1),
        ("b", {"num_logical_cores": 999}, 1),
        ("b", {"cpu_name": "Z"}, 2),
    ]:
        monkeypatch.setattr(platform, "node", lambda host=host: host)
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda changes=changes: processor | changes)
        zoo_module.unit_tables(donor, [32], context)
        assert len(calls) == measurements


@pytest.mark.parametrize(("extra", "exports"), [(nn.Identity(), 1), (nn.AdaptiveAvgPool2d(2), 2)])
def test_a_chain_is_exported_once_unless_its_graph_depends_on_the_size(monkeypatch, extra, exports):
    chain = [nn.Conv2d(3, 4, 3, 2), nn.Sequential(nn.Conv2d(4, 4, 2), extra, nn.AdaptiveAvgPool2d(1))]
    timer, images = onnx.OnnxRuntime().unit_timer(), np.random.default_rng(0).random((1, 3, 36, 36), np.float32)
    exported, timed = recording(monkeypatch, onnx, "to_onnx"), []
    monkeypatch.setattr(onnx, "open_session", lambda model, **more: timed.append(model) or open_session(model, **more))
    timer(chain, 20)
    timer(chain, 36)
    assert len(exported) == exports
    reused, fresh = (open_session(each) for each in (timed[1], to_onnx(nn.Sequential(*chain), 36)))
    assert_close(reused.run(None, {"images": images}), fresh.run(None, {"images": images}))


@pytest.mark.parametrize(("limit", "left"), [(40, 35), (600, 565)])
def test_first_use_counts_if_the_run_can_spare_it_and_is_reported_either_way(now, tmp_path, monkeypatch, limit, left):
    read, describe, seen = language.read_corpus, language.LanguageModelling.describe, []

    def read_slowly(data):
        now.seconds += 5
        return read(data)

    def use_first(task):
        with task.run.clock.paused("downloading"):
            now.seconds += 10
            with task.run.clock.paused("compiling"):
                now.seconds += 20
        return describe(task)

    def write_report(*_):
        now.seconds += 2

    monkeypatch.setattr(language, "read_corpus", read_slowly)
    monkeypatch.setattr(language.LanguageModelling, "describe", use_first)
    monkeypatch.setattr(Train, "seconds", lambda stage, _: seen.append(stage._run.plan.seconds_left))
    monkeypatch.setattr("archloom.tasks.language.learner.write_report", write_report)
    options = {"budget": Budget(time=f"{limit}s"), "epochs": 1, "gdas": {"width": 8}}
    result = archloom.train("lstm", write_text(tmp_path / "text.txt"), out=tmp_path / "run", **options)
    assert seen == [left]
    assert result.seconds == sum(result.stage_seconds.values()) == 37
    assert any("30 s downloading" in note for note in result.notes) == (limit == 40)


def test_compilation_does_not_advance_the_learning_rate(now, monkeypatch):
    def take_a_second(_, share):
        rates.append(share)
        now.seconds += 1
        if len(rates) == 2:
            with numba.core.event.trigger_event("numba:compile"):
                now.seconds += 100

    rates = []
    monkeypatch.setattr(loop.Optimiser, "set_learning_rate", take_a_second)
    Trainer(STRIPES, FROM_SCRATCH).train(timm.create_model("test_resnet", num_classes=3), 32, Duration(seconds=10))
    assert rates == pytest.approx([FROM_SCRATCH.schedule(second / 10) for second in range(10)])


def test_a_log_hears_from_work_that_says_nothing(monkeypatch):
    heard = threading.Event()
    monkeypatch.setattr(progress, "_LONGEST_SILENCE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=lambda text: "Still" in text and heard.set(), flush=list))
    with progress.breaking_silence():
        assert heard.wait(60)


@pytest.mark.usefixtures("usual_signals")
@pytest.mark.slow
def test_sigterm_ends_the_command_with_a_model_and_status_143(stripes, zoo, tmp_path, monkeypatch, capsys):
    signal_at_step(monkeypatch, signal.SIGTERM, 5)
    arguments = ["train", zoo[1], stripes, "--out", tmp_path, "--size", 32, "--epochs", 1000]
    monkeypatch.setattr(sys, "argv", ["archloom", *map(str, arguments)])
    with pytest.raises(SystemExit, match="143"):
        main()
    assert "The same command resumes" in capsys.readouterr().err
    assert archloom.load(tmp_path).classes == ["across", "down", "slanted"]


@pytest.mark.usefixtures("usual_signals")
def test_a_repeated_sigterm_lets_the_saving_finish():
    saved = []
    with pytest.raises(SystemExit, match="143"), stopping_on_sigterm():  # noqa: PT012
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            signal.raise_signal(signal.SIGTERM)
            saved.append("model")
    assert saved == ["model"]


@pytest.mark.usefixtures("usual_signals")
def test_a_program_s_own_sigterm_handler_stays():
    calls = []
    earlier = signal.signal(signal.SIGTERM, lambda number, _: calls.append(number))
    with stopping_on_sigterm():
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, earlier)
    assert calls == [signal.SIGTERM]


@contextmanager
def default(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@pytest.fixture(scope="module")
def train(stripes, zoo):
    def weights(out):
        archloom.train(zoo[1], stripes, out=out, size=32, epochs=1)
        return load_file(out / "model.safetensors")

    return weights


@pytest.fixture(scope="module")
def usual_weights(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("usual"))


@pytest.mark.parametrize(
    "states",
    [
        lambda: [torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")],
        lambda: [
            default(torch.set_default_dtype, torch.float64, torch.float32),
            default(torch.set_default_device, "meta", None),
        ],
    ],
)
@pytest.mark.slow
def test_the_caller_s_torch_settings_change_nothing_and_are_kept(train, usual_weights, tmp_path, states):
    def settings():
        modes = torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        return torch.zeros(1).dtype, torch.zeros(1).device, modes

    with ExitStack() as stack:
        for state in states():
            stack.enter_context(state)
        before = settings()
        train(tmp_path)
        assert settings() == before
    assert_close(load_file(tmp_path / "model.safetensors"), usual_weights, rtol=0, atol=0)


def test_a_space_that_was_made_in_float64_is_searched_and_loaded(stripes, tmp_path):
    with default(torch.set_default_dtype, torch.float64, torch.float32):
        first = archloom.nn.Choice("first", {"narrow": nn.Conv2d(3, 4, 1), "wide": nn.Conv2d(3, 4, 3, padding=1)})
        space = nn.Sequential(first, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
        archloom.search(stripes, out=tmp_path, space=space, size=16, epochs=1)
        module = archloom.load(tmp_path, space=space).module
    assert (next(module.parameters()).dtype, next(space.parameters()).dtype) == (torch.float32, torch.float64)


@pytest.mark.slow
def test_runs_in_two_threads_end_as_they_would_alone(train, usual_weights, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        for weights in pool.map(train, [tmp_path / "a", tmp_path / "b"]):
            assert_close(weights, usual_weights, rtol=0, atol=0)


def test_the_wait_for_another_thread_is_off_the_clock(now):
    waiting = threading.Event()

    class Telling(Clock):
        @contextmanager
        def paused(self, cause):
            with super().paused(cause):
                waiting.set()
                yield

    clock = Telling()
    with ThreadPoolExecutor(1) as pool, working(Clock()):
        pool.submit(working(clock)(list))
        assert waiting.wait(60)
        now.seconds += 50
    clock.count_first_use(1000)
    assert (clock.seconds, clock.uncounted) == (0, {WAITING: 50})


@pytest.mark.parametrize(
    ("space", "usual", "spelled_out", "differs"),
    [
        ("nb201", {"preset": "paper"}, {"gradient": "selected"}, True),
        ("darts", {"preset": "paper"}, {"gradient": "selected"}, False),  # which that preset has anyway
        ("darts", {"preset": "paper"}, {"warm_up": 0.15}, True),
        ("nb201", {}, {"gradient": "selected"}, False),
        ("recurrent", {"preset": "paper"}, {"temperature": [10, 0.1]}, True),
        ("recurrent", {}, {"search_recipe": "supernet"}, True),
    ],
)
def test_a_default_that_is_spelled_out_makes_another_run_only_if_it_changes_it(space, usual, spelled_out, differs):
    first, second = (make_request(None, None, {"space": space, "gdas": each}) for each in (usual, usual | spelled_out))
    assert (first.identity() != second.identity()) == differs


def test_a_run_is_known_by_its_overrides_unless_it_is_too_old_to_have_recorded_them(tmp_path):
    def run(**more):
        return archloom.train("lstm", text, out=tmp_path / "run", epochs=1, gdas={"width": 8, "preset": "paper"} | more)

    text, journal = write_text(tmp_path / "text.txt"), tmp_path / "run/work/journal.json"
    result = run(warm_up=0.15)
    with pytest.raises(ArchloomError, match="another gdas setting"):
        run()
    stored = json.loads(journal.read_text())
    del stored["request"]["gdas setting"]
    journal.write_text(json.dumps(stored))
    assert run(warm_up=0.15) == result


def test_an_old_language_model_without_its_file_says_where_the_vocabulary_comes_from(tmp_path):
    run = shutil.copytree(stored_run("text"), tmp_path / "run")
    tear(run / "model.onnx")
    with pytest.raises(ArchloomError, match="Repeat the run's command"):
        archloom.export(run)
