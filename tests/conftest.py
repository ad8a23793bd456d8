import os
import signal
from types import SimpleNamespace

if "PYTEST_XDIST_WORKER" in os.environ:  # threads that wait for each other are slow on cores that the workers share
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from hypothesis import settings

import archloom
from archloom.inference import session
from archloom.training.throughput import Throughput
from tests.making import save_donor, striped_images, write_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


# One worker compiles the kernels while the others run tests that need none. The longest files come next.
ORDER = ("test_cpu_kernels", "/data/", "/inference/", "/topology/", "/networks/", "/workers/", "/methods/", "")
SLOW_FIXTURES = {"quick", "searched"}  # a whole search


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next(at for at, part in enumerate(ORDER) if part in item.nodeid.partition("::")[0]))
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ARCHLOOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    """A run within a test has a set training speed, times its files briefly and draws no report.

    The runs that fixtures share between tests, and those in other processes, do all three in full.
    """
    time_calls, throughput = session.time_calls, Throughput(cost_per_second=1e10)
    monkeypatch.setattr("archloom.stages.lineup.measure_throughput", lambda _, backend, __: (backend, throughput))
    monkeypatch.setattr(session, "time_calls", lambda opened, seconds: time_calls(opened, 0))
    monkeypatch.setattr("archloom.tasks.classification.learner.write_report", lambda *_: None)
    monkeypatch.setattr("archloom.tasks.language.learner.write_report", lambda *_: None)


@pytest.fixture
def now(monkeypatch):
    """The time that every clock reads, which moves only when the test moves it."""
    time = SimpleNamespace(seconds=0.0, monotonic=lambda: time.seconds)
    monkeypatch.setattr("archloom.clock.time", time)
    return time


@pytest.fixture
def ticking(now):
    """Time passes only when a clock is read, so a run with a time limit does the same work on any machine."""

    def monotonic():
        now.seconds += now.tick
        return now.seconds

    now.tick, now.monotonic = 0.1, monotonic
    return now


@pytest.fixture
def usual_signals():
    """Python's own handlers, as a test runner may have been started with a signal ignored or blocked."""
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    earlier = {number: signal.signal(number, handler) for number, handler in usual.items()}
    blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, usual)
    yield
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    assert {number: signal.signal(number, handler) for number, handler in earlier.items()} == usual


@pytest.fixture
def policy(tmp_path_factory):
    """Gives the option by which a run has these changes to its policy, each a line of TOML."""

    def changed(*lines):
        path = tmp_path_factory.mktemp("policy") / "settings.toml"
        path.write_text("\n".join(["[policy]", *lines]))
        return {"config": path}

    return changed


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("stripes"), striped_images(60))


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """Two of timm's miniature models with random weights, so that no test downloads anything."""
    folder = tmp_path_factory.mktemp("zoo")
    return [save_donor(name, folder / name) for name in ("test_efficientnet", "test_resnet")]


@pytest.fixture(scope="session")
def quick(zoo):
    """Options for a search of a few seconds."""
    return {"size": 32, "epochs": 6, "assemble": {"zoo": zoo, "passes": 8}}


@pytest.fixture(scope="session")
def finished_run(stripes, quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    archloom.search(stripes, out=out, budget=archloom.Budget(params="60k"), **quick)
    return out
