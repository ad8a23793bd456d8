import os
import sys
from unittest.mock import Mock

import psutil
import pytest
import torch

from archloom import capacity, cgroups
from archloom.clock import Clock
from archloom.cores import usable_cores
from archloom.run.runtime import working
from archloom.topology import plane
from tests.making import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits are read on Linux only")

V1, V2 = "5:memory:/job/step\n3:cpu,cpuacct:/job/step\n1:name=systemd:/\n", "0::/job/step\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts the process in made-up control groups on a host with 64 cores."""

    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    capacity._host_memory.cache_clear()
    yield enter
    capacity._host_memory.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        (V2, {"job/step/cpu.max": "max 100000\n"}, 64),
        (V2, {"job/step/cpu.max": "800000 100000\n", "job/cpu.max": "250000 100000\n"}, 3),
        (V2, {"job/step/cpu.max": "20000 100000\n", "other/cpu.max": "900000 100000\n"}, 1),
        (V1, {"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/cpu.cfs_period_us": 50000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": 500000, "cpu/cpu.cfs_period_us": 100000}, 5),  # only its own group is mounted
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_the_lowest_quota_counts(container, membership, files, cores):
    container(membership, files)
    assert usable_cores() == cores


def test_affinity_counts_and_needs_no_other_package():
    script = (
        "import os, sys; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}); from archloom.cores import *;"
        "print(usable_cores(), {'torch', 'joblib', 'psutil'} & set(sys.modules))"
    )
    assert python("-c", script).stdout == "1 set()\n"


@pytest.mark.parametrize(
    ("membership", "files", "total"),
    [
        (V2, {"job/step/memory.max": "max\n"}, 3 << 30),
        (V2, {"job/step/memory.max": "max\n", "job/memory.max": 2 << 30}, 2 << 30),
        (V1, {"memory/job/step/memory.limit_in_bytes": 1 << 30, "memory/memory.limit_in_bytes": 2**63 - 4096}, 1 << 30),
    ],
)
def test_the_lowest_memory_limit_counts(container, monkeypatch, membership, files, total):
    container(membership, files)
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: (3 << 30 if kind == psutil.RLIMIT_DATA else -1, -1))
    assert capacity.total_memory(torch.device("cpu")) == total
    assert (capacity.cache_bytes(1 << 30), capacity.cache_bytes(5)) == (total // 16, 5)


@pytest.mark.parametrize(("before", "variable", "during"), [(3, "", 2), (1, "", 1), (3, "3", 3)])
def test_a_command_keeps_its_threads_within_the_quota(container, monkeypatch, request, before, variable, during):
    container("0::/\n", {"cpu.max": "200000 100000\n"})
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    usual = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(usual))
    torch.set_num_threads(before)
    with working(Clock()):
        assert torch.get_num_threads() == during
    assert torch.get_num_threads() == before


def test_graphs_are_sampled_within_the_quota(container, monkeypatch):
    container("0::/\n", {"cpu.max": "100000 100000\n"})
    monkeypatch.setattr(plane, "ThreadPoolExecutor", pool := Mock(wraps=plane.ThreadPoolExecutor))
    plane.cover("ws", 8, seeds=1)
    pool.assert_called_once_with(1)


# The loader's failure is staged. No variable can hide a libgomp that is on the interpreter's RPATH, as conda's is.
WITHOUT_LIBGOMP = """
import importlib.util
from unittest.mock import patch

import numba, torch
from archloom.threads import task_count

pool = importlib.util.find_spec("numba.np.ufunc.omppool")
missing = ImportError("libgomp.so.1.0.0: cannot open shared object file", path=pool.origin)
torch.set_num_threads(1)
with patch("archloom.openmp.importlib", util=importlib.util, **{"import_module.side_effect": missing}):
    task_count()
libraries = {line.split()[-1] for line in open("/proc/self/maps") if "gomp" in line}
print(numba.threading_layer(), len(libraries), torch.get_num_threads(), numba.get_num_threads())
"""


@pytest.mark.slow
def test_numba_shares_torch_s_threads_without_a_system_libgomp():
    ended = python("-c", WITHOUT_LIBGOMP)
    assert ended.stdout == "omp 1 1 1\n", ended.stderr
