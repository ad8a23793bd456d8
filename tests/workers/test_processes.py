"""The executor for several GPUs, with two processes on the CPU in their place."""

import os
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import archloom
from archloom import ArchloomError
from archloom.data.dataset import read_dataset
from archloom.workers.processes import Processes
from tests.making import CPU

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def processes(stripes):
    images = read_dataset(stripes).train
    with closing(Processes(CPU.device, [{"PLACE": "first"}, {"PLACE": "second"}], images.store)) as executor:
        yield executor, images


def test_a_service_is_set_up_once_a_worker_and_outcomes_keep_their_order(processes):
    executor, images = processes

    @contextmanager
    def service(device):
        opened = os.environ["PLACE"], os.urandom(8)
        yield lambda row: (opened, int(images.store.read([row]).sum()))

    with executor.serving(service) as run_all:
        workers, sums = zip(*run_all(range(60)), strict=True)
    assert list(sums) == images.store.read(np.s_[:60]).sum((1, 2, 3)).tolist()
    assert sorted(place for place, _ in set(workers)) == ["first", "second"]


def test_a_lost_worker_s_job_runs_again_and_a_refusal_comes_back(processes, tmp_path):
    def dies_once(device):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return "again"

    def refuses(device):
        raise ArchloomError("no")

    outcomes = processes[0].run([dies_once, refuses])
    assert next(outcomes) == "again"
    with pytest.raises(ArchloomError, match="no"):
        next(outcomes)


def test_a_search_gives_what_it_gives_here(processes, stripes, quick, tmp_path, monkeypatch):
    executor, threads, options = processes[0], torch.get_num_threads(), {**quick, "epochs": 2}
    torch.set_num_threads(max(1, threads // 2))  # as each worker has
    try:
        here = archloom.search(stripes, out=tmp_path / "here", **options)
        monkeypatch.setattr("archloom.stages.lineup.choose_executor", lambda *_: executor)
        monkeypatch.setattr(executor, "close", lambda: None)
        there = archloom.search(stripes, out=tmp_path / "there", **options)
    finally:
        torch.set_num_threads(threads)
    assert (there.search, there.winner) == (here.search, here.winner)
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("here", "there")), rtol=0, atol=0)
